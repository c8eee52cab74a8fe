package report

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// ReadNodes gives each Node's standing, and then that of each Machine which attests and is no Node.
func ReadNodes(ctx context.Context, c *kube.Client) ([]membership.Standing, error) {
	all, err := fleet.Read(ctx, c.Stream)
	if err != nil {
		return nil, err
	} else if all.Cluster == nil || all.Cluster.Spec.Nodes.Mode == "" {
		return nil, errors.New("no cluster object in the namespace " + c.Namespace + " has spec.nodes.mode; set it to Audit first")
	}
	var nodes corev1.NodeList
	leases := func(ctx context.Context, list client.ObjectList, _ ...client.ListOption) error {
		return c.ListHere(ctx, list, client.MatchingLabels(kube.RoleLabels(v1alpha1.RoleHeartbeat)))
	}
	facts, err := fleet.NodeFacts(ctx, leases, all.Cluster, release.RulesOf(all.Cluster, bootpolicy.ImagesOf(all.Images)), all.Machines)
	if err = errors.Join(err, c.List(ctx, &nodes)); err != nil {
		return nil, err
	}
	plan, listed := facts.Plan(kube.Pointers(nodes.Items)), map[string]bool{}
	for _, s := range plan {
		listed[s.Machine] = true
	}
	for _, m := range all.Machines {
		if m.Status.Heartbeat != nil && !listed[m.Name] {
			plan = append(plan, facts.Of(m))
			plan[len(plan)-1].Node = ""
		}
	}
	return plan, nil
}
