package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/harness"
)

// powerCut is a cryptsetup that kills its caller just before the change number $CUT, or just after it.
const powerCut = `#!/bin/sh
case "$1" in luksAddKey | luksKillSlot | token) ;; *) exec %[1]s "$@" ;; esac
echo "$1" >>"$CHANGES"
[ "before $(wc -l <"$CHANGES")" != "$CUT" ] || { kill -9 $PPID; exit 1; }
%[1]s "$@" || exit
[ "after $(wc -l <"$CHANGES")" != "$CUT" ] || kill -9 $PPID
`

func (e *env) rotateOn(n *harness.Node, vars ...string) error {
	_, err := harness.Run(e.ctx, append(vars, n.Env...), nil, filepath.Join(installed(), "tec-agent"), "rotate", n.Disk)
	return err
}

// wirePowerCut gives the node that cryptsetup, which counts its changes in a file.
func (e *env) wirePowerCut(n *harness.Node, changes string) {
	e.must(os.WriteFile(filepath.Join(n.Dir, "cryptsetup"), fmt.Appendf(nil, powerCut, must(exec.LookPath("cryptsetup"))), 0o700))
	n.Env = append(n.Env, "CHANGES="+changes)
}

func TestK7RotationIsCutAfterEachStep(t *testing.T) {
	e := newFleet(t)
	d := e.desk(cp)
	n, m := e.provisioned()
	d.firstBackup()
	before := must(os.ReadFile(n.Disk))
	d.sh("cp fleet.age before.age")
	d.set("DEVICE", n.Disk)
	const fallback = "http://127.0.0.1:1"
	e.patch(e.cluster, `{"spec":{"fallbackBrokers":[{"url":"`+fallback+`"}]}}`)
	e.wirePowerCut(n, d.file("changes"))

	// The changes are: draft, slot, token; then, once confirmed: old slot, and two tokens.
	for i, cut := range []string{"after 1", "after 2", "after 3", "before 4", "after 4", "after 5"} {
		generation := v1alpha1.KeyGeneration(i + 1)
		old, next := e.secret((generation - 1).Secret(m.Spec.ID)), generation.Secret(m.Spec.ID)
		d.sh("rm -f changes; tec rotate " + m.Name)
		e.until(m, "staged", func() bool { return m.Status.NextKey != nil })
		if i == 0 {
			e.contains(d.sh(runbook("Rotate keys")), "1 had one waiting", "New key not confirmed", m.Name, "Backup: needed")
		}
		// Until the broker has seen the staged key, a run finds nothing to do.
		e.await(func() error {
			return unless(strings.Contains(fmt.Sprint(e.rotateOn(n, "CUT="+cut)), "killed"), "it was not cut "+cut)
		})
		if confirmed := get(e, m).ConfirmedGeneration() == generation; confirmed != (i >= 3) {
			t.Fatalf("cut %s, confirmed is %t", cut, confirmed)
		} else if confirmed {
			e.awaitGone(old)
		} else {
			get(e, old)
		}
		if err := e.boots(n); err != nil {
			t.Fatalf("cut %s, no slot opens: %v", cut, err)
		}

		e.must(e.rotateOn(n))
		e.awaitGone(old)
		e.until(m, "rotated", func() bool { return m.Status.Key.Generation == generation && m.Status.NextKey == nil })
		h := e.header(n)
		if len(h.Slots) != 1 || len(h.Tokens) != 1 || h.Tokens[0].Path != kbs.KeyPath(m.Spec.ID, int32(generation)) || h.Tokens[0].Servers[1].URL != fallback {
			t.Fatalf("cut %s and resumed, the header has %+v", cut, h)
		} else if s := get(e, e.secret(next)); s.Immutable == nil || !*s.Immutable {
			t.Fatal("the new Secret can be changed")
		}
	}
	e.must(e.boots(n))
	d.fails(runbook("Open a disk offline"), "no key in this backup opens")
	d.sh(runbook("Back up") + runbook("Open a disk offline"))

	// A copy from before is refused at once, and an old backup brings no retired key back.
	e.must(os.WriteFile(d.file("copy.img"), before, 0o600))
	n.Env = append(n.Env, "TEC_ROUNDS=infinity")
	e.contains(fmt.Sprint(n.Unlock(e.ctx, d.file("copy.img"))), "retired key 0")
	e.contains(d.sh("tec restore -i identity.txt before.age"), "0 created, 0 completed")

	// The old backup first, and then the right one.
	e.delete(m)
	e.awaitGone(e.machine(m.Spec.ID), e.secret(m.KeySecret()))
	d.sh("tec restore -i identity.txt before.age; tec restore -i identity.txt fleet.age")
	n.Env = append(n.Env, "TEC_ROUNDS=1")
	e.await(func() error { return e.boots(n) })
}

