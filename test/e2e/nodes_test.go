package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// node is a node whose TPM is a key in memory.
type node struct {
	id  string
	tpm *fixture.SoftTPM
}

func (n node) booted(boot fixture.Boot) node { return node{n.id, n.tpm.Booted(boot)} }

func (n node) logged(log fixture.Log) node { return node{n.id, n.tpm.Logged(log)} }

func (e *env) client(url string) *agent.Client {
	c := must(agent.NewClient(pin.Server{URL: url}))
	e.Cleanup(c.Close)
	return c
}

// enrol does the two steps of a first boot.
func (e *env) enrol() node {
	e.Helper()
	n := node{e.ignite().ID, fixture.NewSoftTPM(goodBoot)}
	e.must(e.register(n))
	return n
}

func (e *env) ignite() harness.Enrolment {
	e.Helper()
	enrolment, err := harness.Enrol(e.ctx, e.ignitionURL)
	e.must(err)
	return enrolment
}

func (e *env) register(n node) error { return e.client(e.akURL).Register(e.ctx, n.tpm.PEM(), n.id) }

func (e *env) unlockAt(url string, n node) (kbs.DiskKey, error) {
	c := must(agent.NewClient(pin.Server{URL: url}))
	defer c.Close()
	return c.Unlock(e.ctx, n.tpm, pin.Settings{Path: kbs.ResourcePath(n.id)})
}

func (e *env) unlock(n node) (kbs.DiskKey, error) { return e.unlockAt(e.brokerURL, n) }

// unlocks waits until the node gets the key that its Secret holds, and returns that.
func (e *env) unlocks(n node) kbs.DiskKey {
	e.Helper()
	var key kbs.DiskKey
	e.await(func() (err error) { key, err = e.unlock(n); return err })
	if stored := get(e, e.secret(n.id)).Data["root"]; !bytes.Contains(stored, key.Bytes()) {
		e.Fatal("the released key is not the stored one")
	}
	return key
}

func refusal(err error, status int, words ...string) error {
	refused, ok := errors.AsType[*agent.RefusedError](err)
	if !ok || refused.Status != status || missing(refused.Detail, words...) != "" {
		return fmt.Errorf("want a refusal with %d and %q; got: %w", status, words, err)
	}
	return nil
}

func (e *env) refused(err error, status int, words ...string) {
	e.Helper()
	e.must(refusal(err, status, words...))
}

// awaitRefusal waits until a change has reached the broker.
func (e *env) awaitRefusal(n node, status int, words ...string) {
	e.Helper()
	e.await(func() error { _, err := e.unlock(n); return refusal(err, status, words...) })
}

// challenged returns a session and its answer, not yet sent.
func (e *env) challenged(c *agent.Client, n node) (*agent.Session, *kbs.AttestRequest) {
	e.Helper()
	s, err := c.Auth(e.ctx)
	e.must(err)
	return s, must(s.Answer(n.tpm))
}

func (e *env) keysOf(id string) (keys []*v1alpha1.AttestationKey) {
	for _, ak := range list(e, &v1alpha1.AttestationKeyList{}).Items {
		if ak.Spec.UUID == id {
			keys = append(keys, &ak)
		}
	}
	return keys
}

func (e *env) keyOf(n node) *v1alpha1.AttestationKey {
	e.Helper()
	for _, ak := range e.keysOf(n.id) {
		if ak.Spec.PublicKey == n.tpm.PEM() {
			return ak
		}
	}
	e.Fatalf("%s has no AttestationKey for this TPM", n.id)
	return nil
}

// request sends any body, and returns the status and the answer.
func (e *env) request(c *http.Client, method, url, body string) (int, string) {
	e.Helper()
	resp, err := c.Do(must(http.NewRequestWithContext(e.ctx, method, url, strings.NewReader(body))))
	e.must(err)
	defer resp.Body.Close()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
}

// realNode has swtpm, cryptsetup, clevis and the installed tec-agent.
func (e *env) realNode(boot fixture.Boot) *harness.Node {
	e.Helper()
	n := must(harness.NewNode(workDir, filepath.Join(installed(), "tec-agent")))
	e.Cleanup(n.PowerOff)
	e.must(n.Boot(e.ctx, boot))
	return n
}
