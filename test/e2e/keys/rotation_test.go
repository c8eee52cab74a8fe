package keys_test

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

	"filippo.io/age"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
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

// rotateOn runs the node's agent on its disk, and on any further ones.
func rotateOn(e *e2e.Env, n *harness.Node, further ...string) error {
	_, err := harness.Run(e.Context(), n.Env, nil, filepath.Join(e2e.Installed(), "tec-agent"), append([]string{"rotate", n.Disk}, further...)...)
	return err
}

// rotateUntilCut repeats rotateOn until the power is cut. Until the broker has seen the staged key, a run finds nothing to do.
func rotateUntilCut(e *e2e.Env, n harness.Node, cut string, further ...string) {
	e.Helper()
	e.Must(os.RemoveAll(filepath.Join(n.Dir, "changes")))
	n.Env = append(slices.Clone(n.Env), "CUT="+cut)
	e.Await(func() error {
		return e2e.Unless(strings.Contains(fmt.Sprint(rotateOn(e, &n, further...)), "killed"), "it was not cut "+cut)
	})
}

// wirePowerCut makes powerCut the node's cryptsetup.
func wirePowerCut(e *e2e.Env, n *harness.Node) {
	e.Must(os.WriteFile(filepath.Join(n.Dir, "cryptsetup"), fmt.Appendf(nil, powerCut, fixture.Must(exec.LookPath("cryptsetup"))), 0o700))
	n.Env = append(n.Env, "CHANGES="+filepath.Join(n.Dir, "changes"))
}

func TestRotationSurvivesAPowerCutAtEachStep(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, m := e.Provisioned()
	firstBackup(d)
	before := fixture.Must(os.ReadFile(n.Disk))
	d.Shell("cp fleet.age before.age")
	d.Set("DEVICE", n.Disk)
	const fallback = "http://127.0.0.1:1"
	e.Patch(e.Cluster, `{"spec":{"fallbackBrokers":[{"url":"`+fallback+`"}]}}`)
	wirePowerCut(e, n)

	// The changes are: draft, slot, token; then, once confirmed: old slot, and two tokens.
	for i, cut := range []string{"after 1", "after 2", "after 3", "before 4", "after 4", "after 5"} {
		old := e.Secret(m.KeySecret())
		d.Shell("tec rotate " + m.Name)
		generation := backUpStagedKey(e, m)
		next := generation.Secret(m.Spec.ID)
		rotateUntilCut(e, *n, cut)
		if confirmed := e2e.Get(e, m).State().ConfirmedKeyGeneration == generation; confirmed != (i >= 3) {
			t.Fatalf("cut %s, confirmed is %t", cut, confirmed)
		} else if confirmed {
			e.AwaitGone(old)
		} else {
			e2e.Get(e, old)
		}
		if err := e.ClevisUnlock(n); err != nil {
			t.Fatalf("cut %s, no slot opens: %v", cut, err)
		}

		e.Must(rotateOn(e, n))
		e.AwaitGone(old)
		e.Until(m, "rotated", func() bool { return m.Status.Key.Generation == generation && m.Status.NextKey == nil })
		h := e.Header(n)
		if len(h.Slots) != 1 || len(h.Tokens) != 1 || h.Tokens[0].Path != kbs.KeyPath(m.Spec.ID, int32(generation)) || h.Tokens[0].Servers[1].URL != fallback {
			t.Fatalf("cut %s and resumed, the header has %+v", cut, h)
		} else if s := e2e.Get(e, e.Secret(next)); s.Immutable == nil || !*s.Immutable {
			t.Fatal("the new Secret can be changed")
		}
	}
	e.Must(e.ClevisUnlock(n))
	d.Fails(runbook("With a backup"), "no key here opens")
	d.Shell(runbook("Back up") + runbook("With a backup"))

	// A copy from before is refused at once, and an old backup brings no retired key back.
	e.Must(os.WriteFile(d.File("copy.img"), before, 0o600))
	n.Env = append(n.Env, "TEC_ROUNDS=infinity")
	e.Contains(fmt.Sprint(n.Unlock(e.Context(), d.File("copy.img"))), "retired key 0")
	e.Contains(d.Shell("tec restore -i identity.txt before.age"), "0 created, 0 completed")
}

