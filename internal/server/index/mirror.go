package index

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Mirror holds a namespace's objects whole, as its watches deliver them.
type Mirror struct {
	*tables
	clusters *table[*kube.Cluster, kube.Cluster]
	images   *table[*v1alpha1.ApprovedImage, *v1alpha1.ApprovedImage]
	machines *table[*v1alpha1.Machine, *v1alpha1.Machine]
	aks      *table[*v1alpha1.AttestationKey, *v1alpha1.AttestationKey]
	secrets  *table[*corev1.Secret, *corev1.Secret]
	feeds    feeds
}

func whole[O client.Object](obj O) (O, bool) {
	obj.SetManagedFields(nil)
	return obj, true
}

// StartMirror follows the namespace until ctx ends. It makes contact every renew.
func StartMirror(ctx context.Context, c *kube.Client, renew time.Duration) *Mirror {
	set := &tables{changed: make(chan struct{})}
	m := &Mirror{
		tables: set, clusters: newTable(set, clusterRow), images: newTable(set, whole[*v1alpha1.ApprovedImage]),
		machines: newTable(set, whole[*v1alpha1.Machine]), aks: newTable(set, whole[*v1alpha1.AttestationKey]), secrets: newTable(set, whole[*corev1.Secret]),
	}
	m.feeds = follow(ctx, c, renew, "", m.clusters, m.images, m.machines, m.aks, m.secrets)
	return m
}

// State gives a number that grows with each change, and the time up to which every kind is
// known to be current. That is zero until all have synced.
func (m *Mirror) State() (changes uint64, contact time.Time) {
	contact = m.feeds.contact()
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.changes, contact
}

// Objects returns what it holds now. They are shared, and must not be changed.
func (m *Mirror) Objects() fleet.Objects {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return fleet.Objects{
		Cluster: fleet.Active(m.clusters.all()), Images: m.images.all(), Machines: m.machines.all(), AttestationKeys: m.aks.all(), Secrets: m.secrets.all(),
	}
}

// Refused reports whether the API turns our credentials down.
func (m *Mirror) Refused() bool {
	return slices.ContainsFunc(m.feeds, func(f *feed) bool { return f.refused.Load() })
}
