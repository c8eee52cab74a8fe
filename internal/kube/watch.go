package kube

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Queue is a controller's queue.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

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
			requests = append(requests, s.Request(item.(client.Object).GetName())) //nolint:forcetypeassert // as every list's items are
			return nil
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

// Rolling reports whether a pod of an earlier template may be left.
func Rolling(d *appsv1.Deployment) bool {
	s := d.Status
	return s.Replicas > 0 && (s.ObservedGeneration < d.Generation || s.UpdatedReplicas < s.Replicas)
}
