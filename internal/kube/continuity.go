package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// ProbeName is the object that is listed to learn the API's present resourceVersion. None has it.
const ProbeName = "tec-probe"

const (
	probeTimeout = 10 * time.Second
	// renewalSlack is how long after its time-out a watch may be renewed and still count as unbroken.
	renewalSlack = 5 * time.Second
	apiRetry     = time.Second
)

// Continuous makes a reflector safe against an etcd that is put back to an older state. Such an API
// accepts a watch from a resourceVersion in its future, and says nothing until it has passed that.
//
// So a watch is resumed only if the last one ran its full time, and a consistent read shows that
// the API has not gone back. Otherwise the reflector is told to list again, and each list is of the
// present state. The first rule is for a busy cluster, which soon passes its old version again.
func Continuous(from toolscache.ListerWatcher) *toolscache.ListWatch {
	source := toolscache.ToListerWatcherWithContext(from)
	var due time.Time // when the last watch was to end, or zero after a list
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			due, o.ResourceVersion, o.ResourceVersionMatch = time.Time{}, "", ""
			return patiently(ctx, func() (runtime.Object, error) { return source.ListWithContext(ctx, o) })
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			open := func() (watch.Interface, error) {
				due = time.Now().Add(time.Duration(ptr.Deref(o.TimeoutSeconds, 0)) * time.Second)
				return source.WatchWithContext(ctx, o)
			}
			if ptr.Deref(o.SendInitialEvents, false) { // a list, as a stream
				o.ResourceVersion = ""
				return patiently(ctx, open)
			}
			if late := time.Since(due); !due.IsZero() && (late < 0 || late > renewalSlack || !hasReached(ctx, source, o.ResourceVersion)) {
				return watch.NewProxyWatcher(expired()), nil
			}
			return open()
		},
	}
}

// expired is the API server's own way to ask for a new list, which a reflector takes for no fault.
func expired() chan watch.Event {
	events := make(chan watch.Event, 1)
	events <- watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("the API may have gone back in time").ErrStatus}
	return events
}

func hasReached(ctx context.Context, source toolscache.ListerWithContext, version string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	list, err := source.ListWithContext(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + ProbeName})
	now, ok := list.(metav1.ListInterface)
	if err != nil || !ok {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(now.GetResourceVersion(), version)
	return err == nil && order >= 0
}

// patiently asks each second until the API answers. A reflector's own pauses grow to a minute.
func patiently[T any](ctx context.Context, ask func() (T, error)) (T, error) {
	for first := true; ; first = false {
		answer, err := ask()
		_, answered := errors.AsType[*apierrors.StatusError](err)
		if err == nil || ctx.Err() != nil || (answered && !apierrors.IsTooManyRequests(err) && !apierrors.IsServiceUnavailable(err)) {
			return answer, err
		} else if first {
			log.FromContext(ctx).Error(err, "cannot reach the Kubernetes API; will try each second")
		}
		Sleep(ctx, apiRetry)
	}
}

// NewInformer is for a controller-runtime cache, whose informers it makes Continuous.
func NewInformer(from toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	return toolscache.NewSharedIndexInformer(Continuous(from), obj, resync, indexers)
}
