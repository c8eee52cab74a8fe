package keys_test

import (
	"bytes"
	"encoding/base64"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
)

// shows reports whether the text has the key, as a key Secret or a retained one would.
func shows(text []byte, key kbs.DiskKey) bool {
	return bytes.Contains(text, key.Bytes()) || bytes.Contains(text, base64.StdEncoding.AppendEncode(nil, key.Resource()))
}

func clusterHas(e *e2e.Env, key kbs.DiskKey) bool {
	return slices.ContainsFunc(e2e.List(e, &corev1.SecretList{}).Items, func(s corev1.Secret) bool {
		return shows(bytes.Join(slices.Collect(maps.Values(s.Data)), nil), key)
	})
}

func TestEraseDestroysOnlyTheNamedKeysAndSaysWhatStillOpensTheDisk(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	applyGuard(e)
	live, deleted, spared, running := enrol(e), enrol(e).revoke(e), enrol(e).revoke(e), enrol(e)
	awaitGuarded(e, e.Secret(live.ID))
	d.Set("MACHINE", live.ID)
	erase := strings.TrimSpace(runbook("Erase a key"))

	d.Fails("tec erase", "name some Machines")
	d.Fails(erase+" nobody", `no such key of "nobody"`)
	d.Fails("tec erase --retained "+live.ID, "no such key")
	d.Fails("echo n | "+erase, "machine-"+live.ID+", which would stop booting", "for good?", "nothing was changed")
	e.Contains(d.Shell(erase+" --dry-run"), "A dry run")
	if live.opens(e); !clusterHas(e, deleted.key) {
		t.Fatal("a deleted Machine's key is not retained")
	}

	// A staged key goes too.
	d.Shell("tec rotate " + live.ID)
	staged := keys.In(e2e.Get(e, e.Secret(backUpStagedKey(e, e.Machine(live.ID)).Secret(live.ID))))
	e.Contains(d.Shell(erase+" "+deleted.ID+" 2>&1"), "no longer has", "backups from before", "live snapshot", "recovery copy still open the disk")
	erased := func() bool { return !clusterHas(e, live.key) && !clusterHas(e, staged) && !clusterHas(e, deleted.key) }
	if !erased() {
		t.Fatal("a key is left when the command ends")
	} else if e.Settle(); !erased() {
		t.Fatal("an erased key has come back")
	}

	d.Fails(runbook("Restore one node"), "has retained no key")
	d.Shell(runbook("Undo a mass deletion"))
	spared.opens(e)
	e.Contains(d.Shell("tec erase --retained"), "1 retained key")
	awaitRetained(e)
	spared.opens(e)
	running.opens(e)
	live.isRefused(e)
	deleted.isRefused(e)
}

func TestConfirmedUninstallLeavesNoSecret(t *testing.T) {
	f := newTLSFleet(t)
	e := f.Env
	applyGuard(e)
	_, deleted, erased := f.enrol(), f.enrol(), f.enrol()
	awaitGuarded(e, e.Cluster)
	f.Shell("kubectl delete tecm machine-" + deleted.ID + "; tec erase " + erased.ID)
	awaitRetained(e, deleted.ID)
	f.Shell(runbook("The guard") + "kubectl delete tecluster --all")
	e.Operator.Stop() // it is often removed next
	e.AwaitOnly("ConfigMap/image-pcrs")
}
