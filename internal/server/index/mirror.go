package index

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Mirror holds a namespace's objects whole, as its watches deliver them.
type Mirror struct {
	clusters, images, machines, aks, secrets *feed
	changes                                  atomic.Uint64
}

// StartMirror follows the namespace until ctx ends. It makes contact every renew.
func StartMirror(ctx context.Context, c *kube.Client, renew time.Duration) *Mirror {
	m := &Mirror{}
	follow := func(item client.Object, list client.ObjectList) *feed {
		store := &countingStore{cache.NewStore(cache.MetaNamespaceKeyFunc), &m.changes}
		f := &feed{ReflectorStore: store, client: c, item: item, list: list, renew: renew}
		go cache.NewReflectorWithOptions(f, f.item, f, cache.ReflectorOptions{}).RunWithContext(ctx)
		return f
	}
	m.clusters = follow(&kube.Cluster{}, &v1alpha1.TrustedExecutionClusterList{})
	m.images = follow(&v1alpha1.ApprovedImage{}, &v1alpha1.ApprovedImageList{})
	m.machines = follow(&v1alpha1.Machine{}, &v1alpha1.MachineList{})
	m.aks = follow(&v1alpha1.AttestationKey{}, &v1alpha1.AttestationKeyList{})
	m.secrets = follow(&corev1.Secret{}, &corev1.SecretList{})
	return m
}

// State gives a number that grows with each change, and the time up to which every kind is
// known to be current. That is zero until all have synced.
func (m *Mirror) State() (changes uint64, contact time.Time) {
	for _, f := range []*feed{m.clusters, m.images, m.machines, m.aks, m.secrets} {
		at := f.contact.Load()
		if at == nil {
			return 0, time.Time{}
		} else if contact.IsZero() || at.Before(contact) {
			contact = *at
		}
	}
	return m.changes.Load(), contact
}

// Objects returns what it holds now. They are shared, and must not be changed.
func (m *Mirror) Objects() fleet.Objects {
	var clusters []kube.Cluster
	for _, c := range held[*kube.Cluster](m.clusters) {
		clusters = append(clusters, *c)
	}
	return fleet.Objects{
		Cluster: fleet.Active(clusters), Images: held[*v1alpha1.ApprovedImage](m.images), Machines: held[*v1alpha1.Machine](m.machines),
		AttestationKeys: held[*v1alpha1.AttestationKey](m.aks), Secrets: held[*corev1.Secret](m.secrets),
	}
}

func held[O client.Object](f *feed) (objects []O) {
	for _, item := range f.ReflectorStore.(*countingStore).List() { //nolint:forcetypeassert // as StartMirror made it
		if obj, ok := item.(O); ok {
			objects = append(objects, obj)
		}
	}
	return objects
}

// countingStore counts each change once it is made, and keeps no managedFields.
type countingStore struct {
	cache.Store
	changes *atomic.Uint64
}

func lean(item any) any {
	if obj, ok := item.(client.Object); ok {
		obj.SetManagedFields(nil)
	}
	return item
}

func (s *countingStore) count(err error) error {
	s.changes.Add(1)
	return err
}

func (s *countingStore) Add(item any) error    { return s.count(s.Store.Add(lean(item))) }
func (s *countingStore) Update(item any) error { return s.count(s.Store.Update(lean(item))) }
func (s *countingStore) Delete(item any) error { return s.count(s.Store.Delete(item)) }

func (s *countingStore) Replace(items []any, version string) error {
	for _, item := range items {
		lean(item)
	}
	return s.count(s.Store.Replace(items, version))
}
