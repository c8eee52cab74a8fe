package machine

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

func TestLifetime(t *testing.T) {
	r, born := &reconciler{pendingTTL: DefaultPendingTTL}, time.Now()
	for name, c := range map[string]struct {
		ignition bool
		status   v1alpha1.MachineStatus
		want     time.Duration
	}{
		"fetched by hand":     {false, v1alpha1.MachineStatus{}, 24 * time.Hour},
		"left by Ignition":    {true, v1alpha1.MachineStatus{}, time.Hour},
		"registered":          {true, v1alpha1.MachineStatus{Binding: &v1alpha1.Binding{}}, 24 * time.Hour},
		"asking after a week": {true, v1alpha1.MachineStatus{LastRequestTime: &metav1.Time{Time: born.Add(168 * time.Hour)}}, 192*time.Hour + 20*time.Minute},
	} {
		m := &v1alpha1.Machine{Spec: v1alpha1.MachineSpec{State: &v1alpha1.MachineState{Ignition: c.ignition}}, Status: c.status}
		if m.CreationTimestamp.Time = born; r.lifetime(m, isSpare(m)) != c.want {
			t.Errorf("%s: %s", name, r.lifetime(m, isSpare(m)))
		}
	}
}