func TestNodeThatRetriesForEverBootsThoughItsStagedKeyIsLost(t *testing.T) {
	e := newFleet(t)
	n, m := e.provisioned()
	changes := filepath.Join(n.Dir, "changes")
	e.wirePowerCut(n, changes)
	tireless := *n
	tireless.Env = append(slices.Clone(n.Env), "TEC_ROUNDS=infinity")
	// Twice, so that at least once there is a free slot before the one in use.
	for _, lost := range []v1alpha1.KeyGeneration{1, 3} {
		e.must(os.RemoveAll(changes))
		e.patch(m, fmt.Sprintf(`{"spec":{"keyGeneration":%d}}`, lost))
		e.await(func() error {
			return unless(strings.Contains(fmt.Sprint(e.rotateOn(n, "CUT=after 3")), "killed"), "it was not cut")
		})
		e.delete(e.secret(lost.Secret(m.Spec.ID)))
		e.awaitReason(m, v1alpha1.KeyRotated, v1alpha1.ReasonNextKeyLost)
		e.settle()
		e.must(e.boots(&tireless))

		e.patch(m, fmt.Sprintf(`{"spec":{"keyGeneration":%d}}`, lost+1))
		e.await(func() error {
			err := e.rotateOn(n)
			return unless(err == nil && get(e, m).ConfirmedGeneration() == lost+1, fmt.Sprint("not confirmed: ", err))
		})
		e.until(m, "rotated", func() bool { return m.Status.Key.Generation == lost+1 })
		if h := e.header(n); len(h.Slots) != 1 || len(h.Tokens) != 1 {
			t.Fatalf("the header has %+v", h)
		}
	}
	e.must(e.boots(n))
}

func TestRotationNeedsProofOfTheKeyFromBothSides(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	key, m := e.unlocks(n), e.machine(n.id)
	e.patch(m, `{"spec":{"keyGeneration":1}}`)
	e.awaitReason(m, v1alpha1.KeyRotated, v1alpha1.ReasonStockNode, "keeps its key")
	c, current, staged := e.client(e.brokerURL), pin.Settings{Path: kbs.KeyPath(n.id, 0)}, pin.Settings{Path: kbs.KeyPath(n.id, 1)}
	e.await(func() error {
		plan, err := c.Plan(e.ctx, n.tpm, current, key)
		return unless(plan.Staged && plan.Path == staged.Path, fmt.Sprint(plan, err))
	})
	_, err := c.Plan(e.ctx, n.tpm, current, kbs.NewDiskKey())
	e.contains(fmt.Sprint(err), "not made with this disk's key")
	e.refused(c.Confirm(e.ctx, n.tpm, staged, key), http.StatusUnauthorized, "not made with that key")
	other := e.enrol()
	e.unlocks(other)
	_, err = c.Unlock(e.ctx, other.tpm, staged)
	e.refused(err, http.StatusUnauthorized, "not bound to its TPM")

	// A staged key that is lost is not made again, and retires nothing.
	e.delete(e.secret(n.id + ".key-1"))
	e.awaitReason(m, v1alpha1.KeyRotated, v1alpha1.ReasonNextKeyLost)
	e.patch(m, `{"metadata":{"annotations":{"`+v1alpha1.KeyConfirmedAnnotation+`":"1"}}}`)
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.await(func() error { // once confirmed it is the only way in, so the node must go on asking
		_, err := c.Unlock(e.ctx, n.tpm, staged)
		return unless(strings.Contains(fmt.Sprint(err), "refused (503)"), fmt.Sprint(err))
	})
	if e.unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}

	e.patch(e.cluster, `{"spec":{"keyBroker":"Trustee"}}`)
	e.patch(e.machine(other.id), `{"spec":{"keyGeneration":1}}`)
	e.awaitReason(e.machine(other.id), v1alpha1.KeyRotated, v1alpha1.ReasonTrusteeInUse)
	e.awaitGone(e.secret(other.id + ".key-1"))
}

