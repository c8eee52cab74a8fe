package manifests_test

import (
	"bytes"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestNoRoleHasAWildcardOrReachesOutOfItsNamespace(t *testing.T) {
	p, rules := fixture.Must(manifests.For("elsewhere", "example.org/tec:1")), 0
	for _, o := range slices.Concat(p.OperatorAccess, p.ServerAccess, p.People) {
		var role rbacv1.Role
		fixture.Check(runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &role))
		if role.Namespace != "elsewhere" || !slices.Contains([]string{"Role", "RoleBinding", "ServiceAccount"}, role.Kind) {
			t.Errorf("%s %s is in %q", role.Kind, role.Name, role.Namespace)
		}
		for _, rule := range role.Rules {
			if rules++; slices.Contains(slices.Concat(rule.APIGroups, rule.Resources, rule.Verbs), "*") {
				t.Errorf("%s has %+v", role.Name, rule)
			}
		}
	}
	if rules == 0 {
		t.Error("there are no rules")
	}
	if bytes.Contains(fixture.Must(manifests.Install("elsewhere", "example.org/tec:1")), []byte("namespace: "+v1alpha1.DefaultNamespace)) {
		t.Error("something is left in the default namespace")
	}
}
