// Package index holds in memory all that the broker answers from: Machines, attestation keys, disk
// keys and approvals. It looks them up, and leaves the deciding to package release.
package index

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

type registration struct {
	machineID string
	key       v1alpha1.Fingerprint
}

type secret struct {
	disk       kbs.DiskKey
	sessionKey *release.SessionKey
}

// Index is safe for concurrent use. An object that is being deleted is not in it, so a revocation
// does not wait for a finalizer. The Machines that it gives out must not be changed.
type Index struct {
	*tables

	clusters *table[*kube.Cluster, kube.Cluster]
	images   *table[*v1alpha1.ApprovedImage, bootpolicy.Image]
	machines *table[*v1alpha1.Machine, *v1alpha1.Machine]
	aks      *table[*v1alpha1.AttestationKey, registration]
	secrets  *table[*corev1.Secret, secret]

	byID machinesBy[string]
	// byKey has each Machine under the key in its binding, and under its vTPM's.
	byKey      machinesBy[v1alpha1.Fingerprint]
	registered map[registration]int
	// pending counts the Machines that have never had their key, and plain those not known to use TLS.
	pending, plain int
	events         fleet.SharedEvents

	// active is the cluster object that counts, or nil.
	active   *kube.Cluster
	banned   binding.List
	vouchers membership.Vouchers
	// policy and stamped are built on first use after each change.
	policy  func() *bootpolicy.Policy
	stamped func() bootpolicy.Stamped
	// approvals and rules are what they are built from.
	approvals map[string]bootpolicy.Image
	rules     v1alpha1.BootPolicy

	// current reports why the index cannot be trusted now, if so.
	current    func() error
	isSnapshot bool
}

func newIndex() *Index {
	ix := &Index{tables: &tables{changed: make(chan struct{})}, byID: machinesBy[string]{}, byKey: machinesBy[v1alpha1.Fingerprint]{}, registered: map[registration]int{}}
	ix.clusters = newTable(ix.tables, clusterRow)
	ix.images = newTable(ix.tables, bootpolicy.ImageOf)
	ix.machines = newTable(ix.tables, ix.machineRow)
	ix.aks = newTable(ix.tables, registrationRow)
	ix.secrets = newTable(ix.tables, secretRow)
	ix.images.after, ix.clusters.after = ix.resetPolicy, ix.resetPolicy
	ix.machines.link = ix.linkMachine
	ix.aks.link = func(r registration, delta int) {
		if ix.registered[r] += delta; ix.registered[r] == 0 {
			delete(ix.registered, r)
		}
	}
	ix.resetPolicy()
	return ix
}

func clusterRow(c *kube.Cluster) (kube.Cluster, bool) { return *c, true }

// machineRow leaves out what is large and decides nothing.
func (ix *Index) machineRow(whole *v1alpha1.Machine) (*v1alpha1.Machine, bool) {
	m := *whole
	m.ManagedFields, m.OwnerReferences, m.Finalizers, m.Status.PastBindings, m.Status.Conditions = nil, nil, nil, nil, nil
	if c := kube.FindCondition(whole.Status.Conditions, v1alpha1.Attested); c != nil {
		m.Status.Conditions = []metav1.Condition{*c}
	}
	if b := m.Status.Binding; b != nil {
		m.Status.Binding = &v1alpha1.Binding{Fingerprint: b.Fingerprint, EK: b.EK, Instance: b.Instance, Time: b.Time}
	}
	m.Status.LastBoot = ix.events.Share(m.Status.LastBoot)
	return &m, m.DeletionTimestamp == nil
}

func (ix *Index) linkMachine(m *v1alpha1.Machine, delta int) {
	ix.byID.link(m.Spec.ID, m, delta)
	ix.byKey.link(v1alpha1.Fingerprint(m.State().VTPM), m, delta)
	if m.Status.Binding != nil {
		ix.byKey.link(m.Status.Binding.Fingerprint, m, delta)
	}
	if m.Pending() {
		ix.pending += delta
	}
	if m.State().Scheme != v1alpha1.HTTPS {
		ix.plain += delta
	}
}

func registrationRow(a *v1alpha1.AttestationKey) (registration, bool) {
	key, err := evidence.AKOf(a)
	return registration{a.Spec.MachineID(), key.Fingerprint()}, err == nil && a.Grants()
}

func secretRow(s *corev1.Secret) (secret, bool) {
	if raw := s.Data[component.RandomKeyField]; s.Name == component.SessionSecret && len(raw) == len(release.SessionKey{}) {
		return secret{sessionKey: (*release.SessionKey)(raw)}, true
	}
	return secret{disk: keys.In(s)}, s.DeletionTimestamp == nil
}

