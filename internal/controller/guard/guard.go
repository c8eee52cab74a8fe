// Package guard keeps the label holds-keys on the cluster object, by which the admission policy
// knows that a deletion would destroy keys. It is one label, so a node costs it no write.
// It also counts the retained keys, for the registration server, which may read no Secret.
package guard

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Add sets up the controller.
func Add(mgr manager.Manager, store *kube.Store) error {
	all := kube.EnqueueAll[v1alpha1.TrustedExecutionClusterList](store)
	return builder.ControllerManagedBy(mgr).Named("guard").
		Watches(&kube.Cluster{}, all).
		Watches(&corev1.Secret{}, all, builder.WithPredicates(predicate.NewPredicateFuncs(func(s client.Object) bool { return keys.IsRetained(s) }))).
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

// released includes a Machine that is being deleted, whose key is not yet retained.
func released(obj client.Object) bool {
	m, ok := obj.(*v1alpha1.Machine)
	return ok && m.Released()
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
	var retained corev1.SecretList
	holds, err := g.anyReleased(ctx, p)
	if err = errors.Join(err, p.Peek(ctx, &retained, client.MatchingFields{fleet.ByRole: string(v1alpha1.RoleRetainedKey)})); err != nil {
		return 0, err
	}
	count := int32(len(retained.Items)) //nolint:gosec // etcd holds far fewer
	if c.Status.RetainedKeys != count && fleet.UpToDate(c) {
		live, err := p.Live()
		if err != nil {
			return 0, err
		} else if err := kube.ApplyStatus(ctx, live, kube.RetentionManager, c, retainedKeys{count}); err != nil {
			return 0, err
		}
	}
	if !holds && count == 0 && c.Labels[v1alpha1.HoldsKeysLabel] != "" {
		// The cache may show the last Machine gone before it shows that Machine's key retained.
		if _, err := p.Live(); err != nil {
			return 0, err
		} else if err := p.List(ctx, &retained, client.MatchingLabels(kube.RoleLabels(v1alpha1.RoleRetainedKey)), client.Limit(1)); err != nil {
			return 0, err
		}
	}
	return 0, kube.Edit(ctx, p, c, func(c *kube.Cluster) {
		if (holds || len(retained.Items) > 0) && fleet.Claimed(c) {
			metav1.SetMetaDataLabel(&c.ObjectMeta, v1alpha1.HoldsKeysLabel, "true")
		} else {
			delete(c.Labels, v1alpha1.HoldsKeysLabel)
		}
	})
}

// retainedKeys is our part of the status. It spells a zero out, so that the write is never empty.
type retainedKeys struct {
	Count int32 `json:"retainedKeys"`
}
