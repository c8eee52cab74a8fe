package membership_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func machine(name, node string) *v1alpha1.Machine {
	return &v1alpha1.Machine{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: v1alpha1.MachineSpec{ID: name, State: &v1alpha1.MachineState{Node: node}},
		Status: v1alpha1.MachineStatus{Binding: &v1alpha1.Binding{Fingerprint: v1alpha1.Fingerprint("sha256:" + fixture.Sum(name).String())}},
	}
}

func TestWhoVouches(t *testing.T) {
	listed := "sha256:" + fixture.Sum("listed").String()
	vouchers := membership.VouchersOf(v1alpha1.Enrollment{
		AllowedEKs: []v1alpha1.TypedDigest{v1alpha1.TypedDigest(listed)}, EndorsementCAs: []string{"a maker's"}, Google: v1alpha1.GoogleEnrollment{Projects: []string{"ours", "42"}},
	})
	for name, c := range map[string]struct {
		binding *v1alpha1.Binding
		state   v1alpha1.MachineState
		want    bool
	}{
		"a listed EK":                      {binding: &v1alpha1.Binding{EK: v1alpha1.Fingerprint(listed)}, want: true},
		"a listed project":                 {binding: &v1alpha1.Binding{Instance: v1alpha1.Instance{Project: "ours"}}, want: true},
		"a project by its number":          {binding: &v1alpha1.Binding{Instance: v1alpha1.Instance{Project: "x", ProjectNumber: "42"}}, want: true},
		"an administrator":                 {binding: &v1alpha1.Binding{Fingerprint: "a"}, state: v1alpha1.MachineState{MayJoin: "a"}, want: true},
		"a word for the TPM before":        {binding: &v1alpha1.Binding{Fingerprint: "b"}, state: v1alpha1.MachineState{MayJoin: "a"}},
		"a word for the key beside a vTPM": {binding: &v1alpha1.Binding{Fingerprint: "a"}, state: v1alpha1.MachineState{MayJoin: "a", VTPM: "b"}},
		"a token":                          {binding: &v1alpha1.Binding{}, state: v1alpha1.MachineState{Token: "abcdefgh"}},
		"a maker's CA":                     {binding: &v1alpha1.Binding{EK: v1alpha1.Fingerprint("sha256:" + fixture.Sum("other").String())}},
		"another project":                  {binding: &v1alpha1.Binding{Instance: v1alpha1.Instance{Project: "theirs", ProjectNumber: "7"}}},
		"no binding":                       {},
	} {
		m := machine("m", "")
		if m.Status.Binding, m.Spec.State = c.binding, &c.state; (vouchers.Refuse(m) == nil) != c.want {
			t.Errorf("%s: %+v", name, vouchers.Refuse(m))
		}
	}
}

func TestClaims(t *testing.T) {
	fresh, linked, rival := machine("fresh", ""), machine("linked", "a"), machine("rival", "a")
	if holders := membership.Holders([]*v1alpha1.Machine{rival, fresh, linked}); len(holders) != 1 || holders["a"] != linked {
		t.Errorf("holders: %v", holders)
	}
	for want, claims := range map[string][]membership.Claim{
		"":                  {{Machine: fresh, Node: "a"}, {Machine: linked, Node: "a", Holder: linked}, {Machine: linked, Node: "a", Holder: linked, Exists: true}},
		"is the Node a":     {{Machine: linked, Node: "b"}},
		"another Machine's": {{Machine: fresh, Node: "a", Holder: linked}, {Machine: rival, Node: "a", Holder: linked}},
		"already":           {{Machine: fresh, Node: "a", Exists: true}},
	} {
		for _, c := range claims {
			if refused := c.Refuse(); (refused == nil) != (want == "") || !strings.Contains(fmt.Sprint(refused), want) {
				t.Errorf("%s as %s: got %v, want %q", c.Machine.Name, c.Node, refused, want)
			}
		}
	}
}

func request(subject pkix.Name) []byte {
	return fixture.Must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
}

func kubelet(name string, groups ...string) pkix.Name {
	return pkix.Name{CommonName: name, Organization: groups}
}

func TestSubject(t *testing.T) {
	good := request(kubelet("system:node:a.example", "system:nodes"))
	if node, _, err := membership.Subject(good); node != "a.example" || err != nil {
		t.Fatal(node, err)
	}
	good[len(good)-1] ^= 1
	for name, der := range map[string][]byte{
		"a wrong signature": good,
		"a further group":   request(kubelet("system:node:a", "system:nodes", "system:masters")),
		"another group":     request(kubelet("system:node:a", "system:masters")),
		"another user":      request(kubelet("admin", "system:nodes")),
		"no name":           request(kubelet("system:node:", "system:nodes")),
		"upper case":        request(kubelet("system:node:A", "system:nodes")),
	} {
		if _, _, err := membership.Subject(der); err == nil {
			t.Errorf("%s passes", name)
		}
	}
}

func FuzzSubject(f *testing.F) {
	f.Add(request(kubelet("system:node:a", "system:nodes")))
	f.Fuzz(func(t *testing.T, der []byte) {
		if node, csr, err := membership.Subject(der); err == nil && csr.Subject.CommonName != "system:node:"+node {
			t.Fatal(node, csr.Subject)
		}
	})
}

func TestServingNames(t *testing.T) {
	spec := v1alpha1.Nodes{Domains: []string{"example.com"}, APIServer: "https://192.0.2.9:6443", AddressRanges: []string{"192.0.2.0/24", "2001:db8::/64"}}
	for _, c := range []struct{ node, name, address, want string }{
		{"a", "a", "192.0.2.1", ""},
		{"a", "a", "2001:db8::1", ""},
		{"a", "b", "192.0.2.1", "not this Node's name"},
		{"a", "a", "10.96.0.1", "addressRanges"},
		{"a", "a", "192.0.2.9", "the API server's"},
		{"a", "a", "192.0.2.2", "another Node's"},
		{"a", "a", "2001:db8::2", "another Node's"},
		{"alias", "alias", "192.0.2.1", "another Node"},
		{"kubernetes", "kubernetes", "192.0.2.1", "the API server"},
		{"a.example.com", "a.example.com", "192.0.2.1", ""},
		{"vault.prod", "vault.prod", "192.0.2.1", "spec.nodes.domains"},
		{"vault.prod.svc.cluster.local", "vault.prod.svc.cluster.local", "192.0.2.1", "spec.nodes.domains"},
	} {
		csr := &x509.CertificateRequest{DNSNames: []string{c.name}, IPAddresses: []net.IP{net.ParseIP(c.address)}}
		err := membership.RefuseServing(c.node, csr, spec, []string{"192.0.2.2", "2001:DB8:0::2", "alias"})
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
