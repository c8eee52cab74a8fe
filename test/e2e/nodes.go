package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// Node is a node whose TPM is a key in memory.
type Node struct {
	ID  string
	TPM *fixture.SoftTPM
}

// Booted is the same node after another boot.
func (n Node) Booted(boot fixture.Boot) Node { return Node{ID: n.ID, TPM: n.TPM.Booted(boot)} }

// Logged is the same node after a boot whose event log it sends.
func (n Node) Logged(log fixture.Log) Node { return Node{ID: n.ID, TPM: n.TPM.Logged(log)} }

// AgentClient is the agent's client for the server at url.
func (e *Env) AgentClient(url string) *agent.Client {
	c := fixture.Must(agent.NewClient(pin.Server{URL: url}))
	e.Cleanup(c.Close)
	return c
}

// Enrol is a first boot: Ignite, then Register with a new TPM.
func (e *Env) Enrol() Node {
	e.Helper()
	n := Node{ID: e.Ignite().ID, TPM: fixture.NewSoftTPM(GoodBoot)}
	e.Must(e.Register(n))
	return n
}

// Ignite fetches an Ignition config, which makes a Machine.
func (e *Env) Ignite() harness.Enrolment {
	e.Helper()
	c := http.DefaultClient
	if e.stub != nil {
		c = &http.Client{Transport: e.stub}
	}
	enrolment, err := harness.EnrolWith(e.Context(), c, e.IgnitionURL)
	e.Must(err)
	return enrolment
}

// UseJoinToken has Ignite present one from now on.
func (e *Env) UseJoinToken() { e.stub = new(e.Stub()) }

// Register sends the node's attestation key to the server at AKURL.
func (e *Env) Register(n Node) error {
	return harness.Register(e.Context(), e.AgentClient(e.AKURL), n.TPM.PEM(), n.ID)
}

// UnlockAt asks the broker at url for the node's key, once.
func (e *Env) UnlockAt(url string, n Node) (kbs.DiskKey, error) {
	c := fixture.Must(agent.NewClient(pin.Server{URL: url}))
	defer c.Close()
	return c.Unlock(e.Context(), n.TPM, pin.Settings{Path: kbs.ResourcePath(n.ID)})
}

// Unlock is UnlockAt for BrokerURL.
func (e *Env) Unlock(n Node) (kbs.DiskKey, error) { return e.UnlockAt(e.BrokerURL, n) }

// Unlocks waits until the node gets the key that its Secret holds, and returns that.
func (e *Env) Unlocks(n Node) kbs.DiskKey {
	e.Helper()
	var key kbs.DiskKey
	e.Await(func() (err error) { key, err = e.Unlock(n); return err })
	if stored := Get(e, e.Secret(n.ID)).Data["root"]; !bytes.Contains(stored, key.Bytes()) {
		e.Fatal("the released key is not the stored one")
	}
	return key
}

// Refusal returns nil only if err is a refusal with that status and those words.
func Refusal(err error, status int, words ...string) error {
	refused, ok := errors.AsType[*agent.RefusedError](err)
	if !ok || refused.Status != status || Missing(refused.Detail, words...) != "" {
		return fmt.Errorf("want a refusal with %d and %q; got: %w", status, words, err)
	}
	return nil
}

// Refused ends the test unless err is a refusal with that status and those words.
func (e *Env) Refused(err error, status int, words ...string) {
	e.Helper()
	e.Must(Refusal(err, status, words...))
}

// AwaitRefusal waits until the broker refuses the node with that status and those words.
func (e *Env) AwaitRefusal(n Node, status int, words ...string) {
	e.Helper()
	e.Await(func() error { _, err := e.Unlock(n); return Refusal(err, status, words...) })
}

// KeysOf returns the AttestationKeys that claim the Machine id.
func (e *Env) KeysOf(id string) (keys []*v1alpha1.AttestationKey) {
	for _, ak := range List(e, &v1alpha1.AttestationKeyList{}).Items {
		if ak.Spec.UUID == id {
			keys = append(keys, &ak)
		}
	}
	return keys
}

// KeyOf returns the AttestationKey of the node's TPM, which must exist.
func (e *Env) KeyOf(n Node) *v1alpha1.AttestationKey {
	e.Helper()
	for _, ak := range e.KeysOf(n.ID) {
		if ak.Spec.PublicKey == n.TPM.PEM() {
			return ak
		}
	}
	e.Fatalf("%s has no AttestationKey for this TPM", n.ID)
	return nil
}

// Request sends any body, and returns the status and the answer.
func (e *Env) Request(c *http.Client, method, url, body string) (int, string) {
	e.Helper()
	resp, err := c.Do(fixture.Must(http.NewRequestWithContext(e.Context(), method, url, strings.NewReader(body))))
	e.Must(err)
	defer resp.Body.Close()
	return resp.StatusCode, string(fixture.Must(io.ReadAll(resp.Body)))
}

// Stub runs "tec ignition", and reads what it prints.
func (e *Env) Stub(args ...string) harness.Stub {
	e.Helper()
	var out string
	e.Await(func() (err error) { out, err = e.Tec(append([]string{"ignition"}, args...)...); return err })
	return fixture.Must(harness.ParseStub([]byte(out)))
}
