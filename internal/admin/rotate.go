package admin

import (
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Rotate asks for a new key for the named Machines or, with none, for each that has had its key.
// It counts those that it asked for, and those that had one waiting.
func Rotate(ctx context.Context, c *kube.Client, names []string) (asked, waiting int, err error) {
	var chosen v1alpha1.MachineList
	if _, err = fleet.FindCluster(ctx, c); err == nil && len(names) == 0 {
		err = c.ListHere(ctx, &chosen)
	}
	if err != nil {
		return 0, 0, err
	}
	for _, name := range names {
		m, err := fleet.FindMachine(ctx, c, name)
		if err != nil {
			return 0, 0, err
		} else if !m.Released() {
			return 0, 0, fmt.Errorf("%s has not had its key yet, so there is nothing to rotate", m.Name)
		}
		chosen.Items = append(chosen.Items, *m)
	}
	for _, m := range chosen.Items {
		lost := kube.ReasonOf(m.Status.Conditions, v1alpha1.KeyRotated) == v1alpha1.ReasonNextKeyLost
		if !m.Released() || m.DeletionTimestamp != nil {
			continue
		} else if m.Spec.KeyGeneration > m.CurrentGeneration() && !lost {
			waiting++
			continue
		}
		raised := m.DeepCopy()
		raised.Spec.KeyGeneration = max(m.Spec.KeyGeneration+1, m.CurrentGeneration()+1, v1alpha1.GenerationAt(time.Now()), v1alpha1.GenerationAt(m.CreationTimestamp.Time))
		if err := c.Patch(ctx, raised, client.MergeFrom(&m)); client.IgnoreNotFound(err) != nil {
			return asked, waiting, fmt.Errorf("%s: %w", m.Name, err)
		}
		asked++
	}
	return asked, waiting, nil
}