// otherBroker gives one key to anyone, and always says that it is staged at the path.
func (e *env) otherBroker(path string) string {
	key, mux := kbs.NewDiskKey(), http.NewServeMux()
	server := httptest.NewServer(mux)
	e.Cleanup(server.Close)
	attested := make(chan kbs.AttestRequest, 1)
	mux.HandleFunc("/kbs/v0/auth", func(w http.ResponseWriter, _ *http.Request) {
		httpd.WriteJSON(w, http.StatusOK, kbs.Challenge{Nonce: "n", ExtraParams: json.RawMessage(`""`)})
	})
	mux.HandleFunc("/kbs/v0/attest", func(w http.ResponseWriter, r *http.Request) {
		var req kbs.AttestRequest
		httpd.ReadJSON(w, r, 1<<20, &req)
		attested <- req
	})
	mux.HandleFunc("/kbs/v0/resource/", func(w http.ResponseWriter, _ *http.Request) {
		httpd.WriteJSON(w, http.StatusOK, must(must((<-attested).RuntimeData.Key.Recipient()).Encrypt(key.Resource())))
	})
	mux.HandleFunc(kbs.RotationPath, func(w http.ResponseWriter, _ *http.Request) {
		<-attested
		plan := pin.Plan{Path: path, Checksum: key.Checksum(), Staged: true, Servers: []pin.Server{{URL: server.URL}}}
		httpd.WriteJSON(w, http.StatusOK, key.Prove(kbs.PlanPurpose, "n", must(json.Marshal(plan))))
	})
	return server.URL
}

func TestVolumesRotateTogetherAndEachOnItsOwnKeysWord(t *testing.T) {
	e := newFleet(t)
	n, m := e.provisioned()
	root, second, foreign := n.Disk, filepath.Join(n.Dir, "second.img"), filepath.Join(n.Dir, "a-foreign.img")
	before := must(os.ReadFile(root))
	e.must(os.WriteFile(second, before, 0o600))
	n.Disk = foreign
	settings := pin.Settings{Servers: []pin.Server{{URL: e.otherBroker(kbs.KeyPath(m.Spec.ID, 1))}}, Path: kbs.KeyPath(m.Spec.ID, 0)}
	e.must(n.Provision(e.ctx, string(must(json.Marshal(settings)))))
	rotate := func(devices ...string) error {
		_, err := harness.Run(e.ctx, n.Env, nil, filepath.Join(installed(), "tec-agent"), append([]string{"rotate"}, devices...)...)
		return err
	}
	e.contains(fmt.Sprint(rotate(foreign, root)), "different plans")
	if e.must(rotate(root, second)); !bytes.Equal(before, must(os.ReadFile(root))) {
		t.Fatal("the header changed with no key staged")
	}

	e.patch(m, `{"spec":{"keyGeneration":1}}`)
	e.await(func() error {
		err := rotate(root, second)
		return unless(err == nil && get(e, m).ConfirmedGeneration() == 1, fmt.Sprint("not confirmed: ", err))
	})
	e.awaitGone(e.secret(m.Spec.ID))
	for _, n.Disk = range []string{root, second} {
		e.must(e.boots(n))
	}
}

// blkid lists a multipath volume once for each path.
func TestRotationOfOneVolumeUnderTwoNames(t *testing.T) {
	e := newFleet(t)
	n, m := e.provisioned()
	alias := filepath.Join(n.Dir, "other-path.img")
	e.must(os.Link(n.Disk, alias))
	e.patch(m, `{"spec":{"keyGeneration":1}}`)
	var err error
	e.await(func() error {
		_, err = harness.Run(e.ctx, n.Env, nil, filepath.Join(installed(), "tec-agent"), "rotate", n.Disk, alias)
		return unless(get(e, m).ConfirmedGeneration() == 1, fmt.Sprint("not confirmed: ", err))
	})
	if h := e.header(n); err != nil || len(h.Slots) != 1 || len(h.Tokens) != 1 {
		t.Fatalf("the header has %d slots and %d tokens: %v", len(h.Slots), len(h.Tokens), err)
	}
	e.awaitGone(e.secret(m.Spec.ID))
	e.must(e.boots(n))
}
