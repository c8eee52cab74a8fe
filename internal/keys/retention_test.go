package keys

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

func TestOnlyAPendingMachineThatWasNeverBoundHasNoDisk(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*v1alpha1.Machine)
		want   bool
	}{
		"pending":  {func(*v1alpha1.Machine) {}, false},
		"released": {func(m *v1alpha1.Machine) { m.Labels = nil }, true},
		"bound":    {func(m *v1alpha1.Machine) { m.Status.Binding = &v1alpha1.Binding{} }, true},
		"a vTPM":   {func(m *v1alpha1.Machine) { m.SetState(v1alpha1.MachineState{VTPM: v1alpha1.NoVTPM}) }, true},
	} {
		m := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha1.PendingLabel: "true"}}}
		if c.change(m); MayBeInUse(m) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}

func TestTheRetentionTimeOfAKeyCanBeRaisedAndNotLowered(t *testing.T) {
	left := time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)
	d := Departure{Time: left, Until: left.AddDate(0, 0, 10)}
	for days, want := range map[int32]int{1: 10, 11: 11, 0: 30} {
		c := &kube.Cluster{Spec: v1alpha1.TrustedExecutionClusterSpec{Recovery: v1alpha1.Recovery{RetentionDays: days}}}
		if got := d.Expiry(c); !got.Equal(left.AddDate(0, 0, want)) {
			t.Errorf("with retentionDays %d it expires at %s", days, got)
		}
	}
	if !d.Expiry(nil).Equal(d.Until) {
		t.Error("it changes with no cluster object")
	}
}

func FuzzDepartureIn(f *testing.F) {
	f.Add([]byte(`{"time":"2026-01-01T00:00:00Z","secret":{"metadata":{"name":"a"},"data":{"root":"a2V5"}},"machine":{"spec":{"id":"a"}}}`))
	f.Add([]byte(`{"secret":{},"attestationKeys":[null]}`))
	f.Add([]byte(`{"secret":null}`))
	f.Fuzz(func(t *testing.T, record []byte) {
		s := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, Data: map[string][]byte{recordField: record}}
		if _, err := DepartureIn(s); err == nil {
			t.Fatal("a Secret with no role is taken for a retained key")
		}
		s.Labels = kube.RoleLabels(v1alpha1.RoleRetainedKey)
		d, err := DepartureIn(s)
		if err != nil && err.Error() != "the Secret s holds no retained key" {
			t.Fatalf("the error may quote a key: %v", err)
		} else if err == nil && (d.Secret == nil || slices.Contains(d.AttestationKeys, nil)) {
			t.Fatalf("it has a hole: %+v", d)
		}
	})
}
