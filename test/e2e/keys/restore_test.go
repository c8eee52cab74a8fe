package keys_test

import (
	"fmt"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestRestoreThatIsCutShortCanBeRepeated(t *testing.T) {
	e := e2e.NewFleet(t)
	n, stranger := e.Enrol(), fixture.NewSoftTPM(e2e.GoodBoot)
	key := e.Unlocks(n)
	b := fixture.Must(backup.Collect(e.Context(), administrator(e)))
	e.Delete(e.Machine(n.ID))
	e.AwaitGone(e.Machine(n.ID), e.Secret(n.ID))

	// Each attempt gets one write further, with the operator running.
	for done := false; !done; {
		link, left := harness.NewLink(), 1
		link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return send()
			} else if left == 0 {
				return harness.Failure(req, http.StatusForbidden, "Forbidden"), nil
			}
			left--
			return send()
		})
		for _, step := range fixture.Must(b.Plan(e.Context(), fixture.Must(e.Target(e2e.Administrator, link).NewClient(kube.AdminManager)))) {
			if step.Action == backup.Conflict {
				t.Fatalf("%+v", step)
			} else if backup.Run(e.Context(), []backup.Step{step}) != nil {
				break
			}
		}
		done = left == 1
		_ = e.Register(e2e.Node{ID: n.ID, TPM: stranger}) // it waits or is refused, and must never be bound
	}
	if e.Unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("another key")
	}
	e.AwaitRefusal(e2e.Node{ID: n.ID, TPM: stranger}, http.StatusUnauthorized)
}

func TestRestoreLeavesOutAMachineThatHadNoKeyYet(t *testing.T) {
	e := e2e.NewFleet(t)
	e.Operator.Kill()
	m := e.Machine(e.Ignite().ID)
	b := fixture.Must(backup.Collect(e.Context(), administrator(e)))
	e.StartOperator()
	e.Delete(m)
	e.AwaitGone(m, e.Secret(m.Spec.ID))

	e.Must(backup.Run(e.Context(), fixture.Must(b.Plan(e.Context(), administrator(e)))))
	if err := e.Read(m); len(b.Machines) != 1 || !apierrors.IsNotFound(err) {
		t.Fatalf("of %d Machines in the backup, one is back with no key: %v", len(b.Machines), err)
	}
}

func TestReplacedTPMGetsTheDiskOnceAnAdministratorBindsIt(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	old, m := e.Provisioned()
	firstBackup(d)
	was, replaced := m.Status.Binding.Fingerprint, e.RealNode(e2e.GoodBoot)
	replaced.Disk = old.Disk
	if e.ClevisUnlock(replaced) == nil {
		t.Fatal("another TPM opens the disk")
	}
	d.Set("TEC_TPM", replaced.Socket)
	d.Set("ID", m.Spec.ID)
	d.Shell(runbook("Bind a key by hand"))
	e.Await(func() error { return e.ClevisUnlock(replaced) })
	e.Contains(fmt.Sprint(old.Unlock(e.Context(), old.Disk)), "is not approved")
	e.Contains(e.AwaitEvent(m.Name, v1alpha1.ReasonRebound), string(was))
	if past := e2e.Get(e, m).Status.PastBindings; len(past) != 1 || past[0].Fingerprint != was || past[0].ReplacedBy != "admin" {
		t.Fatalf("the record is %+v", past)
	}

	// An old backup leaves the new TPM bound. Restored first, it gives the old one its disk back.
	d.Shell("mv fleet.age before.age\n" + runbook("Back up"))
	e.Contains(d.Shell("tec restore -i identity.txt before.age"), "stays bound to "+string(m.Status.Binding.Fingerprint))
	e.Delete(m)
	e.AwaitGone(e.Machine(m.Spec.ID), e.Secret(m.Spec.ID))
	d.Shell("tec restore -i identity.txt before.age")
	d.Fails("tec restore -i identity.txt fleet.age", "conflict", "still bound to "+string(was))
}

func TestKeyThatIsNotRetainedComesBackFromABackup(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, m := e.Provisioned()
	revoked := enrol(e)
	firstBackup(d)
	revoked.revoke(e)
	e.Delete(e.Secret(m.Spec.ID))
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.Delete(awaitRetained(e, m.Spec.ID, revoked.ID)[m.Spec.ID])
	e.Await(func() error { return e2e.Unless(e.ClevisUnlock(n) != nil, "it still boots") })
	d.Set("MACHINE", m.Name)
	d.Fails("cp fleet.age before.age\n"+runbook("Back up"), "kept as", "lacks the lost keys of "+m.Name)
	d.Set("BACKUP", keptFile(d))
	d.Fails("head -c -9 before.age > short.age; tec restore -i identity.txt short.age", "truncated")
	e.Contains(d.Shell("tec restore -i identity.txt --dry-run before.age"), "create   Secret "+m.Spec.ID, "nothing was written")
	e.AwaitGone(e.Secret(m.Spec.ID))
	d.Fails(runbook("Restore one node"), "has retained no key")

	wrong := keySecret(e, m.Spec.ID, kbs.NewDiskKey())
	e.Create(wrong)
	d.Fails(runbook("Restore one node from a backup"), "holds a different key")
	if version := wrong.ResourceVersion; e2e.Get(e, wrong).ResourceVersion != version {
		t.Fatal("a different key was overwritten")
	}
	e.Delete(wrong)
	d.Shell(runbook("Restore one node from a backup"))
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Await(func() error { return e.ClevisUnlock(n) })
	revoked.isRefused(e)
}

func TestRestoreTakesOnlyTheNamedSignersBackups(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, revoked := enrol(e), enrol(e)
	firstBackup(d)

	// Two files that would undo the revocation: one with another signer, and one with none.
	b, stranger := readBackup(d, "fleet.age"), backup.NewSigner()
	for file, data := range map[string]map[string][]byte{"foreign.age": stranger.Data, "unsigned.age": nil} {
		b.Secret(component.SignerSecret).Data = data
		e.Must(b.Write(d.File(file)))
	}
	revoked.revoke(e)
	d.Shell(runbook("Back up") + "cp identity.txt bare.txt; cp identity.txt slip.txt; echo '# signer: ed25519:12' >> slip.txt\n" + runbook("Sign backups"))
	ours, theirs := string(e2e.Get(e, e.Cluster).Status.BackupSigner), string(backup.SignerIn(stranger))
	n.revoke(e)

	for arguments, words := range map[string]string{
		"identity.txt foreign.age":                   "is signed by " + theirs,
		"identity.txt unsigned.age":                  "is not signed",
		"bare.txt foreign.age --signer " + ours:      "is signed by " + theirs,
		"bare.txt unsigned.age --signer " + ours:     "is not signed",
		"bare.txt fleet.age --signer " + theirs:      "is signed by " + ours,
		"slip.txt fleet.age":                         `"# signer:" line is not valid`,
		"identity.txt foreign.age --machine " + n.ID: "is signed by " + theirs,
	} {
		d.Fails("tec restore -i "+arguments, words)
	}
	for _, arguments := range []string{
		"bare.txt foreign.age", "bare.txt unsigned.age", "bare.txt fleet.age --signer " + ours,
		"identity.txt foreign.age --signer " + theirs, "identity.txt foreign.age --any-signer", "identity.txt unsigned.age --any-signer",
	} {
		e.Contains(d.Shell("tec restore --dry-run -i "+arguments), "create   Machine machine-"+n.ID)
	}
	n.isRefused(e)
	d.Shell(runbook("Restore everything"))
	n.opens(e)
	revoked.isRefused(e)
}
