// Package approvedimage measures each ApprovedImage, and keeps image-pcrs.
package approvedimage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
)

type reconciler struct {
	measurer *measurer
	pcrs     *imagePCRs
}

// Add sets up the controllers.
func Add(mgr manager.Manager, store *kube.Store, registry image.Registry) error {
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
	if _, err := p.Live(); err != nil {
		return 0, err
	}
	if after, err := r.pcrs.drop(ctx, p, img.Name); err != nil || after > 0 {
		return after, err
	}
	return 0, kube.Edit(ctx, p, img, func(img *v1alpha1.ApprovedImage) {
		controllerutil.RemoveFinalizer(img, v1alpha1.ApprovedImageFinalizer)
	})
}

// measure returns the status as it should be now. It never waits for a registry.
func (r *reconciler) measure(ctx context.Context, p *kube.Pass, img *v1alpha1.ApprovedImage) (v1alpha1.ApprovedImageStatus, kube.Finding, error) {
	status := img.Status
	not := func(reason v1alpha1.Reason, message string) (v1alpha1.ApprovedImageStatus, kube.Finding, error) {
		return status, kube.Finding{Type: v1alpha1.Committed, Reason: reason, Message: message}, nil
	}
	if !strings.Contains(img.Spec.Image, "@sha256:") {
		return not(v1alpha1.ReasonNoDigestGiven, "The image is not named by digest, so its content could change. Approve registry/name@sha256:HEX.")
	}

	if status.Measurements == nil {
		inherited, err := inheritedEntries(ctx, p)
		if err != nil {
			return status, kube.Finding{}, err
		}
		status.Measurements, status.FirstSeen = inherited.of(img)
		status.Source = v1alpha1.SourceInherited
	}
	if status.Measurements == nil {
		status.Source = ""
		result := r.measurer.result(img)
		old := kube.FindCondition(status.Conditions, v1alpha1.Committed)
		switch {
		case result == nil && old != nil && old.Reason == string(v1alpha1.ReasonComputationFailed):
			return not(v1alpha1.ReasonComputationFailed, old.Message) // a restart does not hide the last failure
		case result == nil:
			return not(v1alpha1.ReasonComputing, "Reading the image from its registry.")
		case errors.Is(result.err, image.ErrUnusable):
			return not(v1alpha1.ReasonComputationFailed, fmt.Sprintf("The image cannot be approved: %v", result.err))
		case result.err != nil:
			return not(v1alpha1.ReasonComputationFailed, fmt.Sprintf("The image cannot be read yet; trying again: %v", result.err))
		}
		status.Measurements, status.Source = result.measurements, result.source
	}
	status.FirstSeen = cmp.Or(status.FirstSeen, new(metav1.Now().Rfc3339Copy()))
	return status, kube.Finding{Type: v1alpha1.Committed, OK: true, Reason: v1alpha1.ReasonImageCommitted, Message: committedMessage(status.Measurements)}, nil
}

func committedMessage(m *v1alpha1.Measurements) string {
	message := "Nodes may boot this image."
	if len(m.Kernels) == 0 && len(m.Verbatim) == 0 {
		message = "Its loaders are approved, but its label names no kernel."
	}
	for _, l := range m.Loaders {
		if len(l.MOK) == 0 {
			return message + " Unproven: shim's machine owner keys, since its label has no PCR 14."
		}
	}
	return message
}
