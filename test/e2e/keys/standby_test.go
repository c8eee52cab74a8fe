package keys_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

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
	e.BrokerURL = placeStandby(d)
	follow := runbook("Follow the API instead")
	broker := d.Start("standby.log", follow)
	e.Await(func() error { _, err := d.Try("grep -q INFO.*following standby.log"); return err })

	d.Shell(runbook("Back up"))
	e.Delete(e.Machine(revoked.ID))
	e.Await(func() error {
		return e2e.Unless(len(readBackup(d, "fleet.age.live").Machines) == 1, "the file still has both")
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
	original, inCluster := fixture.Must(os.ReadFile(d.File("fleet.age"))), e.BrokerURL
	e.BrokerURL = placeStandby(d)
	awaitStatus := func(ok func(kbs.Snapshot) bool) {
		t.Helper()
		e.Await(func() error {
			var s kbs.Snapshot
			body, err := harness.Get(e.Context(), e.BrokerURL+"/snapshot")
			return e2e.Unless(err == nil && json.Unmarshal(body, &s) == nil && ok(s), fmt.Sprint(string(body), err))
		})
	}
	follow := runbook("Follow the API instead")
	d.Fails(strings.TrimSpace(follow)+" --live-snapshot fleet.age", "a file of its own")
	broker := d.Start("standby.log", follow)

	// The cluster would not hear of a first release here, and would let the Machine expire.
	awaitStatus(func(s kbs.Snapshot) bool { return s.Following })
	if _, err := e.Unlock(enrolling); err == nil || !e2e.Get(e, e.Machine(enrolling.ID)).Pending() {
		t.Fatalf("the standby serves a pending Machine, or keeps it from expiring: %v", err)
	}
	later, keys := e.Enrol(), map[e2e.Node]kbs.DiskKey{}
	for _, n := range []e2e.Node{enrolling, later} {
		e.Await(func() error { _, err := e.UnlockAt(inCluster, n); return err })
		keys[n] = e.Unlocks(n)
	}
	e.Delete(e.Machine(enrolling.ID))
	e.AwaitRefusal(enrolling, http.StatusUnauthorized)
	e.AwaitGone(e.Secret(enrolling.ID))
	awaitStatus(func(s kbs.Snapshot) bool { return s.Following && s.Machines == 1 && s.Departed == 1 })
	d.Fails(runbook("Prune a live snapshot"), "stop it first")
	d.Shell("tec erase " + enrolling.ID)
	e.Await(func() error {
		secrets := readBackup(d, "fleet.age.live").Secrets
		has := func(role v1alpha1.Role) bool {
			return slices.ContainsFunc(secrets, func(s *corev1.Secret) bool { return kube.RoleOf(s) == role })
		}
		return e2e.Unless(has(v1alpha1.RoleRetained) && !has(v1alpha1.RoleRetainedKey), "the snapshot does not show the erasure")
	})

	serves := func() {
		t.Helper()
		if key, err := e.Unlock(later); err != nil || key.Checksum() != keys[later].Checksum() {
			t.Fatalf("no key, or another: %v", err)
		}
		e.AwaitRefusal(enrolling, http.StatusUnauthorized)
	}
	e.Delete(e.Cluster)
	e.AwaitGone(e.Cluster, e.Secret(later.ID))
	awaitStatus(func(s kbs.Snapshot) bool { return strings.Contains(s.Why, "missing") })
	serves()
	e.Install()
	awaitStatus(func(s kbs.Snapshot) bool { return strings.Contains(s.Why, "another UID") })
	broker.Kill()

	d.Shell(`cp kubeconfig works; sed -i "s|server: .*|server: https://$STANDBY:1|" kubeconfig`)
	broker = d.Start("restarted.log", unitCommand(d))
	awaitStatus(func(s kbs.Snapshot) bool { return !s.Following })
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
