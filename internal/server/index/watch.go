package index

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// How long an index may go without hearing from the API server.
const (
	DefaultMaxStale = 10 * time.Minute
	MinMaxStale     = 5 * time.Second
)

// PageSize is how many whole objects of a kind an index holds while it lists them.
const PageSize = 250

// settleTime is how long a new watch must last before it counts as contact. By
// then it has delivered what was missed, or been refused as too old.
const settleTime = 500 * time.Millisecond

// Watch returns an index that follows the cluster until ctx ends. It stops
// vouching for itself when any kind has gone maxStale without contact.
func Watch(ctx context.Context, c *kube.Client, maxStale time.Duration) *Index {
	ix := newIndex()
	ours := fmt.Sprintf("%s in (%s,%s)", v1alpha1.RoleLabel, v1alpha1.RoleDiskKey, v1alpha1.RoleSessionKey)
	all := follow(ctx, c, min(maxStale/4, time.Minute), ours, ix.clusters, ix.images, ix.machines, ix.aks, ix.secrets)
	ix.current = func() error {
		if contact := all.contact(); contact.IsZero() {
			return errors.New("its caches have not synced yet")
		} else if age := time.Since(contact); age > maxStale {
			return fmt.Errorf("it has not heard from the Kubernetes API for %s, so it cannot know of revocations", age.Round(time.Second))
		}
		return nil
	}
	return ix
}

// store is a table of any kind.
type store interface {
	cache.ReflectorStore
	reducePage(client.ObjectList) (runtime.Object, error)
}

type feeds []*feed

// follow fills a store for each kind until ctx ends. secretLabels selects the Secrets.
func follow(ctx context.Context, c *kube.Client, renew time.Duration, secretLabels string, clusters, images, machines, aks, secrets store) feeds {
	all := feeds{
		{store: clusters, item: &kube.Cluster{}, list: &v1alpha1.TrustedExecutionClusterList{}},
		{store: images, item: &v1alpha1.ApprovedImage{}, list: &v1alpha1.ApprovedImageList{}},
		{store: machines, item: &v1alpha1.Machine{}, list: &v1alpha1.MachineList{}},
		{store: aks, item: &v1alpha1.AttestationKey{}, list: &v1alpha1.AttestationKeyList{}},
		{store: secrets, item: &corev1.Secret{}, list: &corev1.SecretList{}, labels: secretLabels},
	}
	for _, f := range all {
		f.client, f.renew = c, renew
		f.ListWatch = kube.Continuous(&cache.ListWatch{ListWithContextFunc: f.listPage, WatchFuncWithContext: f.openWatch})
		reflector := cache.NewReflectorWithOptions(f, f.item, f, cache.ReflectorOptions{})
		reflector.WatchListPageSize = PageSize
		go reflector.RunWithContext(ctx)
	}
	return all
}

// contact is the time up to which every kind is known to be current, or zero until all have synced.
func (all feeds) contact() (oldest time.Time) {
	for i, f := range all {
		if at := *cmp.Or(f.contact.Load(), &time.Time{}); i == 0 || at.Before(oldest) {
			oldest = at
		}
	}
	return oldest
}

// feed lists and watches one kind, and notes when it last knew itself current. A
// quiet watch looks the same as a dead one, so each is renewed often, after a read that reaches etcd.
type feed struct {
	store
	*cache.ListWatch
	client *kube.Client
	item   client.Object
	list   client.ObjectList
	labels string
	renew  time.Duration

	contact atomic.Pointer[time.Time]
	// refused is true if the API turned our credentials down at the last request.
	refused atomic.Bool
}

func (f *feed) options(raw metav1.ListOptions) (client.ObjectList, *client.ListOptions) {
	raw.LabelSelector = f.labels
	list := f.list.DeepCopyObject().(client.ObjectList) //nolint:forcetypeassert // a copy has its original's type
	return list, &client.ListOptions{Namespace: f.client.Namespace, Limit: raw.Limit, Continue: raw.Continue, Raw: &raw}
}

func (f *feed) listPage(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
	list, options := f.options(raw)
	if err := f.noted(f.client.List(ctx, list, options)); err != nil {
		return nil, err
	}
	return f.reducePage(list)
}

func (f *feed) openWatch(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
	list, options := f.options(raw)
	opened := time.Now()
	w, err := f.client.Watch(ctx, list, options)
	if f.noted(err) != nil {
		return nil, err
	}
	return settlingWatch{w, time.AfterFunc(settleTime, func() { f.contact.Store(&opened) })}, nil
}

func (f *feed) noted(err error) error {
	f.refused.Store(apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err))
	return err
}

func (f *feed) WatchWithContext(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
	// The reflector takes an empty watch that ends within a second for a failure.
	raw.TimeoutSeconds = new(max(int64(f.renew.Seconds()), 2))
	return f.ListWatch.WatchWithContext(ctx, raw)
}

// IsWatchListSemanticsUnSupported keeps the reflector from listing by a watch,
// which our short time-out could cut off.
func (f *feed) IsWatchListSemanticsUnSupported() bool { return true }

func (f *feed) Replace(items []any, version string) error {
	if err := f.store.Replace(items, version); err != nil {
		return err
	}
	f.contact.Store(new(time.Now()))
	return nil
}

type settlingWatch struct {
	watch.Interface
	settled *time.Timer
}

func (w settlingWatch) Stop() {
	w.settled.Stop()
	w.Interface.Stop()
}
