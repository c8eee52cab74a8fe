package index

import (
	"crypto/rand"
	"errors"
	"reflect"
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
	// raised holds each Machine that has proven more here than its snapshot knows.
	raised map[types.UID]raise
}

// raise is a Machine's state in the snapshot, and now.
type raise struct{ from, to v1alpha1.MachineState }

// NewSnapshot makes an empty one. current says why it must not be served, if so.
func NewSnapshot(current func() error) *Snapshot {
	key := make([]byte, len(release.SessionKey{}))
	_, _ = rand.Read(key) // it never fails
	s := &Snapshot{
		Index: newIndex(), raised: map[types.UID]raise{},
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

// Change stands in for the API server when the broker records a release. It remembers what the node has proven
// until a restart, or until the cluster has changed its own record of that.
func (s *Snapshot) Change(before, after *v1alpha1.Machine) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	if err := release.Offline(before, after); err != nil {
		return err
	} else if s.Machine(before.Name) != before {
		return apierrors.NewConflict(schema.GroupResource{}, before.Name, errors.New("another snapshot has been loaded"))
	}
	r, known := s.raised[after.UID]
	if r.to = after.State(); !known {
		r.from = before.State()
	}
	s.raised[after.UID] = r
	return s.machines.Update(after)
}

func (s *Snapshot) withHistory(m *v1alpha1.Machine) *v1alpha1.Machine {
	r, known := s.raised[m.UID]
	state := m.State()
	if !known || !state.EventLogSince.Equal(r.from.EventLogSince) || !reflect.DeepEqual(state.Proven, r.from.Proven) {
		delete(s.raised, m.UID)
		return m
	}
	m, state.EventLogSince, state.Proven, state.New = m.DeepCopy(), r.to.EventLogSince, r.to.Proven, false
	m.SetState(state)
	return m
}
