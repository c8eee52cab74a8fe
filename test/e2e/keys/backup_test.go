package keys_test

import (
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestBackupSaysThatItLacksAKeyNotYetStaged(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n := e.Enrol()
	e.Unlocks(n)
	firstBackup(d)
	e.Operator.Stop()
	m := e.Machine(n.ID)
	d.Fails("tec rotate --all\n"+runbook("Back up"), m.Name, "not staged yet")
	e.StartOperator()
	e.Until(m, "staged", func() bool { return m.Status.NextKey != nil })
	d.Shell(runbook("Back up"))
}

// keptFiles are the earlier backups that "tec backup" has kept.
func keptFiles(d *e2e.Desk) []string { return fixture.Must(filepath.Glob(d.File("fleet.age.*"))) }

// keptFile is the only one, which must be the same as before.age.
func keptFile(d *e2e.Desk) string {
	d.Helper()
	kept := keptFiles(d)
	if len(kept) != 1 {
		d.Fatalf("the kept files are %v", kept)
	}
	d.Shell("cmp before.age " + kept[0])
	return kept[0]
}

func TestBackupAfterAnAccidentDestroysNoKey(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	a, b, revoked := enrol(e), enrol(e), enrol(e).revoke(e)
	firstBackup(d)
	d.Shell("kubectl delete machines --all")
	e.Ignite()

	// The keys are retained, so the new file has them too.
	if d.Shell(runbook("Back up") + "cp fleet.age before.age"); len(keptFiles(d)) > 0 {
		t.Fatal("a file was kept, though no key was lacking")
	}
	d.Shell("tec erase --retained")
	e.Contains(d.Shell("exec 2>&1\n"+runbook("Back up")), "kept as fleet.age.", "Wrote fleet.age: 1 Machine")
	d.Shell(runbook("Back up"))
	d.Set("BACKUP", keptFile(d))
	for _, n := range []enrolled{a, b} {
		d.Set("MACHINE", n.ID)
		d.Shell(runbook("Restore one node from a backup"))
		n.opens(e)
	}
	revoked.isRefused(e)
}

func TestBackupOfTheWrongNamespaceDestroysNoKey(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, revoked := enrol(e), enrol(e).revoke(e)
	firstBackup(d)
	d.Shell("cp fleet.age before.age")
	other := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace + "-other"}}
	e.Create(other)
	wrong := strings.TrimSpace(runbook("Back up")) + " -n " + other.Name
	d.Fails(wrong, "no TrustedExecutionCluster and no Machine")
	d.Shell("cmp fleet.age before.age")

	stranger := e.Machine("stranger")
	stranger.Namespace = other.Name
	e.Create(stranger)
	e.Contains(d.Shell(wrong+" 2>&1"), "kept as")
	coldStart(d, keptFile(d))
	n.opens(e)
	revoked.isRefused(e)
}

func TestBackupKeepsTheLastCopyOfTheCA(t *testing.T) {
	e := e2e.NewEnv(t)
	d := e.NewDesk(e2e.Plane)
	e.StartOperator()
	e.Install(e2e.ManagedTLS)
	e.Until(e.Cluster, "given a CA", func() bool { return e.Cluster.Status.CAFingerprint != "" })
	firstBackup(d)
	e.Operator.Stop()
	ca := e.Secret(component.CASecret)
	e.Patch(ca, `{"metadata":{"finalizers":null}}`) // or it would be retained
	e.Delete(ca)
	d.Fails("cp fleet.age before.age\n"+runbook("Back up"), "kept as", "lacks the lost keys of the CA")
	d.Shell("tec restore -i identity.txt " + keptFile(d) + "\n" + runbook("Back up"))
}

func TestBackupIsNeededUntilAColdStartWouldServeEveryNode(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, revoked := enrol(e), enrol(e)
	e.Contains(d.Status(), "Backup: needed; none has been taken")
	firstBackup(d)
	e.Contains(d.Status(), "Backup: has every key")

	updated := fixture.MadeUpBoot("a", "b")
	for _, change := range []func(){
		func() { e.Approve("b", e2e.Labelled(updated)) },
		func() { e.SetSpec(`"fallbackBrokers":[{"url":"http://%s:1"}]`, e.Host) },
		func() { revoked.revoke(e) },
	} {
		change()
		e.Contains(d.Status(), "Backup: needed")
		e.Contains(d.Shell(runbook("Back up"))+d.Status(), "Backup: has every key")
	}
	n.Node = n.Booted(updated)
	n.opens(e)
	e.Contains(d.Status(), "Backup: has every key")
	coldStart(d, "fleet.age")
	n.opens(e)
	revoked.isRefused(e)
}

func TestBackupGoesToStdout(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, revoked := enrol(e), enrol(e).revoke(e)
	d.Shell(runbook("Make an identity") + `tec backup -r "$(age-keygen -y identity.txt)" - | cat > piped.age; test ! -e ./-`)
	coldStart(d, "piped.age")
	n.opens(e)
	revoked.isRefused(e)
}

func TestBackupLeavesNoTemporaryFileAndTakesNoOthers(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n := enrol(e)
	firstBackup(d)
	d.Fails(`tec backup -r "$(age-keygen -y identity.txt)" identity.txt`, "is not a backup")
	// A file size limit fails a write as a full disk does.
	d.Fails("cp fleet.age before.age; ulimit -f 1\n"+runbook("Back up"), "writing fleet.age")
	d.Shell("cmp fleet.age before.age")

	// A run that is still going holds a lock, and one that was killed does not.
	const killed, running, foreign = ".fleet.age.1234567", ".fleet.age.7654321", ".notes.txt.1234567"
	d.Shell("head -c 100 fleet.age | tee " + killed + " " + running + " " + foreign + " >/dev/null; flock " + running + " " + runbook("Back up"))
	if left := d.Shell("ls -d .fleet* .notes*"); left != running+"\n"+foreign+"\n" {
		t.Fatalf("these are left:\n%s", left)
	}
	coldStart(d, "fleet.age")
	n.opens(e)
}
