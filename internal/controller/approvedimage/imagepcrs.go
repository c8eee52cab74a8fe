package approvedimage

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/upstream"
)

// imagePCRs is the one writer of the ConfigMap image-pcrs.
type imagePCRs struct {
	// mu covers a sync from its reads to its write. Without it, one that listed
	// the images earlier could put back the entry of an image already released.
	mu sync.Mutex
}

func (i *imagePCRs) add(mgr manager.Manager, store *kube.Store) error {
	request := store.Request(upstream.ImagePCRsName)
	enqueue := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{request}
	})
	return builder.ControllerManagedBy(mgr).Named(upstream.ImagePCRsName).
		Watches(&v1alpha1.ApprovedImage{}, enqueue).
		Watches(&corev1.ConfigMap{}, enqueue, builder.WithPredicates(predicate.NewPredicateFuncs(func(obj client.Object) bool {
			return obj.GetName() == upstream.ImagePCRsName
		}))).
		WatchesRawSource(source.Func(func(_ context.Context, queue kube.Queue) error {
			queue.Add(request) // it exists even with no image and no cluster object
			return nil
		})).
		WithOptions(kube.ControllerOptions(1)).
		Complete(store.Reconciler(i.sync))
}

func (i *imagePCRs) sync(ctx context.Context, p *kube.Pass, _ string) (time.Duration, error) {
	return i.rewriteIf(ctx, p, func(*corev1.ConfigMap) bool { return true })
}

// drop makes sure that an image that is being deleted has no entry. It does not
// insist on a write: in a namespace that is being deleted, none would succeed.
func (i *imagePCRs) drop(ctx context.Context, p *kube.Pass, image string) (time.Duration, error) {
	return i.rewriteIf(ctx, p, func(cm *corev1.ConfigMap) bool { return upstream.EntriesOf(cm)[image] != nil })
}

// rewriteIf rewrites the ConfigMap, or says how long to wait before that is safe.
func (i *imagePCRs) rewriteIf(ctx context.Context, p *kube.Pass, needed func(*corev1.ConfigMap) bool) (time.Duration, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	have := &corev1.ConfigMap{}
	if _, err := p.Get(ctx, upstream.ImagePCRsName, have); err != nil || !needed(have) {
		return 0, err
	}
	var images v1alpha1.ApprovedImageList
	if err := p.List(ctx, &images); err != nil {
		return 0, err
	}
	inherited := upstream.Inherited(have)
	for _, img := range images.Items {
		if m, _ := inherited.Of(&img); m != nil && img.DeletionTimestamp == nil && img.Status.Measurements == nil {
			return 200 * time.Millisecond, nil // this is the only copy, until the image's status has one
		}
	}
	content, err := upstream.ImagePCRs(images.Items)
	if err != nil {
		return 0, err
	}
	want := corev1ac.ConfigMap(upstream.ImagePCRsName, p.Namespace()).
		WithLabels(kube.RoleLabels(v1alpha1.RoleProjection)).
		WithData(map[string]string{upstream.ImagePCRsKey: content})
	return 0, kube.Apply(ctx, p, nil, have, want, corev1ac.ExtractConfigMap)
}
