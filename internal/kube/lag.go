package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// lagLimit is how long a reconcile waits for the cache to show our own write.
const lagLimit = time.Second

// ownWrites holds the resourceVersion of each recent status write of ours. Creating a child triggers another
// reconcile, often before the cache has that write. That reconcile would read the API server only to find it
// done.
type ownWrites struct{ versions *cache.Expiring }

func (w ownWrites) note(obj client.Object) {
	w.versions.Set(obj.GetUID(), obj.GetResourceVersion(), lagLimit)
}

// missedBy reports whether a cached object is from before such a write.
func (w ownWrites) missedBy(obj client.Object) bool {
	noted, _ := w.versions.Get(obj.GetUID())
	written, ok := noted.(string)
	if !ok {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(obj.GetResourceVersion(), written)
	return err == nil && order < 0
}

// AwaitCached returns once the cache shows a write, so that the next decision counts it. written is that write's result.
func (s *Store) AwaitCached(ctx context.Context, written client.Object) error {
	cached := written.DeepCopyObject().(client.Object) //nolint:forcetypeassert // a copy has its original's type
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		if err := s.Cache.Get(ctx, client.ObjectKeyFromObject(written), cached); err != nil {
			return true, client.IgnoreNotFound(err)
		}
		order, err := resourceversion.CompareResourceVersion(cached.GetResourceVersion(), written.GetResourceVersion())
		return order >= 0, err
	})
}

// Versions changes whenever one of the objects does, whatever their order. By it, what is slow to work out from them can be kept.
func Versions[O client.Object](objects []O) string {
	versions := make([]string, len(objects))
	for i, o := range objects {
		versions[i] = string(o.GetUID()) + "/" + o.GetResourceVersion()
	}
	slices.Sort(versions)
	return fmt.Sprint(versions)
}
