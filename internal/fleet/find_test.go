package fleet

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

func TestAMachineIsFoundByItsHostUnlessAnotherClaimsIt(t *testing.T) {
	machine := func(id string, claims v1alpha1.HostClaims) *v1alpha1.Machine {
		return &v1alpha1.Machine{
			ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.MachineName(id)}, Spec: v1alpha1.MachineSpec{ID: id},
			Status: v1alpha1.MachineStatus{Host: v1alpha1.Host{Address: "192.0.2." + id, Claims: claims}},
		}
	}
	honest := machine("2", v1alpha1.HostClaims{Hostname: "w2.example", Serial: "/AB12/CN7/", UUID: "0a-1b", MACs: []string{"52:54:00:aa:bb:cc"}})
	all := []*v1alpha1.Machine{machine("1", v1alpha1.HostClaims{Hostname: "machine-2", UUID: "0A-1B"}), honest, honest}
	for typed, want := range map[string]string{
		"machine-2": "machine-2", "tecm/Machine-2": "machine-2", "2": "machine-2", " W2 ": "machine-2", "w2.example": "machine-2", "/ab12/cn7/": "machine-2",
		"52-54-00-AA-BB-CC": "machine-2", "192.0.2.1": "machine-1", "0a-1b": "any of machine-1 (machine-2), machine-2 (w2.example /AB12/CN7/);", "other": "other",
	} {
		if got, err := NameOf(all, typed); (err == nil && got != want) || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %s, %v", typed, got, err)
		}
	}
	if m, _ := Pick(all, " "); m != nil {
		t.Error("nothing names", m.Name)
	}
}
