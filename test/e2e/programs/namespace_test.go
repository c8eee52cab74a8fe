package programs_test

import (
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestTecSaysWhereItLooksAndWhereTheFleetIs(t *testing.T) {
	e := e2e.NewEnv(t)
	e.Create(e.NewCluster())
	d := e.NewDesk(e2e.Plane)
	for _, c := range []struct{ context, flags, notes string }{
		{e.Namespace, "", ""},
		{"", "-n " + e.Namespace, ""},
		{"default", "", "tec: the namespace default has no fleet; -n names one that has: test-"},
		{"", "", "tec: using the namespace " + v1alpha1.DefaultNamespace + "; kubectl uses default unless you give it -n " + v1alpha1.DefaultNamespace},
	} {
		notes := d.Shell("kubectl config set-context --current --namespace='" + c.context + "' >/dev/null\ntec status " + c.flags + " 2>&1 >/dev/null || true")
		if !strings.HasPrefix(notes, c.notes) || (c.notes == "") != (notes == "") {
			t.Errorf("%+v: %q", c, notes)
		}
	}
}

func TestInitRefusesAPortUsedTwice(t *testing.T) {
	e := e2e.NewEnv(t)
	e.NewDesk(e2e.Plane).Fails("tec init --print manifests --address kbs.example --ports 8080,8000,8080", "three different ports")
}
