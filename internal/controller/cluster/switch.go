package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// maxNamed keeps the condition's message within its limit.
const maxNamed = 20

// switchHeld says why the built-in broker does not yet give way to Trustee, or is "".
func (r *reconciler) switchHeld(ctx context.Context, p *kube.Pass, c *kube.Cluster) (string, error) {
	if !r.deploysTrustee(c) || c.Spec.TrusteeWaivesEventLog {
		return "", nil
	}
	broker := &appsv1.Deployment{}
	found, err := p.Get(ctx, component.Broker.Deployment, broker)
	if err != nil || !found || broker.Spec.Template.Labels[v1alpha1.RoleLabel] == string(v1alpha1.RoleTrustee) {
		return "", err
	}
	var machines v1alpha1.MachineList
	if err := p.ListCached(ctx, &machines, client.UnsafeDisableDeepCopy); err != nil {
		return "", err
	}
	var names []string
	for i := range machines.Items {
		if m := &machines.Items[i]; m.DeletionTimestamp == nil && bootpolicy.HistoryOf(m).Logged {
			names = append(names, m.Name)
		}
	}
	if len(names) == 0 {
		return "", nil
	}
	if slices.Sort(names); len(names) > maxNamed {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	return "The built-in broker serves on, because Trustee reads no event log and would refuse the nodes that are held to one. " +
		"Set spec.trusteeWaivesEventLog, or set spec.keyBroker back to Builtin. They are: " + strings.Join(names, ", ") + ".", nil
}
