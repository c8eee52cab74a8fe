package keys

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

func TestNoKeyIsMadeForAMachineThatMayHaveHadOne(t *testing.T) {
	inherited := func(m *v1alpha1.Machine) { m.Finalizers = []string{v1alpha1.MachineFinalizer} }
	enrolled := func(m *v1alpha1.Machine) {
		inherited(m)
		m.Labels = map[string]string{v1alpha1.PendingLabel: "true"}
		m.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: v1alpha1.EnrollManager, Time: new(m.CreationTimestamp)}}
	}
	for name, c := range map[string]struct {
		change func(*v1alpha1.Machine)
		want   bool
	}{
		"made by hand":            {func(*v1alpha1.Machine) {}, true},
		"just enrolled":           {enrolled, true},
		"inherited":               {inherited, false},
		"restored while pending":  {func(m *v1alpha1.Machine) { enrolled(m); m.CreationTimestamp = metav1.Unix(9000, 0) }, false},
		"with a key on record":    {func(m *v1alpha1.Machine) { enrolled(m); m.Status.Key = &v1alpha1.KeyRecord{} }, false},
		"rotated, with no status": {func(m *v1alpha1.Machine) { m.SetState(v1alpha1.MachineState{ConfirmedKeyGeneration: 1}) }, false},
	} {
		m := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Unix(1000, 0)}}
		if c.change(m); mayGenerate(m) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}

func TestTheCurrentKeyIsFoundByItsGeneration(t *testing.T) {
	first, second := kbs.NewDiskKey(), kbs.NewDiskKey()
	holding := func(resource []byte) *corev1.Secret { return &corev1.Secret{Data: map[string][]byte{"root": resource}} }
	secrets := Secrets{"n": holding(first.Resource()), "n.key-1": holding(second.Resource()), "n.key-2": holding([]byte("junk"))}
	for generation, want := range map[v1alpha1.KeyGeneration]string{0: first.Checksum(), 1: second.Checksum(), 2: "", 3: ""} {
		m := &v1alpha1.Machine{Spec: v1alpha1.MachineSpec{ID: "n"}, Status: v1alpha1.MachineStatus{Key: &v1alpha1.KeyRecord{Generation: generation}}}
		if got := secrets.Current(m).Checksum(); got != want || MachineIDOf(m.KeySecret()) != "n" {
			t.Errorf("generation %d: got %q; want %q", generation, got, want)
		}
	}
}
