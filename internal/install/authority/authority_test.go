package authority_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func newCA() *authority.CA {
	return fixture.Must(authority.Load(fixture.Must(authority.New(time.Now()))))
}

func TestALeafIsKeptUntilItIsDueOrDoesNotFit(t *testing.T) {
	ca, hosts := newCA(), []string{"kbs.example", "192.0.2.1"}
	leaf, due, err := ca.Ensure(authority.Pair{}, hosts, time.Now())
	fixture.Check(err)
	for name, c := range map[string]struct {
		ca    *authority.CA
		hosts []string
		at    time.Time
		kept  bool
	}{
		"not yet due": {ca, hosts, due.Add(-time.Minute), true},
		"due":         {ca, hosts, due, false},
		"a new host":  {ca, []string{"kbs.example", "2001:db8::1"}, time.Now(), false},
		"another CA":  {newCA(), hosts, time.Now(), false},
	} {
		got, renew, err := c.ca.Ensure(leaf, c.hosts, c.at)
		if err != nil || bytes.Equal(got.Cert, leaf.Cert) != c.kept || !renew.After(c.at) {
			t.Fatalf("%s: it is next due at %v; %v", name, renew, err)
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(c.ca.Cert)
		for _, host := range c.hosts {
			// A node's clock may not be set yet.
			if _, err := fixture.Must(tls.X509KeyPair(got.Cert, got.Key)).Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: time.Unix(60, 0)}); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestOnlyACAWithItsOwnKeyLoads(t *testing.T) {
	ca := newCA()
	leaf, _, _ := ca.Ensure(authority.Pair{}, nil, time.Now())
	for name, pair := range map[string]authority.Pair{"nothing": {}, "a leaf": leaf, "another's key": {Cert: ca.Cert, Key: newCA().Key}} {
		if _, err := authority.Load(pair); err == nil {
			t.Errorf("%s loads", name)
		}
	}
	// The certificate goes to every node, so a key that was pasted with it must not.
	if got := fixture.Must(authority.Load(authority.Pair{Cert: append(bytes.Clone(ca.Cert), ca.Key...), Key: ca.Key})); !bytes.Equal(got.Cert, ca.Cert) {
		t.Error("its certificate holds more than that")
	}
}
