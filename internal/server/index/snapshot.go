package index

import (
	"crypto/rand"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// Snapshot is an index of objects that it is given, with no Kubernetes behind it.
type Snapshot struct {
	*Index
	session *corev1.Secret

	loading sync.Mutex
	// logged holds each Machine that first sent an event log here, and when.
	logged map[types.UID]*metav1.Time
}

// NewSnapshot makes an empty one. current says why it must not be served, if so.
func NewSnapshot(current func() error) *Snapshot {
	key := make([]byte, len(release.SessionKey{}))
	_, _ = rand.Read(key) // it never fails
	s := &Snapshot{
		Index: newIndex(), logged: map[types.UID]*metav1.Time{},
		session: &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: component.SessionSecret}, Data: map[string][]byte{component.RandomKeyField: key}},
	}
	s.current, s.isSnapshot = current, true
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
func (s *Snapshot) Load(o fleet.Objects) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	machines := make([]*v1alpha1.Machine, len(o.Machines))
	for i, m := range o.Machines {
		machines[i] = s.withHistory(m)
	}
	return errors.Join(
		s.clusters.Replace(items(o.Cluster), ""),
		s.images.Replace(items(o.Images...), ""),
		s.machines.Replace(items(machines...), ""),
		s.aks.Replace(items(o.AttestationKeys...), ""),
		s.secrets.Replace(items(append(slices.Clip(o.Secrets), s.session)...), ""))
}

// Change stands in for the API server when the broker records a release. It remembers a first event log until
// a restart, or until a snapshot has it.
func (s *Snapshot) Change(before, after *v1alpha1.Machine) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	if err := release.Offline(before, after); err != nil {
		return err
	} else if s.Machine(before.Name) != before {
		return apierrors.NewConflict(schema.GroupResource{}, before.Name, errors.New("another snapshot has been loaded"))
	}
	s.logged[after.UID] = after.State().EventLogSince
	return s.machines.Update(after)
}

func (s *Snapshot) withHistory(m *v1alpha1.Machine) *v1alpha1.Machine {
	if state := m.State(); state.EventLogSince != nil {
		delete(s.logged, m.UID)
	} else if state.EventLogSince = s.logged[m.UID]; state.EventLogSince != nil {
		m = m.DeepCopy()
		m.SetState(state)
	}
	return m
}
