package index_test

import (
	"errors"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func machine(name string, bound v1alpha1.Fingerprint, vtpm v1alpha1.VTPMKey) *v1alpha1.Machine {
	return &v1alpha1.Machine{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.MachineSpec{ID: name, State: &v1alpha1.MachineState{VTPM: vtpm}},
		Status: v1alpha1.MachineStatus{Binding: &v1alpha1.Binding{Fingerprint: bound}},
	}
}

func load(s *index.Snapshot, machines ...*v1alpha1.Machine) *index.Snapshot {
	fixture.Check(s.Load(fleet.Objects{Cluster: &kube.Cluster{}, Machines: machines}))
	return s
}

func current() error { return nil }

func TestGatherGivesEachMachineOfTheIDOrTheKeyOnce(t *testing.T) {
	going := machine("going", "key", "")
	going.DeletionTimestamp = new(metav1.Now())
	s := load(index.NewSnapshot(current), machine("dropped", "key", ""), machine("rebound", "key", ""))
	load(s, going, machine("rebound", "other", ""), machine("asked", "other", ""), machine("bound", "key", ""), machine("vtpm", "other", "key"), machine("both", "key", "key"))
	for id, want := range map[string][]string{"asked": {"asked", "both", "bound", "vtpm"}, "bound": {"both", "bound", "vtpm"}, "": {"both", "bound", "vtpm"}} {
		var got []string
		for _, m := range s.Gather(release.Input{ID: id}, "key").Machines {
			got = append(got, m.Name)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("for %q: got %v; want %v", id, got, want)
		}
	}
}

func TestAnIndexThatIsEmptyOrStaleGivesNoSessionKey(t *testing.T) {
	var stale error
	s := index.NewSnapshot(func() error { return stale })
	if _, err := s.SessionKey(); err == nil {
		t.Error("it serves with no cluster object")
	}
	if _, err := load(s).SessionKey(); err != nil {
		t.Error(err)
	}
	stale = errors.New("stale")
	if _, err := s.SessionKey(); !errors.Is(err, stale) {
		t.Error(err)
	}
}

func TestASnapshotBindsNoVTPMAndTakesNoOutdatedWrite(t *testing.T) {
	s := load(index.NewSnapshot(current), machine("m", "key", ""))
	before := s.Machine("m")
	if err := s.Change(before, machine("m", "key", "vtpm")); err == nil || apierrors.IsConflict(err) || s.Machine("m") != before {
		t.Errorf("a vTPM: %v", err)
	}
	if err := load(s, machine("m", "other", "")).Change(before, before.DeepCopy()); !apierrors.IsConflict(err) || !s.Machine("m").BoundTo("other") {
		t.Errorf("after a reload: %v", err)
	}
}
