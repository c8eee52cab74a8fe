package e2e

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
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// provisioned enrols a real node, and encrypts its disk.
func (e *env) provisioned() (*harness.Node, *v1alpha1.Machine) {
	e.Helper()
	n, enrolment := e.realNode(goodBoot), e.ignite()
	e.await(func() error { return n.Provision(e.ctx, enrolment.RawConfig) })
	m := e.machine(enrolment.ID)
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	return n, m
}

func TestK4DeletedKeyComesBackFromABackup(t *testing.T) {
	e := newFleet(t)
	d := e.desk(cp)
	n, m := e.provisioned()
	other := e.enrol()
	e.unlocks(other)
	d.firstBackup()
	e.contains(d.sh("tec status"), "Backup: has every key")
	good := must(os.ReadFile(d.file("fleet.age")))

	d.fails(`tec backup -r "$(age-keygen -y identity.txt)" identity.txt`, "is not a backup")
	// A file size limit fails a write as a full disk does.
	d.fails("ulimit -f 1\n"+runbook("Back up"), "writing fleet.age")
	e.delete(e.secret(m.Spec.ID))
	e.delete(e.machine(other.id))
	e.awaitGone(e.secret(other.id))
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.await(func() error { return unless(e.boots(n) != nil, "it still boots") })
	d.fails(runbook("Back up"), m.Name, "may be their last copy")
	if !bytes.Equal(good, must(os.ReadFile(d.file("fleet.age")))) || d.sh("ls -A | grep -c fleet") != "1\n" {
		t.Fatal("the last backup is not as it was")
	}

	d.set("MACHINE", m.Name)
	d.fails("head -c -9 fleet.age > short.age; tec restore -i identity.txt short.age", "truncated")
	e.contains(d.sh("tec restore -i identity.txt --dry-run fleet.age"), "create   Secret "+m.Spec.ID, "nothing was written")
	e.awaitGone(e.secret(m.Spec.ID))

	wrong := e.keySecret(m.Spec.ID, kbs.NewDiskKey())
	e.create(wrong)
	d.fails(runbook("Restore one node"), "holds a different key")
	if version := wrong.ResourceVersion; get(e, wrong).ResourceVersion != version {
		t.Fatal("a different key was overwritten")
	}
	e.delete(wrong)
	d.sh(runbook("Restore one node"))
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.await(func() error { return e.boots(n) })
	e.awaitGone(e.machine(other.id))
}

func TestBackupOfANewClusterKeepsTheLastOnesFile(t *testing.T) {
	e := newFleet(t)
	d := e.desk(cp)
	n := e.enrol()
	e.unlocks(n)
	d.firstBackup()
	yesterday := time.Now().AddDate(0, 0, -1)
	e.must(os.Chtimes(d.file("fleet.age"), yesterday, yesterday))
	d.sh("cp -p fleet.age kept.age\n" + runbook("Back up") + "cp -p kept.age fleet.age")

	e.delete(e.cluster)
	e.awaitGone(e.cluster, e.secret(n.id))
	e.install()
	e.create(e.machine("newcomer"))
	d.fails(runbook("Back up"), "older than this cluster object")
	d.sh("cmp fleet.age kept.age; mv fleet.age old.age\n" + runbook("Back up") + runbook("Back up"))
}

func TestBackupKeepsTheLastCopyOfTheCA(t *testing.T) {
	e := newEnv(t)
	d := e.desk(cp)
	e.startOperator()
	e.install(managed)
	e.until(e.cluster, "given a CA", func() bool { return e.cluster.Status.CAFingerprint != "" })
	e.create(e.machine("a"))
	d.firstBackup()
	e.delete(e.secret(component.CASecret))
	d.fails(runbook("Back up"), "the CA", "may be their last copy")
	d.sh("tec restore -i identity.txt fleet.age\n" + runbook("Back up"))
}

func TestBackupSaysThatItLacksAKeyNotYetStaged(t *testing.T) {
	e := newFleet(t)
	d := e.desk(cp)
	n := e.enrol()
	e.unlocks(n)
	d.firstBackup()
	e.operator.stop()
	m := e.machine(n.id)
	d.fails("tec rotate --all\n"+runbook("Back up"), m.Name, "not staged yet")
	e.startOperator()
	e.until(m, "staged", func() bool { return m.Status.NextKey != nil })
	d.sh(runbook("Back up"))
}

