// Package approvedimage measures each ApprovedImage, and keeps image-pcrs.
package approvedimage

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

type reconciler struct {
	measurer *measurer
	pcrs     *imagePCRs
}

// Add sets up the controllers.
func Add(mgr manager.Manager, store *kube.Store, registry Registry) error {
	r := &reconciler{measurer: newMeasurer(store, registry), pcrs: &imagePCRs{}}
	if err := r.pcrs.add(mgr, store); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.ApprovedImage{}).
		Watches(&kube.Cluster{}, kube.EnqueueAll[v1alpha1.ApprovedImageList](store), builder.WithPredicates(kube.AdoptionChanged)).
		WatchesRawSource(source.Func(r.measurer.start)).
		WithOptions(kube.ControllerOptions(2)).
		Complete(store.Reconciler(r.reconcile))
}

func (r *reconciler) reconcile(ctx context.Context, p *kube.Pass, name string) (time.Duration, error) {
	img := &v1alpha1.ApprovedImage{}
	found, err := p.Get(ctx, name, img)
	if err != nil {
		return 0, err
	}
	if !found || img.DeletionTimestamp != nil {
		r.measurer.forget(name)
		return r.release(ctx, p, img)
	}

	cluster, err := p.Cluster(ctx)
	if err != nil {
		return 0, err
	}
	if cluster != nil && !kube.Claimed(cluster) {
		// Its finalizer must come before any child, and is on its way. Waiting lets
		// the owner go in the same write as our own finalizer.
		return time.Second, nil
	}
	err = kube.Edit(ctx, p, img, func(img *v1alpha1.ApprovedImage) {
		controllerutil.AddFinalizer(img, v1alpha1.ApprovedImageFinalizer)
		if cluster != nil {
			kube.SetOwner(img, cluster)
		}
	})
	if err != nil {
		return 0, err
	}

	want, finding, err := r.measure(ctx, p, img)
	if err != nil {
		return 0, err
	}
	have := img.Status
	have.Conditions, want.Conditions = kube.Conditions(img.Status.Conditions, img.Generation, finding)
	return 0, kube.SetStatus(ctx, p, img, have, want)
}

// release lets the image go once image-pcrs no longer lists it.
func (r *reconciler) release(ctx context.Context, p *kube.Pass, img *v1alpha1.ApprovedImage) (time.Duration, error) {
	if !controllerutil.ContainsFinalizer(img, v1alpha1.ApprovedImageFinalizer) {
		return 0, nil
	}
	if err := warnOfDependents(ctx, p, img); err != nil {
		return 0, err
	}
	if after, err := r.pcrs.drop(ctx, p, img.Name); err != nil || after > 0 {
		return after, err
	}
	return 0, kube.Edit(ctx, p, img, func(img *v1alpha1.ApprovedImage) {
		controllerutil.RemoveFinalizer(img, v1alpha1.ApprovedImageFinalizer)
	})
}
