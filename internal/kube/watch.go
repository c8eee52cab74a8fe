package kube

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Queue is a controller's queue.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// ByMachineID is a cache index of Machines and AttestationKeys.
const ByMachineID = "machineID"

// AddIndexes sets up ByMachineID.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	id := func(obj client.Object) []string {
		switch o := obj.(type) {
		case *v1alpha1.Machine:
			return []string{o.Spec.ID}
		case *v1alpha1.AttestationKey:
			return []string{MachineID(o.Spec.UUID)}
		}
		return nil
	}
	if err := indexer.IndexField(ctx, &v1alpha1.Machine{}, ByMachineID, id); err != nil {
		return err
	}
	return indexer.IndexField(ctx, &v1alpha1.AttestationKey{}, ByMachineID, id)
}

// ControllerOptions keep retries close enough together that a fault heals soon
// after its cause has gone.
func ControllerOptions(workers int) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](10*time.Millisecond, 15*time.Second),
	}
}

// Request asks for the object of that name to be reconciled.
func (s *Store) Request(name string) reconcile.Request {
	return reconcile.Request{NamespacedName: s.Live.Key(name)}
}

// Requests asks for each cached object that matches. list is filled.
func (s *Store) Requests(ctx context.Context, list client.ObjectList, opts ...client.ListOption) []reconcile.Request {
	var requests []reconcile.Request
	// Only names are read, so the objects need not be copied.
	err := s.Cache.List(ctx, list, append(opts, client.InNamespace(s.Live.Namespace), client.UnsafeDisableDeepCopy)...)
	if err == nil {
		err = meta.EachListItem(list, func(item runtime.Object) error {
			accessor, err := meta.Accessor(item)
			if err == nil {
				requests = append(requests, s.Request(accessor.GetName()))
			}
			return err
		})
	}
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "cannot list the cache")
	}
	return requests
}

// EnqueueAll answers any event with every object of the list's kind.
func EnqueueAll[L any, P interface {
	*L
	client.ObjectList
}](s *Store) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return s.Requests(ctx, P(new(L)))
	})
}

// AdoptionChanged passes the events of a cluster object that can change who is adopted,
// or whether keys go to a Trustee.
var AdoptionChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, okBefore := e.ObjectOld.(*Cluster)
	after, okAfter := e.ObjectNew.(*Cluster)
	return !okBefore || !okAfter || before.UID != after.UID || before.Spec.UsesTrustee() != after.Spec.UsesTrustee() ||
		Claimed(before) != Claimed(after) || TakesMachines(before) != TakesMachines(after)
}}
