// Package retention retains a key's Secret that is deleted, whoever deletes it, and erases each
// retained one when its time is up.
package retention

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Add sets up the controller.
func Add(mgr manager.Manager, store *kube.Store) error {
	return builder.ControllerManagedBy(mgr).Named("retention").
		For(&corev1.Secret{}, builder.WithPredicates(predicate.NewPredicateFuncs(func(s client.Object) bool { return leaving(s) || keys.IsRetained(s) }))).
		WithOptions(kube.ControllerOptions(4)).
		Complete(store.Reconciler(reconcile))
}

func leaving(s client.Object) bool {
	return s.GetDeletionTimestamp() != nil && controllerutil.ContainsFinalizer(s, v1alpha1.RetainFinalizer)
}

func reconcile(ctx context.Context, p *kube.Pass, name string) (time.Duration, error) {
	s := &corev1.Secret{}
	if found, err := p.Get(ctx, name, s); err != nil || !found {
		return 0, err
	} else if keys.IsRetained(s) {
		return expire(ctx, p, s)
	} else if !leaving(s) {
		return 0, nil
	}
	// Its Machine's finalizer keeps that readable, even in a foreground delete.
	var owner *v1alpha1.Machine
	if i := slices.IndexFunc(s.OwnerReferences, func(ref metav1.OwnerReference) bool { return kube.IsKind(&ref, v1alpha1.MachineKind) }); i >= 0 {
		m := &v1alpha1.Machine{}
		if _, err := p.Get(ctx, s.OwnerReferences[i].Name, m); err != nil {
			return 0, err
		} else if kube.OwnedBy(s, m.UID) {
			owner = m
		}
	}
	return 0, keys.Retain(ctx, p, s, owner)
}

// expire leaves alone what it cannot read, which a later release may have written.
func expire(ctx context.Context, p *kube.Pass, s *corev1.Secret) (time.Duration, error) {
	d, err := keys.DepartureIn(s)
	if err != nil || d.Until.IsZero() {
		return 0, nil //nolint:nilerr // trying again cannot help
	}
	cluster, err := fleet.ReadCluster(ctx, p.List)
	if left := time.Until(d.Expiry(cluster)); err != nil || left > 0 {
		return max(left, 0), err
	}
	c, err := p.Live()
	if err != nil {
		return 0, err
	}
	log.FromContext(ctx).Info("the retention time has ended; erasing", "secret", d.Secret.Name)
	return 0, keys.Delete(ctx, c, s)
}
