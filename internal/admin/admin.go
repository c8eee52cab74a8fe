// Package admin carries out what an administrator asks of tec. A verb first works out a Change,
// which the command can show, and ask about, before anything is written.
package admin

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Change is what a verb would do.
type Change struct {
	// Details are shown first, even if nothing is asked.
	Details []string
	// Question, unless empty, needs a yes first.
	Question string
	// Result says what is true once it is applied. Note, unless empty, adds a caution.
	Result, Note string
	Apply        func(context.Context) error
}

// editCluster changes the active cluster object's spec, again if another write comes first.
func editCluster(c *kube.Client, change func(*v1alpha1.TrustedExecutionClusterSpec) error) func(context.Context) error {
	return func(ctx context.Context) error {
		return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			cluster, err := fleet.FindCluster(ctx, c)
			if err != nil {
				return err
			}
			changed := cluster.DeepCopy()
			if err := change(&changed.Spec); err != nil {
				return err
			}
			return c.Change(ctx, cluster, changed)
		})
	}
}

// editMachine changes a Machine, if who may have its key is still as it was described. A write
// to its status alone, as by a node that keeps asking, is no obstacle.
func editMachine(c *kube.Client, described *v1alpha1.Machine, change func(*v1alpha1.MachineSpec, *v1alpha1.MachineState)) func(context.Context) error {
	return func(ctx context.Context) error {
		return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			m := &v1alpha1.Machine{}
			if err := c.Get(ctx, c.Key(described.Name), m); err != nil {
				return err
			} else if m.UID != described.UID || m.Pending() != described.Pending() || m.State().VTPM != described.State().VTPM ||
				!equality.Semantic.DeepEqual(m.Status.Binding, described.Status.Binding) {
				return fmt.Errorf("%s has changed meanwhile, so it is left as it is; run this again", m.Name)
			}
			changed, state := m.DeepCopy(), m.State()
			change(&changed.Spec, &state)
			changed.SetState(state)
			return c.Patch(ctx, changed, client.MergeFromWithOptions(m, client.MergeFromWithOptimisticLock{}), client.FieldValidation(metav1.FieldValidationStrict))
		})
	}
}

// whoAmI is "" if the API server will not say.
func whoAmI(ctx context.Context, c *kube.Client) string {
	name, _ := c.WhoAmI(ctx)
	return name
}
