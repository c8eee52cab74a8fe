package backup

import (
	"path/filepath"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// "kubectl delete tec --all" takes one kind after another.
func TestADepartedMachineKeepsTheAttestationKeyThatWentFirst(t *testing.T) {
	last, path := scene(enrol("a")), filepath.Join(t.TempDir(), "live")
	all := last.Objects
	serves := func(b *Backup) bool {
		m, _ := served(b)
		return m != nil
	}
	withoutAKs := all
	withoutAKs.AttestationKeys = nil
	for _, objects := range []fleet.Objects{withoutAKs, all, withoutAKs, withoutAKs, {Cluster: all.Cluster}} {
		next := &Backup{Format: Format, Recipients: last.Recipients, Objects: objects}
		next.Succeed(last)
		fixture.Check(next.Write(path))
		if last = fixture.Must(reader().File(path)); serves(last) != (objects.AttestationKeys != nil) {
			t.Fatal("it does not serve what the cluster would")
		}
	}
	if last.Revive(Since(time.Time{})); !serves(last) || len(last.AttestationKeys) != 1 {
		t.Fatalf("it comes back with %d attestation keys", len(last.AttestationKeys))
	}
}

func TestASnapshotOfFormatOneKeepsSuchAKeyApart(t *testing.T) {
	last := fixture.Must(reader().File(formatOne))
	withoutAKs := last.Objects
	withoutAKs.AttestationKeys = nil
	for _, objects := range []fleet.Objects{withoutAKs, withoutAKs, {Cluster: last.Cluster}} {
		next := &Backup{Objects: objects}
		next.Succeed(last)
		last = next
	}
	if last.Revive(Since(time.Time{})); last.Nodes().Len() != 1 {
		t.Fatalf("it comes back with %d attestation keys", len(last.AttestationKeys))
	}
}

func TestUndoingDeletionsLeavesAnEarlierRevocation(t *testing.T) {
	revoked := metav1.NewTime(time.Now().Add(-time.Hour))
	b := scene(enrol("a", "b"), func(b *Backup) { b.machine("a").Status.UnregisteredSince = &revoked }, remove("a", "b"))
	for since, want := range map[time.Duration]string{-time.Minute: "", time.Minute: "b", 2 * time.Hour: "a b"} {
		if got := serving(b.after(func(b *Backup) { b.Revive(Since(time.Now().Add(-since))) })); got != want {
			t.Errorf("within %s: it serves %q; want %q", since, got, want)
		}
	}
}

func TestAKeyLostBeforeItWasOnRecordIsMissing(t *testing.T) {
	b := fixture.Must(reader().File(formatOne))
	m := b.Machines[0]
	m.Status.Key = nil // as when it is inherited, and has the finalizer alone
	if missing := b.Missing(); len(missing) != 0 {
		t.Fatal(missing)
	}
	if b.Cluster, b.Secrets = nil, nil; len(b.Missing()) != 1 {
		t.Fatal("a backup would replace its last copy")
	}
}