// moveToLastSlot leaves the disk as many rotations would, with a token that retries for ever.
func moveToLastSlot(e *e2e.Env, n *harness.Node, m *v1alpha1.Machine) {
	key, tokens, disk := keys.In(e2e.Get(e, e.Secret(m.Spec.ID))), e.Header(n).Tokens, luks.Device(n.Disk)
	token := tokens[slices.IndexFunc(tokens, func(t luks.Token) bool { return t.Path == kbs.KeyPath(m.Spec.ID, 0) })]
	passphrase, settings := fixture.Must(token.Open(key)), token.Settings
	e.Must(json.Unmarshal([]byte(`"infinity"`), &settings.Rounds))
	e.Must(disk.AddSlot(e.Context(), lastSlot, passphrase, passphrase))
	e.Must(disk.AddToken(e.Context(), fixture.Must(pin.Seal(settings, key, passphrase)), lastSlot))
	e.Must(disk.KillSlot(e.Context(), token.Slots[0], passphrase))
	e.Must(disk.RemoveToken(e.Context(), token.ID))
}

const lastSlot luks.Slot = 31

// A boot that is given two keys stops, so clevis must come to the same one on each volume, however far each has got.
func TestVolumesOpenWithOneKeyThroughoutARotationFromTheLastSlot(t *testing.T) {
	e := e2e.NewFleet(t)
	n, m := e.Provisioned()
	moveToLastSlot(e, n, m)
	second := *n
	second.Disk = filepath.Join(n.Dir, "second.img")
	e.Must(os.WriteFile(second.Disk, fixture.Must(os.ReadFile(n.Disk)), 0o600))
	wirePowerCut(e, n)
	e.Patch(m, `{"spec":{"keyGeneration":1}}`)
	backUpStagedKey(e, m)
	// Each volume takes a draft, a slot and a token for the old key, loses a slot and two tokens, and takes the same for the new.
	for made := range 18 {
		rotateUntilCut(e, *n, "after 1", second.Disk)
		initramfs := t.TempDir()
		for _, volume := range []harness.Node{*n, second} {
			volume.Env = append(slices.Clone(volume.Env), "TEC_INITRD="+initramfs)
			if err := e.ClevisUnlock(&volume); err != nil {
				t.Fatalf("after %d changes, %s stays shut: %v", made+1, filepath.Base(volume.Disk), err)
			} else if tokens := e.Header(&volume).Tokens; len(tokens) > 3 {
				t.Fatalf("after %d changes, it has %d tokens: a header with room for any other rotation may have none for this", made+1, len(tokens))
			}
		}
		if _, err := os.Stat(filepath.Join(initramfs, "two-keys")); err == nil {
			t.Fatalf("after %d changes, the boot has been given two keys", made+1)
		}
	}
	for _, volume := range []*harness.Node{n, &second} {
		if slots := e.Header(volume).Slots; !slices.Equal(slots, []luks.Slot{0, 1}) {
			t.Fatalf("the cuts have left the slots %v", slots)
		}
	}
	e.Must(rotateOn(e, n, second.Disk))
	for _, volume := range []*harness.Node{n, &second} {
		if h := e.Header(volume); len(h.Slots) != 1 || len(h.Tokens) != 1 || h.Tokens[0].Path != kbs.KeyPath(m.Spec.ID, 1) {
			t.Fatalf("the header has %+v", h)
		}
		e.Must(e.ClevisUnlock(volume))
	}
}

func TestAnInterruptedMoveOfTheOldKeyLeavesNoSlotBehind(t *testing.T) {
	e := e2e.NewFleet(t)
	n, m := e.Provisioned()
	moveToLastSlot(e, n, m)
	wirePowerCut(e, n)
	e.Patch(m, `{"spec":{"keyGeneration":1}}`)
	lost := backUpStagedKey(e, m)
	rotateUntilCut(e, *n, "after 2")
	e.Delete(e.Secret(lost.Secret(m.Spec.ID)))
	e.AwaitReason(m, v1alpha1.KeyRotated, v1alpha1.ReasonNextKeyLost)
	e.Await(func() error { return rotateOn(e, n) }) // with nothing staged, it only tidies

	finishRotation(e, n, m, lost+1)
}

// finishRotation takes the node to that generation, and ends the test unless one slot and one token are left.
func finishRotation(e *e2e.Env, n *harness.Node, m *v1alpha1.Machine, to v1alpha1.KeyGeneration) {
	e.Helper()
	e.Patch(m, fmt.Sprintf(`{"spec":{"keyGeneration":%d}}`, to))
	backUpStagedKey(e, m)
	takeUp(e, n, m)
	if h := e.Header(n); len(h.Slots) != 1 || len(h.Tokens) != 1 {
		e.Fatalf("the header has %+v", h)
	}
}

