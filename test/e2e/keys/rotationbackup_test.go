package keys_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestRotationWaitsForABackupAndLosesNoDetachedVolume(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, m := e.Provisioned()
	// Until it sends a log, a node is taken for a stock one.
	e.Approve("debian", e2e.DebianImage())
	e.Must(n.BootLogged(e.Context(), e2e.DebianLog()))
	e.Await(func() error { return e.ClevisUnlock(n) })
	revoked := enrol(e).revoke(e)
	firstBackup(d)
	d.Set("DEVICE", n.Disk)
	d.Shell(`cp "$DEVICE" detached.img; tec rotate --all`)
	e.AwaitReason(m, v1alpha1.KeyRotated, v1alpha1.ReasonAwaitingBackup, "tec backup")
	e.Contains(d.Shell(runbook("Rotate keys")), "1 had one waiting", "New key not confirmed", m.Name, "Backup: needed")

	// A boot before the backup changes nothing, so the last backup still opens the disk.
	e.Settle()
	e.Must(rotateOn(e, n))
	d.Shell(`cmp "$DEVICE" detached.img` + "\n" + runbook("With a backup"))

	d.Shell(runbook("Back up"))
	takeUp(e, n, m)
	awaitRetained(e, m.Spec.ID, revoked.ID)
	e.Contains(d.Shell(runbook("With a backup"))+d.Status(), "Backup: has every key")
	e.Must(e.ClevisUnlock(n))

	// The old key is not served, but the cluster has it, and so has the next backup.
	e.Contains(fmt.Sprint(n.Unlock(e.Context(), d.File("detached.img"))), "retired key 0", "tec rescue")
	d.Set("DEVICE", "detached.img")
	d.Shell(runbook("With the cluster's keys") + runbook("Back up") + runbook("With a backup"))
	revoked.isRefused(e)
}

func TestRotationAfterAnOldBackupReusesNoNumber(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, m := e.Provisioned()
	revoked := enrol(e).revoke(e)
	firstBackup(d)
	d.Shell("cp fleet.age before.age; tec rotate --all")
	first := backUpStagedKey(e, m)
	takeUp(e, n, m)
	d.Shell(runbook("Back up") + "tec erase " + m.Name + "; tec restore -i identity.txt before.age")

	// The cluster has forgotten the disk's key, and says so.
	m = e.Machine(m.Spec.ID)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Await(func() error {
		if e.ClevisUnlock(n) == nil {
			t.Fatal("the disk opens without its key")
		}
		c := kube.FindCondition(e2e.Get(e, m).Status.Conditions, v1alpha1.Attested)
		return e2e.Unless(c != nil && c.Status == metav1.ConditionFalse && strings.Contains(c.Message, "restore a later backup"), fmt.Sprint(c))
	})
	e.Patch(m, `{"spec":{"keyGeneration":1}}`)
	e.AwaitReason(m, v1alpha1.KeyRotated, v1alpha1.ReasonNextKeyLost, "may have had another key 1")
	d.Shell("tec rotate --all")
	if second := backUpStagedKey(e, m); second <= first {
		t.Fatalf("key %d follows key %d", second, first)
	}
	e.AwaitGone(e.Secret(m.Spec.ID+".key-1"), e.Secret(first.Secret(m.Spec.ID)))

	d.Shell(runbook("Restore everything"))
	e.Await(func() error { return e.ClevisUnlock(n) })
	backUpStagedKey(e, m)
	takeUp(e, n, m)
	e.Must(e.ClevisUnlock(n))
	revoked.isRefused(e)
}