// A busy operator can bind a TPM before it has made the key, which it makes only for a pending Machine.
func TestBackupLeavesAMachineWithNoKeyYetPending(t *testing.T) {
	e := newFleet(t)
	d := e.desk(cp)
	e.operator.stop()
	n := node{e.ignite().ID, fixture.NewSoftTPM(goodBoot)}
	m := get(e, e.machine(n.id))
	e.must(must(e.target(administrator, nil).NewClient(kube.AdminManager)).Bind(e.ctx, m, v1alpha1.Fingerprint(n.tpm.Fingerprint()), ""))
	d.firstBackup()
	e.startOperator()
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.must(e.register(n))
	e.unlocks(n)
}

func TestRestoreThatIsCutShortCanBeRepeated(t *testing.T) {
	e := newFleet(t)
	n, stranger := e.enrol(), fixture.NewSoftTPM(goodBoot)
	key := e.unlocks(n)
	c := must(e.target(administrator, nil).NewClient(kube.AdminManager))
	b := must(backup.Collect(e.ctx, c))
	e.delete(e.machine(n.id))
	e.awaitGone(e.machine(n.id), e.secret(n.id))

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
		for _, step := range must(b.Plan(e.ctx, must(e.target(administrator, link).NewClient(kube.AdminManager)))) {
			if step.Action == backup.Conflict {
				t.Fatalf("%+v", step)
			} else if step.Run(e.ctx) != nil {
				break
			}
		}
		done = left == 1
		_ = e.register(node{n.id, stranger}) // it waits or is refused, and must never be bound
	}
	if e.unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("another key")
	}
	e.awaitRefusal(node{n.id, stranger}, http.StatusUnauthorized)
}

func TestK6NewTPMIsBoundOnRecord(t *testing.T) {
	e := newFleet(t)
	d := e.desk(cp)
	old, m := e.provisioned()
	d.firstBackup()
	was, replaced := m.Status.Binding.Fingerprint, e.realNode(goodBoot)
	replaced.Disk = old.Disk
	if e.boots(replaced) == nil {
		t.Fatal("another TPM opens the disk")
	}
	d.set("TEC_TPM", replaced.Socket)
	d.set("ID", m.Spec.ID)
	d.sh(runbook("Bind a new TPM"))
	e.await(func() error { return e.boots(replaced) })
	e.contains(fmt.Sprint(old.Unlock(e.ctx, old.Disk)), "is not approved")
	e.contains(e.awaitEvent(m.Name, v1alpha1.ReasonRebound), string(was))
	if past := get(e, m).Status.PastBindings; len(past) != 1 || past[0].Fingerprint != was || past[0].ReplacedBy != "admin" {
		t.Fatalf("the record is %+v", past)
	}

	// An old backup leaves the new TPM bound. Restored first, it gives the old one its disk back.
	d.sh("mv fleet.age before.age\n" + runbook("Back up"))
	e.contains(d.sh("tec restore -i identity.txt before.age"), "stays bound to "+string(m.Status.Binding.Fingerprint))
	e.delete(m)
	e.awaitGone(e.machine(m.Spec.ID), e.secret(m.Spec.ID))
	d.sh("tec restore -i identity.txt before.age")
	d.fails("tec restore -i identity.txt fleet.age", "conflict", "still bound to "+string(was))
}

// unitCommand is the systemd unit's, with its directories at the desk.
func (d *desk) unitCommand() string {
	unit := string(must(os.ReadFile(filepath.Join(fixture.Root(), "deploy", "systemd", "tec-broker.service"))))
	if regexp.MustCompile(`LoadCredential=.*\.age`).MatchString(unit) {
		d.Error("systemd limits a unit's credentials to 1 MB, which a backup outgrows")
	}
	unit = strings.NewReplacer("CREDENTIALS_DIRECTORY", "HOME", "STATE_DIRECTORY", "HOME", "${RUNTIME_DIRECTORY}", "run", "/etc/tec/", "").Replace(unit)
	for _, before := range regexp.MustCompile(`ExecStartPre=\+(.*)`).FindAllStringSubmatch(unit, -1) {
		d.sh("mkdir -p run; " + before[1])
	}
	return regexp.MustCompile(`ExecStart=/usr/local/bin/((?:.*\\\n)*.*)`).FindStringSubmatch(unit)[1] + ` --listen-host "$STANDBY" --port "$PORT"`
}

