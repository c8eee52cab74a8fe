package backup

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

func TestRestoreBringsBackAVTPMAndReplacesNone(t *testing.T) {
	boundTo := func(key string) *v1alpha1.Machine {
		return &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.VTPMAnnotation: key}}}
	}
	for want, have := range map[string]*v1alpha1.Machine{"saved": {}, "none": boundTo("none")} {
		if got := caughtUp(have, boundTo("saved")).Annotations[v1alpha1.VTPMAnnotation]; got != want {
			t.Errorf("got %q; want %q", got, want)
		}
	}
}
