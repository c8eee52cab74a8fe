package kube

import (
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"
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