func TestNodeThatRetriesForEverBootsThoughItsStagedKeyIsLost(t *testing.T) {
	e := e2e.NewFleet(t)
	n, m := e.Provisioned()
	moveToLastSlot(e, n, m)
	wirePowerCut(e, n)
	tireless := *n
	tireless.Env = append(slices.Clone(n.Env), "TEC_ROUNDS=") // so that the token decides
	// The first time clevis tries the lost key first, as where the agent of 0.1.0 has wrapped around. The second time it does not.
	for _, lost := range []v1alpha1.KeyGeneration{1, 3} {
		cut := "after 3"
		if lost == 1 {
			cut = "after 9"
		}
		e.Patch(m, fmt.Sprintf(`{"spec":{"keyGeneration":%d}}`, lost))
		backUpStagedKey(e, m)
		rotateUntilCut(e, *n, cut)
		if lost == 1 {
			moveToLastSlot(e, n, m)
			if slots := e.Header(n).Slots; !slices.Equal(slots, []luks.Slot{1, lastSlot}) {
				t.Fatalf("the new slot does not come first: %v", slots)
			}
		}
		e.Delete(e.Secret(lost.Secret(m.Spec.ID)))
		e.AwaitReason(m, v1alpha1.KeyRotated, v1alpha1.ReasonNextKeyLost)
		e.Settle()
		e.Must(e.ClevisUnlock(&tireless))
		finishRotation(e, n, m, lost+1)
	}
	e.Must(e.ClevisUnlock(n))
}

func TestRotationNeedsProofOfTheKeyFromBothSides(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	key, m := e.Unlocks(n), e.Machine(n.ID)
	e.Patch(m, `{"spec":{"keyGeneration":1}}`)
	e.AwaitReason(m, v1alpha1.KeyRotated, v1alpha1.ReasonStockNode, "keeps its key")
	backUpStagedKey(e, m)
	c, current, staged := e.AgentClient(e.BrokerURL), pin.Settings{Path: kbs.KeyPath(n.ID, 0)}, pin.Settings{Path: kbs.KeyPath(n.ID, 1)}
	e.Await(func() error {
		plan, err := c.Plan(e.Context(), n.TPM, current, key)
		return e2e.Unless(plan.Staged && plan.Path == staged.Path, fmt.Sprint(plan, err))
	})
	_, err := c.Plan(e.Context(), n.TPM, current, kbs.NewDiskKey())
	e.Contains(fmt.Sprint(err), "not made with this disk's key")
	e.Refused(c.Confirm(e.Context(), n.TPM, staged, key), http.StatusUnauthorized, "not made with that key")
	other := e.Enrol()
	e.Unlocks(other)
	_, err = c.Unlock(e.Context(), other.TPM, staged)
	e.Refused(err, http.StatusUnauthorized, "not bound to its TPM")

	// A staged key that is lost is not made again, and retires nothing.
	e.Delete(e.Secret(n.ID + ".key-1"))
	e.AwaitReason(m, v1alpha1.KeyRotated, v1alpha1.ReasonNextKeyLost)
	e.Patch(m, `{"spec":{"state":{"confirmedKeyGeneration":1}}}`)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.Await(func() error { // once confirmed it is the only way in, so the node must go on asking
		_, err := c.Unlock(e.Context(), n.TPM, staged)
		return e2e.Unless(strings.Contains(fmt.Sprint(err), "refused (503)"), fmt.Sprint(err))
	})
	if e.Unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("the key changed")
	}

	e.Patch(e.Cluster, `{"spec":{"keyBroker":"Trustee"}}`)
	e.Patch(e.Machine(other.ID), `{"spec":{"keyGeneration":1}}`)
	e.AwaitReason(e.Machine(other.ID), v1alpha1.KeyRotated, v1alpha1.ReasonTrusteeInUse)
	e.AwaitGone(e.Secret(other.ID + ".key-1"))
}

// otherBroker gives one key to anyone, and always says that it is staged at the path. A change may make that another plan.
func otherBroker(e *e2e.Env, path string, change func(*pin.Plan)) string {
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
		httpd.WriteJSON(w, http.StatusOK, fixture.Must(fixture.Must((<-attested).RuntimeData.Key.Recipient()).Encrypt(key.Resource())))
	})
	mux.HandleFunc(kbs.RotationPath, func(w http.ResponseWriter, _ *http.Request) {
		<-attested
		plan := pin.Plan{Path: path, Checksum: key.Checksum(), Staged: true, Servers: []pin.Server{{URL: server.URL}}}
		change(&plan)
		httpd.WriteJSON(w, http.StatusOK, key.Prove(kbs.PlanPurpose, "n", fixture.Must(json.Marshal(plan))))
	})
	return server.URL
}

