package fleet

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

func TestOnlyANewUnclaimedMachineIsOpenToAVTPM(t *testing.T) {
	now := time.Now()
	for name, change := range map[string]func(*v1alpha1.Machine){
		"":         func(*v1alpha1.Machine) {},
		"released": func(m *v1alpha1.Machine) { m.Labels = nil },
		"restored": func(m *v1alpha1.Machine) { m.UID = "another" },
		"late":     func(m *v1alpha1.Machine) { m.CreationTimestamp.Time = now.Add(-VTPMWindow) },
		"chosen":   func(m *v1alpha1.Machine) { m.Spec.AttestationKeyFingerprint = "sha256:1" },
		"endorsed": func(m *v1alpha1.Machine) { m.Status.Binding = &v1alpha1.Binding{EK: "sha256:1"} },
		"shut out": func(m *v1alpha1.Machine) { m.Annotations = map[string]string{v1alpha1.VTPMAnnotation: ""} },
		"bad time": func(m *v1alpha1.Machine) {
			m.Labels, m.Annotations = nil, map[string]string{v1alpha1.VTPMWindowAnnotation: "soon"}
		},
	} {
		m := &v1alpha1.Machine{
			ObjectMeta: metav1.ObjectMeta{UID: "own", CreationTimestamp: metav1.NewTime(now), Labels: map[string]string{v1alpha1.PendingLabel: "true"}},
			Status:     v1alpha1.MachineStatus{Key: &v1alpha1.KeyRecord{GeneratedFor: "own"}},
		}
		change(m)
		if v := VTPMOf(m); v.Open(v1alpha1.EnrollFirstUse, now) != (name == "") || v.Open(v1alpha1.EnrollManual, now) || v.Open("Future", now) {
			t.Errorf("wrong for the case %q", name)
		}
	}
}
