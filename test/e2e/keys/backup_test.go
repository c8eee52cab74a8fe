package keys_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/standby"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestDeletedKeyComesBackFromABackup(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, m := e.Provisioned()
	other := e.Enrol()
	e.Unlocks(other)
	firstBackup(d)
	e.Contains(d.Shell("tec status"), "Backup: has every key")
	good := fixture.Must(os.ReadFile(d.File("fleet.age")))

	d.Fails(`tec backup -r "$(age-keygen -y identity.txt)" identity.txt`, "is not a backup")
	// A file size limit fails a write as a full disk does.
	d.Fails("ulimit -f 1\n"+runbook("Back up"), "writing fleet.age")
	e.Delete(e.Secret(m.Spec.ID))
	e.Delete(e.Machine(other.ID))
	e.AwaitGone(e.Secret(other.ID))
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.Await(func() error { return e2e.Unless(e.ClevisUnlock(n) != nil, "it still boots") })
	d.Fails(runbook("Back up"), m.Name, "may be their last copy")
	if !bytes.Equal(good, fixture.Must(os.ReadFile(d.File("fleet.age")))) || d.Shell("ls -A | grep -c fleet") != "1\n" {
		t.Fatal("the last backup is not as it was")
	}

	d.Set("MACHINE", m.Name)
	d.Fails("head -c -9 fleet.age > short.age; tec restore -i identity.txt short.age", "truncated")
	e.Contains(d.Shell("tec restore -i identity.txt --dry-run fleet.age"), "create   Secret "+m.Spec.ID, "nothing was written")
	e.AwaitGone(e.Secret(m.Spec.ID))

	wrong := keySecret(e, m.Spec.ID, kbs.NewDiskKey())
	e.Create(wrong)
	d.Fails(runbook("Restore one node"), "holds a different key")
	if version := wrong.ResourceVersion; e2e.Get(e, wrong).ResourceVersion != version {
		t.Fatal("a different key was overwritten")
	}
	e.Delete(wrong)
	d.Shell(runbook("Restore one node"))
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Await(func() error { return e.ClevisUnlock(n) })
	e.AwaitGone(e.Machine(other.ID))
}

func TestBackupOfANewClusterKeepsTheLastOnesFile(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n := e.Enrol()
	e.Unlocks(n)
	firstBackup(d)
	yesterday := time.Now().AddDate(0, 0, -1)
	e.Must(os.Chtimes(d.File("fleet.age"), yesterday, yesterday))
	d.Shell("cp -p fleet.age kept.age\n" + runbook("Back up") + "cp -p kept.age fleet.age")

	e.Delete(e.Cluster)
	e.AwaitGone(e.Cluster, e.Secret(n.ID))
	e.Install()
	e.Create(e.Machine("newcomer"))
	d.Fails(runbook("Back up"), "older than this cluster object")
	d.Shell("cmp fleet.age kept.age; mv fleet.age old.age\n" + runbook("Back up") + runbook("Back up"))
}

func TestBackupKeepsTheLastCopyOfTheCA(t *testing.T) {
	e := e2e.NewEnv(t)
	d := e.NewDesk(e2e.Plane)
	e.StartOperator()
	e.Install(e2e.ManagedTLS)
	e.Until(e.Cluster, "given a CA", func() bool { return e.Cluster.Status.CAFingerprint != "" })
	e.Create(e.Machine("a"))
	firstBackup(d)
	e.Delete(e.Secret(component.CASecret))
	d.Fails(runbook("Back up"), "the CA", "may be their last copy")
	d.Shell("tec restore -i identity.txt fleet.age\n" + runbook("Back up"))
}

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

