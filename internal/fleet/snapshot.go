package fleet

import (
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Snapshot is an index of objects that it is given, with no Kubernetes behind it.
type Snapshot struct {
	*Index
	session *corev1.Secret

	loading sync.Mutex
	loaded  map[types.UID]*v1alpha1.Machine
	// logged holds each Machine that first sent an event log here, and when.
	logged map[types.UID]time.Time
}

// NewSnapshot makes an empty one. current says why it must not be served, if so.
func NewSnapshot(current func() error) *Snapshot {
	key := make([]byte, len(SessionKey{}))
	_, _ = rand.Read(key) // it never fails
	s := &Snapshot{
		Index: newIndex(), logged: map[types.UID]time.Time{},
		session: &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: SessionSecret}, Data: map[string][]byte{SessionKeyField: key}},
	}
	s.current = current
	return s
}

func items[O client.Object](objects ...O) []any {
	out := make([]any, len(objects))
	for i, obj := range objects {
		out[i] = obj
	}
	return out
}

// Load replaces its content. o must have a cluster object.
func (s *Snapshot) Load(o Objects) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	machines := make([]*v1alpha1.Machine, len(o.Machines))
	s.loaded = make(map[types.UID]*v1alpha1.Machine, len(machines))
	for i, m := range o.Machines {
		machines[i], s.loaded[m.UID] = s.withHistory(m), m
	}
	return errors.Join(
		s.clusters.Replace(items(o.Cluster), ""),
		s.images.Replace(items(o.Images...), ""),
		s.machines.Replace(items(machines...), ""),
		s.aks.Replace(items(o.AttestationKeys...), ""),
		s.secrets.Replace(items(append(slices.Clip(o.Secrets), s.session)...), ""))
}

// HoldToLog makes a Machine need an event log for as long as this process runs, or until
// the cluster has its own record of that.
func (s *Snapshot) HoldToLog(uid types.UID, since time.Time) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	m := s.loaded[uid]
	if m == nil {
		return errors.New("the Machine has gone")
	}
	s.logged[uid] = since
	return s.machines.Update(s.withHistory(m))
}

func (s *Snapshot) withHistory(m *v1alpha1.Machine) *v1alpha1.Machine {
	if _, recorded := m.Annotations[v1alpha1.EventLogSinceAnnotation]; recorded {
		delete(s.logged, m.UID)
	} else if since, ok := s.logged[m.UID]; ok {
		m = m.DeepCopy()
		m.Annotations = kube.With(m.Annotations, v1alpha1.EventLogSinceAnnotation, since.UTC().Format(time.RFC3339))
	}
	return m
}
