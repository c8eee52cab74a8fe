// Package guard keeps the label holds-keys on the cluster object, by which the admission policy
// knows that a deletion would destroy keys. It is one label, so a node costs it no write.
package guard

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Add sets up the controller.
func Add(mgr manager.Manager, store *kube.Store) error {
	all := kube.EnqueueAll[v1alpha1.TrustedExecutionClusterList](store)
	return builder.ControllerManagedBy(mgr).Named("guard").
		Watches(&kube.Cluster{}, all).
		Watches(&v1alpha1.Machine{}, all, builder.WithPredicates(predicate.Funcs{
			CreateFunc: func(e event.CreateEvent) bool { return released(e.Object) },
			UpdateFunc: func(e event.UpdateEvent) bool { return released(e.ObjectOld) != released(e.ObjectNew) },
			DeleteFunc: func(e event.DeleteEvent) bool {
				m, ok := e.Object.(*v1alpha1.Machine)
				return !ok || m.Released() || e.DeleteStateUnknown
			},
		})).
		WithOptions(kube.ControllerOptions(1)).
		Complete(store.Reconciler((&guard{}).mark))
}

func released(obj client.Object) bool {
	m, ok := obj.(*v1alpha1.Machine)
	return ok && m.Released() && m.DeletionTimestamp == nil
}

// guard has one worker.
type guard struct {
	// witness names a Machine that was last seen with a released key. Asking it first
	// spares each new node a look at the whole fleet.
	witness string
}

func (g *guard) anyReleased(ctx context.Context, p *kube.Pass) (bool, error) {
	if g.witness != "" {
		m := &v1alpha1.Machine{}
		if found, err := p.Get(ctx, g.witness, m); err != nil || (found && released(m)) {
			return found, err
		}
	}
	// The cache may lag, but each change that it has yet to show brings us back here.
	var machines v1alpha1.MachineList
	if err := p.Peek(ctx, &machines); err != nil {
		return false, err
	}
	g.witness = ""
	if i := slices.IndexFunc(machines.Items, func(m v1alpha1.Machine) bool { return released(&m) }); i >= 0 {
		g.witness = machines.Items[i].Name
	}
	return g.witness != "", nil
}

func (g *guard) mark(ctx context.Context, p *kube.Pass, name string) (time.Duration, error) {
	c := &kube.Cluster{}
	if found, err := p.Get(ctx, name, c); err != nil || !found || c.DeletionTimestamp != nil {
		return 0, err
	}
	holds, err := g.anyReleased(ctx, p)
	if err != nil {
		return 0, err
	}
	return 0, kube.Edit(ctx, p, c, func(c *kube.Cluster) {
		if holds && fleet.Claimed(c) {
			metav1.SetMetaDataLabel(&c.ObjectMeta, v1alpha1.HoldsKeysLabel, "true")
		} else {
			delete(c.Labels, v1alpha1.HoldsKeysLabel)
		}
	})
}
