package fleet

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// Rules keeps those that a cache's objects give, since preparing them takes far longer than a judgement.
type Rules struct {
	Cache client.Reader

	mu    sync.Mutex
	basis basis
	rules *release.Rules
}

type basis struct {
	Cluster *kube.Cluster
	Images  []bootpolicy.Image
}

// Current gives the same pointer until they change, and nil if there is no cluster object.
func (r *Rules) Current(ctx context.Context) (*release.Rules, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var clusters v1alpha1.TrustedExecutionClusterList
	var images v1alpha1.ApprovedImageList
	for _, list := range []client.ObjectList{&clusters, &images} {
		if err := r.Cache.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
	}
	active := Active(clusters.Items)
	if active == nil {
		return nil, nil
	}
	now := basis{&kube.Cluster{Spec: active.Spec}, bootpolicy.ImagesOf(kube.Pointers(images.Items))}
	now.Cluster.Status.BannedEKs = active.Status.BannedEKs
	slices.SortFunc(now.Images, func(a, b bootpolicy.Image) int { return strings.Compare(a.Name, b.Name) })
	// Unchanged objects share their pointers, which makes this quick.
	if !reflect.DeepEqual(now, r.basis) {
		r.basis, r.rules = now, release.RulesOf(now.Cluster, now.Images)
	}
	return r.rules, nil
}