// Gather completes a request with the facts of one moment: the Machines that have its id or name
// the attestation key, and the cluster's rules.
func (ix *Index) Gather(in release.Input, ak v1alpha1.Fingerprint) release.Input {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	for _, m := range slices.Concat(ix.byKey[ak], ix.byID[in.ID]) {
		if !slices.ContainsFunc(in.Machines, func(have release.Machine) bool { return have.Machine == m }) {
			registered := m.Status.Binding != nil && ix.registered[registration{m.Spec.ID, m.Status.Binding.Fingerprint}] > 0
			in.Machines = append(in.Machines, release.Machine{Machine: m, Registered: registered, Stored: ix.secrets.rows[in.Generation.Secret(m.Spec.ID)].disk})
		}
	}
	if in.Banned, in.Approvals, in.Snapshot = ix.banned, ix.stamped(), ix.isSnapshot; ix.active != nil {
		in.Mode, in.OfNew = ix.active.Spec.EnrollmentMode(), ix.active.Spec.OfNewMachines()
	}
	return in
}

// Succession is the staged key's word that it replaces the Machine's current one. It is nil unless a Secret holds the staged key on record.
func (ix *Index) Succession(m *v1alpha1.Machine) []byte {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	if next := m.Status.NextKey; next != nil {
		if key := ix.secrets.rows[next.Generation.Secret(m.Spec.ID)].disk; key.Checksum() == next.Checksum {
			return key.Succession(m.Status.Key.Checksum)
		}
	}
	return nil
}

// Spec is the active cluster object's, or empty.
func (ix *Index) Spec() v1alpha1.TrustedExecutionClusterSpec {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return cmp.Or(ix.active, &kube.Cluster{}).Spec
}

// Vouchers are the active cluster object's.
func (ix *Index) Vouchers() membership.Vouchers {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return ix.vouchers
}

// Owner names the active cluster object.
func (ix *Index) Owner() (name string, uid types.UID) {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	active := cmp.Or(ix.active, &kube.Cluster{})
	return active.Name, active.UID
}

// machinesBy groups Machines.
type machinesBy[K ~string] map[K][]*v1alpha1.Machine

func (by machinesBy[K]) link(key K, m *v1alpha1.Machine, delta int) {
	if key == "" {
		return
	}
	group := slices.DeleteFunc(by[key], func(other *v1alpha1.Machine) bool { return other == m })
	if delta > 0 {
		group = append(group, m)
	}
	if by[key] = group; len(group) == 0 {
		delete(by, key)
	}
}

// SessionKey returns the key that seals sessions, or the reason why the broker
// must not answer yet, or any longer.
func (ix *Index) SessionKey() (*release.SessionKey, error) {
	if err := ix.current(); err != nil {
		return nil, err
	}
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	if ix.active == nil {
		return nil, errors.New("there is no TrustedExecutionCluster")
	}
	key := ix.secrets.rows[component.SessionSecret].sessionKey
	if key == nil {
		return nil, errors.New("the operator has not yet made the Secret " + component.SessionSecret)
	}
	return key, nil
}

// Policy returns the current approvals.
func (ix *Index) Policy() *bootpolicy.Policy {
	ix.mu.RLock()
	build := ix.policy
	ix.mu.RUnlock()
	return build()
}

// Machine returns the Machine of that name, or nil.
func (ix *Index) Machine(name string) *v1alpha1.Machine {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return ix.machines.rows[name]
}

// Enrolling reports whether any Machine has yet to get its key.
func (ix *Index) Enrolling() bool {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return ix.pending > 0
}

// ServesHTTP reports whether any node may reach this broker without TLS.
func (ix *Index) ServesHTTP() bool {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	if ix.active == nil {
		return false
	}
	plainFallback := func(b v1alpha1.FallbackBroker) bool { return strings.HasPrefix(b.URL, "http:") }
	return ix.plain > 0 || component.Scheme(ix.active.Spec) == v1alpha1.HTTP || (ix.isSnapshot && slices.ContainsFunc(ix.active.Spec.FallbackBrokers, plainFallback))
}

// Await returns once done is true, or ctx ends. It asks again after each change.
func (ix *Index) Await(ctx context.Context, done func() bool) {
	for {
		ix.mu.RLock()
		changed := ix.changed
		ix.mu.RUnlock()
		if done() {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (ix *Index) resetPolicy() {
	var approvals map[string]bootpolicy.Image
	var rules v1alpha1.BootPolicy
	// With no cluster object there are no rules to judge by, so nothing is approved.
	if ix.active = fleet.Active(ix.clusters.all()); ix.active != nil {
		approvals, rules = maps.Clone(ix.images.rows), ix.active.Spec.BootPolicy
		ix.banned, ix.vouchers = binding.ListOf(ix.active.Enrollment().BannedEKs), membership.VouchersOf(ix.active.Spec.Enrollment)
	}
	if ix.policy == nil || !reflect.DeepEqual(approvals, ix.approvals) || !reflect.DeepEqual(rules, ix.rules) {
		ix.approvals, ix.rules = approvals, rules
		images := slices.Collect(maps.Values(approvals))
		ix.policy = sync.OnceValue(func() *bootpolicy.Policy { return bootpolicy.New(images, rules) })
		ix.stamped = sync.OnceValue(func() bootpolicy.Stamped { return bootpolicy.Stamp(images, rules) })
	}
}

// AwaitChange returns once the Machine has changed or gone, or ctx ends.
func (ix *Index) AwaitChange(ctx context.Context, m *v1alpha1.Machine) {
	ix.Await(ctx, func() bool { return ix.Machine(m.Name) != m })
}