// A quiet watch proves itself current only once a minute, so a snapshot's time is behind its content.
func TestStandbyKeepsARevocationThatFollowedTheLastBackup(t *testing.T) {
	e := newFleet(t)
	d := e.desk(cp)
	revoked, kept := e.enrol(), e.enrol()
	e.unlocks(revoked)
	e.unlocks(kept)
	d.firstBackup()
	port := must(harness.FreePorts(e.host, 1))[0]
	d.set("STANDBY", e.host)
	d.set("PORT", fmt.Sprint(port))
	e.brokerURL = "http://" + harness.Address(e.host, port)
	follow := runbook("Keep a standby broker running")
	broker := d.start("standby.log", follow)
	e.await(func() error { _, err := d.try("grep -q INFO.*following standby.log"); return err })

	d.sh(runbook("Back up"))
	e.delete(e.machine(revoked.id))
	identities := must(backup.ReadIdentities(d.file("identity.txt")))
	e.await(func() error {
		return unless(len(must(backup.Read(d.file("fleet.age.live"), identities)).Machines) == 1, "the file still has both")
	})
	broker.Kill()
	d.sh(`sed -i "s|server: .*|server: https://$STANDBY:1|" kubeconfig`)
	d.start("restarted.log", follow)
	e.unlocks(kept)
	_, err := e.unlock(revoked)
	e.refused(err, http.StatusUnauthorized)
}

func TestStandbyFollowsTheClusterAndOutlivesIt(t *testing.T) {
	e := newFleet(t)
	d := e.desk(cp)
	enrolling := e.enrol()
	d.firstBackup()
	if get(e, e.machine(enrolling.id)).Pending() {
		t.Fatal("a key that a backup can release may still expire")
	}
	original, port := must(os.ReadFile(d.file("fleet.age"))), must(harness.FreePorts(e.host, 1))[0]
	d.set("STANDBY", e.host)
	d.set("PORT", fmt.Sprint(port))
	e.brokerURL = "http://" + harness.Address(e.host, port)
	awaitStatus := func(ok func(standby.Status) bool) {
		t.Helper()
		e.await(func() error {
			var s standby.Status
			body, err := harness.Get(e.ctx, e.brokerURL+"/snapshot")
			return unless(err == nil && json.Unmarshal(body, &s) == nil && ok(s), fmt.Sprint(string(body), err))
		})
	}
	follow := runbook("Keep a standby broker running")
	d.fails(strings.TrimSpace(follow)+" --live-snapshot fleet.age", "a file of its own")
	broker := d.start("standby.log", follow)

	// Neither node ever asks the cluster's broker.
	later := e.enrol()
	keys := map[node]kbs.DiskKey{enrolling: e.unlocks(enrolling), later: e.unlocks(later)}
	if get(e, e.machine(later.id)).Pending() {
		t.Fatal("a key that the standby has released may still expire")
	}
	e.delete(e.machine(enrolling.id))
	e.awaitRefusal(enrolling, http.StatusUnauthorized)
	e.awaitGone(e.secret(enrolling.id))
	awaitStatus(func(s standby.Status) bool { return s.Following && s.Machines == 1 && s.Departed == 1 })
	d.fails(runbook("Prune a live snapshot"), "stop it first")

	serves := func() {
		t.Helper()
		if key, err := e.unlock(later); err != nil || key.Checksum() != keys[later].Checksum() {
			t.Fatalf("no key, or another: %v", err)
		}
		e.awaitRefusal(enrolling, http.StatusUnauthorized)
	}
	e.delete(e.cluster)
	e.awaitGone(e.cluster, e.secret(later.id))
	awaitStatus(func(s standby.Status) bool { return strings.Contains(s.Why, "missing") })
	serves()
	e.install()
	awaitStatus(func(s standby.Status) bool { return strings.Contains(s.Why, "another UID") })
	broker.Kill()

	d.sh(`cp kubeconfig works; sed -i "s|server: .*|server: https://$STANDBY:1|" kubeconfig`)
	broker = d.start("restarted.log", d.unitCommand())
	awaitStatus(func(s standby.Status) bool { return !s.Following })
	serves()
	broker.Kill()
	broker = d.start("limited.log", d.unitCommand()+" --max-age 5s")
	e.awaitRefusal(later, http.StatusServiceUnavailable, "--max-age")
	broker.Kill()

	d.sh("cp works kubeconfig; tec restore -i identity.txt fleet.age.live")
	e.awaitGone(e.secret(enrolling.id))
	d.sh("tec restore -i identity.txt --machine " + enrolling.id + " fleet.age.live")
	for n, key := range keys {
		if !bytes.Equal(get(e, &corev1.Secret{ObjectMeta: e.meta(n.id)}).Data["root"], key.Resource()) {
			t.Fatal("another key")
		}
	}
	e.contains(d.sh(runbook("Prune a live snapshot")), enrolling.id, "Erased 1 key")
	d.fails("tec restore -i identity.txt --machine "+enrolling.id+" fleet.age.live", "has no Machine")
	if !bytes.Equal(original, must(os.ReadFile(d.file("fleet.age")))) {
		t.Fatal("the backup was written")
	}
}
