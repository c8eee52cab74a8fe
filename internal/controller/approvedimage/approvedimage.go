// Package approvedimage measures each ApprovedImage, and keeps image-pcrs.
package approvedimage

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Mode says where images are measured.
type Mode int

// The modes.
const (
	// InOperator reads each from its registry.
	InOperator Mode = iota
	// Auto does that too, and starts a Job if the registry cannot be reached, or refuses the operator.
	Auto
	// InJob never contacts a registry, and parses no image in the operator.
	InJob
)

// Options say how images are measured.
type Options struct {
	fleet.Registry
	Mode Mode
	// JobImage is the container image of a measurement Job.
	JobImage string
}

type reconciler struct {
	Options
	measurer *measurer
	verifier *kube.Background[*signature.Lookup]
	jobs     *jobs
	pcrs     *imagePCRs
}

// Add sets up the controllers.
func Add(mgr manager.Manager, store *kube.Store, o Options) error {
	r := &reconciler{Options: o, measurer: newMeasurer(store, o.Registry), jobs: &jobs{Options: o, failures: map[string]jobFailure{}}, pcrs: &imagePCRs{}}
	r.verifier = &kube.Background[*signature.Lookup]{Store: store}
	if err := r.pcrs.add(mgr, store); err != nil {
		return err
	}
	b := builder.ControllerManagedBy(mgr).
		For(&v1alpha1.ApprovedImage{}).
		Watches(&kube.Cluster{}, kube.EnqueueAll[v1alpha1.ApprovedImageList](store), builder.WithPredicates(predicate.Or(fleet.AdoptionChanged, predicate.GenerationChangedPredicate{}))).
		WatchesRawSource(r.measurer).WatchesRawSource(r.verifier).
		WithOptions(kube.ControllerOptions(2))
	if o.Mode != InOperator {
		b = b.Owns(&batchv1.Job{}).Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) []reconcile.Request {
			if name := pod.GetAnnotations()[imageAnnotation]; name != "" {
				return []reconcile.Request{store.Request(name)}
			}
			return nil
		}))
	}
	return b.Complete(store.Reconciler(r.reconcile))
}

func (r *reconciler) reconcile(ctx context.Context, p *kube.Pass, name string) (time.Duration, error) {
	img := &v1alpha1.ApprovedImage{}
	found, err := p.Get(ctx, name, img)
	if err != nil {
		return 0, err
	}
	if !found || img.DeletionTimestamp != nil {
		r.measurer.Forget(name)
		r.verifier.Forget(name)
		r.jobs.forget(name)
		return r.release(ctx, p, img)
	}

	cluster, err := fleet.Owner(ctx, p)
	if err != nil {
		return 0, err
	}
	if cluster != nil && !fleet.Claimed(cluster) {
		// Its finalizer must come before any child, and is on its way. Waiting lets
		// the owner go in the same write as our own finalizer.
		return time.Second, nil
	}
	err = kube.Edit(ctx, p, img, func(img *v1alpha1.ApprovedImage) {
		controllerutil.AddFinalizer(img, v1alpha1.ApprovedImageFinalizer)
		// A second owner would keep it from going with its source.
		if cluster != nil && !sourced(img) && !unvetted(img, cluster) {
			kube.SetOwner(img, cluster)
		}
	})
	if err != nil {
		return 0, err
	}

	want, finding, job, err := r.measure(ctx, p, img, cluster)
	if err != nil {
		return 0, err
	}
	have := img.Status
	have.Conditions, want.Conditions = kube.Conditions(img.Status.Conditions, img.Generation, finding, kube.Ready("Nodes may boot it.", finding))
	if err := kube.SetStatus(ctx, p, img, have, want); err != nil {
		return 0, err
	}
	if job.job != nil && (job.spent || finished(want)) {
		return 0, removeJob(ctx, p, job.job)
	}
	return job.again, nil
}

// release lets the image go once image-pcrs no longer lists it.
func (r *reconciler) release(ctx context.Context, p *kube.Pass, img *v1alpha1.ApprovedImage) (time.Duration, error) {
	if !controllerutil.ContainsFinalizer(img, v1alpha1.ApprovedImageFinalizer) {
		return 0, nil
	}
	if p.Held(ctx, img) {
		return kube.HoldRetry, nil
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