func TestVolumesRotateTogetherAndEachOnItsOwnKeysWord(t *testing.T) {
	e := e2e.NewFleet(t)
	n, m := e.Provisioned()
	root, second, foreign := n.Disk, filepath.Join(n.Dir, "second.img"), filepath.Join(n.Dir, "a-foreign.img")
	before := fixture.Must(os.ReadFile(root))
	e.Must(os.WriteFile(second, before, 0o600))
	n.Disk = foreign
	settings := pin.Settings{Servers: []pin.Server{{URL: otherBroker(e, kbs.KeyPath(m.Spec.ID, 1), func(*pin.Plan) {})}}, Path: kbs.KeyPath(m.Spec.ID, 0)}
	e.Must(n.Provision(e.Context(), string(fixture.Must(json.Marshal(settings)))))
	e.Contains(fmt.Sprint(rotateOn(e, n, root)), "different plans")
	n.Disk = root
	if e.Must(rotateOn(e, n, second)); !bytes.Equal(before, fixture.Must(os.ReadFile(root))) {
		t.Fatal("the header changed with no key staged")
	}

	e.Patch(m, `{"spec":{"keyGeneration":1}}`)
	backUpStagedKey(e, m)
	takeUp(e, n, m, second)
	e.AwaitGone(e.Secret(m.Spec.ID))
	for _, n.Disk = range []string{root, second} {
		e.Must(e.ClevisUnlock(n))
	}
}

// Whoever has the disk can put a volume of their own in its place, and the node's boot is still approved.
func TestARotationGivesTheKeyToNoOtherVolume(t *testing.T) {
	e := e2e.NewFleet(t)
	n, m := e.Provisioned()
	own := e.Header(n).Tokens[0]
	settings := pin.Settings{Path: own.Path, Servers: []pin.Server{{URL: otherBroker(e, own.Path, func(plan *pin.Plan) {
		plan.Checksum, plan.Servers = e2e.Get(e, m).Status.Key.Checksum, own.Servers
		plan.Recipients = []string{fixture.Must(age.GenerateX25519Identity()).Recipient().String()}
	})}}}
	n.Disk = filepath.Join(n.Dir, "foreign.img")
	e.Must(n.Provision(e.Context(), string(fixture.Must(json.Marshal(settings)))))
	said := fmt.Sprint(rotateOn(e, n))
	if h := e.Header(n); len(h.Tokens) != 1 || len(h.Copies) != 0 || h.Tokens[0].Servers[0].URL != settings.Servers[0].URL {
		t.Fatalf("a foreign volume has the node's key: %+v", h)
	}
	e.Contains(said, "does not succeed this volume's")
}

// With a null cipher, a slot would open with the node's passphrase, and give a volume key of its maker's choice.
func TestARotationTakesNoSlotWithAnotherCipher(t *testing.T) {
	e := e2e.NewFleet(t)
	n, m := e.Provisioned()
	passphrase := filepath.Join(n.Dir, "passphrase")
	e.Must(os.WriteFile(passphrase, fixture.Must(e.Header(n).Tokens[0].Open(keys.In(e2e.Get(e, e.Secret(m.Spec.ID))))), 0o600))
	fixture.Must(harness.Run(e.Context(), nil, nil, "cryptsetup", "luksAddKey", "--keyslot-cipher", "aes-ecb", "--keyslot-key-size", "256",
		"--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--key-file", passphrase, n.Disk, passphrase))
	e.Patch(m, `{"spec":{"keyGeneration":1}}`)
	backUpStagedKey(e, m)
	e.Await(func() error {
		said := fmt.Sprint(rotateOn(e, n))
		if len(e.Header(n).Tokens) != 1 || e.Header(n).Tokens[0].Path != kbs.KeyPath(m.Spec.ID, 0) {
			t.Fatal("it has been bound")
		}
		return e2e.Unless(strings.Contains(said, `the cipher "aes-ecb"`), said)
	})
}

// blkid lists a multipath volume once for each path.
func TestRotationOfOneVolumeUnderTwoNames(t *testing.T) {
	e := e2e.NewFleet(t)
	n, m := e.Provisioned()
	alias := filepath.Join(n.Dir, "other-path.img")
	e.Must(os.Link(n.Disk, alias))
	e.Patch(m, `{"spec":{"keyGeneration":1}}`)
	backUpStagedKey(e, m)
	var err error
	e.Await(func() error {
		err = rotateOn(e, n, alias)
		return e2e.Unless(e2e.Get(e, m).State().ConfirmedKeyGeneration == 1, fmt.Sprint("not confirmed: ", err))
	})
	if h := e.Header(n); err != nil || len(h.Slots) != 1 || len(h.Tokens) != 1 {
		t.Fatalf("the header has %d slots and %d tokens: %v", len(h.Slots), len(h.Tokens), err)
	}
	e.AwaitGone(e.Secret(m.Spec.ID))
	e.Must(e.ClevisUnlock(n))
}