// A busy operator can bind a TPM before it has made the key, which it makes only for a pending Machine.
func TestBackupLeavesAMachineWithNoKeyYetPending(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	e.Operator.Stop()
	n := e2e.Node{ID: e.Ignite().ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	m := e2e.Get(e, e.Machine(n.ID))
	bound := v1alpha1.MachineStatus{Binding: &v1alpha1.Binding{Fingerprint: v1alpha1.Fingerprint(n.TPM.Fingerprint()), Time: m.CreationTimestamp}}
	e.Must(kube.ApplyStatus(e.Context(), fixture.Must(e.Target(e2e.Administrator, nil).NewClient(kube.AdminManager)), kube.BindingManager, m, bound))
	firstBackup(d)
	e.StartOperator()
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Must(e.Register(n))
	e.Unlocks(n)
}

func TestRestoreThatIsCutShortCanBeRepeated(t *testing.T) {
	e := e2e.NewFleet(t)
	n, stranger := e.Enrol(), fixture.NewSoftTPM(e2e.GoodBoot)
	key := e.Unlocks(n)
	c := fixture.Must(e.Target(e2e.Administrator, nil).NewClient(kube.AdminManager))
	b := fixture.Must(backup.Collect(e.Context(), c))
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
			} else if step.Run(e.Context()) != nil {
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
	d.Shell(runbook("Bind a new TPM"))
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

// unitCommand is the command of the shipped systemd unit, with the desk's directory for its own.
func unitCommand(d *e2e.Desk) string {
	unit := string(fixture.Must(os.ReadFile(filepath.Join(fixture.Root(), "deploy", "systemd", "tec-broker.service"))))
	if regexp.MustCompile(`LoadCredential=.*\.age`).MatchString(unit) {
		d.Error("systemd limits a unit's credentials to 1 MB, which a backup outgrows")
	}
	unit = strings.NewReplacer("CREDENTIALS_DIRECTORY", "HOME", "STATE_DIRECTORY", "HOME", "${RUNTIME_DIRECTORY}", "run", "/etc/tec/", "").Replace(unit)
	for _, before := range regexp.MustCompile(`ExecStartPre=\+(.*)`).FindAllStringSubmatch(unit, -1) {
		d.Shell("mkdir -p run; " + before[1])
	}
	return regexp.MustCompile(`ExecStart=/usr/local/bin/((?:.*\\\n)*.*)`).FindStringSubmatch(unit)[1] + ` --listen-host "$STANDBY" --port "$PORT"`
}

// A snapshot can hold a revocation that is later than its timestamp, because a watch with
// no events confirms that it is current only once a minute.
func TestStandbyKeepsARevocationThatFollowedTheLastBackup(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	revoked, kept := e.Enrol(), e.Enrol()
	e.Unlocks(revoked)
	e.Unlocks(kept)
	firstBackup(d)
	port := fixture.Must(harness.FreePorts(e.Host, 1))[0]
	d.Set("STANDBY", e.Host)
	d.Set("PORT", fmt.Sprint(port))
	e.BrokerURL = "http://" + harness.Address(e.Host, port)
	follow := runbook("Keep a standby broker running")
	broker := d.Start("standby.log", follow)
	e.Await(func() error { _, err := d.Try("grep -q INFO.*following standby.log"); return err })

	d.Shell(runbook("Back up"))
	e.Delete(e.Machine(revoked.ID))
	identities := fixture.Must(backup.ReadIdentities(d.File("identity.txt")))
	e.Await(func() error {
		return e2e.Unless(len(fixture.Must(backup.Read(d.File("fleet.age.live"), identities)).Machines) == 1, "the file still has both")
	})
	broker.Kill()
	d.Shell(`sed -i "s|server: .*|server: https://$STANDBY:1|" kubeconfig`)
	d.Start("restarted.log", follow)
	e.Unlocks(kept)
	_, err := e.Unlock(revoked)
	e.Refused(err, http.StatusUnauthorized)
}

func TestStandbyFollowsTheClusterAndOutlivesIt(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	enrolling := e.Enrol()
	firstBackup(d)
	if e2e.Get(e, e.Machine(enrolling.ID)).Pending() {
		t.Fatal("a key that a backup can release may still expire")
	}
	original, port := fixture.Must(os.ReadFile(d.File("fleet.age"))), fixture.Must(harness.FreePorts(e.Host, 1))[0]
	d.Set("STANDBY", e.Host)
	d.Set("PORT", fmt.Sprint(port))
	e.BrokerURL = "http://" + harness.Address(e.Host, port)
	awaitStatus := func(ok func(standby.Status) bool) {
		t.Helper()
		e.Await(func() error {
			var s standby.Status
			body, err := harness.Get(e.Context(), e.BrokerURL+"/snapshot")
			return e2e.Unless(err == nil && json.Unmarshal(body, &s) == nil && ok(s), fmt.Sprint(string(body), err))
		})
	}
	follow := runbook("Keep a standby broker running")
	d.Fails(strings.TrimSpace(follow)+" --live-snapshot fleet.age", "a file of its own")
	broker := d.Start("standby.log", follow)

	// Neither node ever asks the cluster's broker.
	later := e.Enrol()
	keys := map[e2e.Node]kbs.DiskKey{enrolling: e.Unlocks(enrolling), later: e.Unlocks(later)}
	if e2e.Get(e, e.Machine(later.ID)).Pending() {
		t.Fatal("a key that the standby has released may still expire")
	}
	e.Delete(e.Machine(enrolling.ID))
	e.AwaitRefusal(enrolling, http.StatusUnauthorized)
	e.AwaitGone(e.Secret(enrolling.ID))
	awaitStatus(func(s standby.Status) bool { return s.Following && s.Machines == 1 && s.Departed == 1 })
	d.Fails(runbook("Prune a live snapshot"), "stop it first")

	serves := func() {
		t.Helper()
		if key, err := e.Unlock(later); err != nil || key.Checksum() != keys[later].Checksum() {
			t.Fatalf("no key, or another: %v", err)
		}
		e.AwaitRefusal(enrolling, http.StatusUnauthorized)
	}
	e.Delete(e.Cluster)
	e.AwaitGone(e.Cluster, e.Secret(later.ID))
	awaitStatus(func(s standby.Status) bool { return strings.Contains(s.Why, "missing") })
	serves()
	e.Install()
	awaitStatus(func(s standby.Status) bool { return strings.Contains(s.Why, "another UID") })
	broker.Kill()

	d.Shell(`cp kubeconfig works; sed -i "s|server: .*|server: https://$STANDBY:1|" kubeconfig`)
	broker = d.Start("restarted.log", unitCommand(d))
	awaitStatus(func(s standby.Status) bool { return !s.Following })
	serves()
	broker.Kill()
	broker = d.Start("limited.log", unitCommand(d)+" --max-age 5s")
	e.AwaitRefusal(later, http.StatusServiceUnavailable, "--max-age")
	broker.Kill()

	d.Shell("cp works kubeconfig; tec restore -i identity.txt fleet.age.live")
	e.AwaitGone(e.Secret(enrolling.ID))
	d.Shell("tec restore -i identity.txt --machine " + enrolling.ID + " fleet.age.live")
	for n, key := range keys {
		if !bytes.Equal(e2e.Get(e, &corev1.Secret{ObjectMeta: e.Meta(n.ID)}).Data["root"], key.Resource()) {
			t.Fatal("another key")
		}
	}
	e.Contains(d.Shell(runbook("Prune a live snapshot")), enrolling.ID, "Erased 1 key")
	d.Fails("tec restore -i identity.txt --machine "+enrolling.ID+" fleet.age.live", "has no Machine")
	if !bytes.Equal(original, fixture.Must(os.ReadFile(d.File("fleet.age")))) {
		t.Fatal("the backup was written")
	}
}
