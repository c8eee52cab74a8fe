package fleet_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

func TestANewcomerNeverDisplacesTheClusterObject(t *testing.T) {
	cluster := func(name string, created int64, changes ...func(*kube.Cluster)) kube.Cluster {
		c := kube.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(created, 0)}}
		for _, change := range changes {
			change(&c)
		}
		return c
	}
	claimed := func(c *kube.Cluster) { c.Finalizers = []string{v1alpha1.ClusterFinalizer} }
	established := func(c *kube.Cluster) { c.Status.Established = true }
	going := func(c *kube.Cluster) { c.DeletionTimestamp = new(metav1.Now()) }
	for name, pair := range map[string][]kube.Cluster{
		"the older":                      {cluster("a", 2), cluster("active", 1)},
		"the first name in one second":   {cluster("b", 1), cluster("active", 1)},
		"not a copy with the finalizer":  {cluster("a", 1, claimed), cluster("active", 2, claimed, established)},
		"one that is still uninstalling": {cluster("a", 1), cluster("active", 2, claimed, established, going)},
		"not one that has let go":        {cluster("a", 1, established, going), cluster("active", 2)},
	} {
		if got := fleet.Active(pair); got.Name != "active" {
			t.Errorf("%s: got %s", name, got.Name)
		}
	}
}
