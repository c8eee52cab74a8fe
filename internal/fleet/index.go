// Package fleet is a read-only index of Machines, attestation keys, disk keys and
// approvals. The broker answers from it alone.
package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// The Secret whose key seals sessions, shared by the broker's replicas.
const (
	SessionSecret   = "tec-session-key" //nolint:gosec // a name
	SessionKeyField = "key"
)

// SessionKey seals sessions.
type SessionKey [32]byte

// Machine is what the broker needs of a Machine. It never changes once indexed.
type Machine struct {
	Name, ID        string
	UID             types.UID
	ResourceVersion string
	Generation      int64
	Pending         bool
	History         bootpolicy.History
	// Bound is the one key that may ask for the disk key, or "".
	Bound v1alpha1.Fingerprint
	// EK is that key's endorsement key, if that was proven.
	EK   v1alpha1.Fingerprint
	Keys Keys
	// Reported holds the status fields that the broker writes, but for the last boot.
	Reported v1alpha1.MachineStatus
	LastBoot BootPrint
	VTPM     VTPM
}

type registration struct {
	machineID string
	key       v1alpha1.Fingerprint
}

type secret struct {
	disk       kbs.DiskKey
	checksum   string
	sessionKey *SessionKey
}

// Index is safe for concurrent use. An object that is being deleted is not in it,
// so a revocation does not wait for a finalizer.
type Index struct {
	mu      sync.RWMutex
	changed chan struct{}

	clusters *table[*kube.Cluster, kube.Cluster]
	images   *table[*v1alpha1.ApprovedImage, bootpolicy.Image]
	machines *table[*v1alpha1.Machine, *Machine]
	aks      *table[*v1alpha1.AttestationKey, registration]
	secrets  *table[*corev1.Secret, secret]

	byKey      machinesBy[v1alpha1.Fingerprint]
	registered map[registration]int
	pending    int
	vtpms      vtpmIndex
	// active is the cluster object that counts, or nil.
	active *kube.Cluster
	banned sets.Set[v1alpha1.Fingerprint]
	// policy and stamped are built on first use after each change.
	policy  func() *bootpolicy.Policy
	stamped func() bootpolicy.Stamped
	// approvals and rules are what they are built from.
	approvals map[string]bootpolicy.Image
	rules     v1alpha1.BootPolicy

	// current reports why the index cannot be trusted now, if so.
	current func() error
}

func newIndex() *Index {
	ix := &Index{
		changed:    make(chan struct{}),
		byKey:      machinesBy[v1alpha1.Fingerprint]{},
		registered: map[registration]int{},
		vtpms:      newVTPMIndex(),
	}
	ix.clusters = newTable(ix, func(c *kube.Cluster) (kube.Cluster, bool) { return *c, true })
	ix.images = newTable(ix, bootpolicy.ImageOf)
	ix.machines = newTable(ix, machineRow)
	ix.aks = newTable(ix, registrationRow)
	ix.secrets = newTable(ix, secretRow)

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

func machineRow(m *v1alpha1.Machine) (*Machine, bool) {
	row := &Machine{
		Name: m.Name, ID: m.Spec.ID, UID: m.UID, ResourceVersion: m.ResourceVersion, Generation: m.Generation,
		Pending: m.Pending(), History: bootpolicy.HistoryOf(m), LastBoot: PrintOf(m.Status.LastBoot),
		Reported: v1alpha1.MachineStatus{
			Image: m.Status.Image, LoaderImage: m.Status.LoaderImage, LastAttestationTime: m.Status.LastAttestationTime,
		},
	}
	if c := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested); c != nil {
		row.Reported.Conditions = []metav1.Condition{*c}
	}
	// An administrator's choice of another key shuts the old one out at once.
	if b := m.Status.Binding; b != nil && kube.Admit(m, b.Fingerprint, true) == kube.Admitted {
		row.Bound, row.EK = b.Fingerprint, b.EK
	}
	// Nothing vouches for the key that the pin registered, so a vTPM shuts it out.
	if row.VTPM = VTPMOf(m); row.VTPM.Held {
		row.Bound = ""
	}
	row.Keys = Keys{m.Status.Key, m.Status.NextKey}
	return row, m.DeletionTimestamp == nil
}

func registrationRow(a *v1alpha1.AttestationKey) (registration, bool) {
	key, err := evidence.ParseAKPEM(a.Spec.PublicKey)
	return registration{kube.MachineID(a.Spec.UUID), key.Fingerprint()}, err == nil && a.DeletionTimestamp == nil
}

func secretRow(s *corev1.Secret) (secret, bool) {
	if raw := s.Data[SessionKeyField]; s.Name == SessionSecret && len(raw) == len(SessionKey{}) {
		return secret{sessionKey: (*SessionKey)(raw)}, true
	}
	key, err := kbs.ParseDiskKey(s.Data[kbs.DiskKeyField])
	if err != nil {
		return secret{}, false
	}
	return secret{disk: key, checksum: key.Checksum()}, true
}

func (ix *Index) resetPolicy() {
	var approvals map[string]bootpolicy.Image
	var rules v1alpha1.BootPolicy
	// With no cluster object there are no rules to judge by, so nothing is approved.
	if ix.active = kube.Active(slices.Collect(maps.Values(ix.clusters.rows))); ix.active != nil {
		approvals, rules = maps.Clone(ix.images.rows), ix.active.Spec.BootPolicy
		ix.banned = ek.Fingerprints(ix.active.Spec.Enrollment.BannedEKs)
	}
	if ix.policy == nil || !reflect.DeepEqual(approvals, ix.approvals) || !reflect.DeepEqual(rules, ix.rules) {
		ix.approvals, ix.rules = approvals, rules
		images := slices.Collect(maps.Values(approvals))
		ix.policy = sync.OnceValue(func() *bootpolicy.Policy { return bootpolicy.New(images, rules) })
		ix.stamped = sync.OnceValue(func() bootpolicy.Stamped { return bootpolicy.Stamp(images, rules) })
	}
}

// BootPrint tells one boot from another.
type BootPrint [sha256.Size]byte

// PrintOf gives a boot's, or zero for none.
func PrintOf(booted *v1alpha1.BootRecord) BootPrint {
	if booted == nil {
		return BootPrint{}
	}
	values := strconv.AppendBool(make([]byte, 0, 640), booted.EventLog)
	for _, r := range booted.PCRs {
		values = append(append(values, byte(r.PCR)), r.Value...) //nolint:gosec // 0 to 23
	}
	if booted.ConfidentialVM != nil {
		launch, _ := json.Marshal(booted.ConfidentialVM) // a plain struct
		values = append(values, launch...)
	}
	return sha256.Sum256(values)
}

func (ix *Index) linkMachine(m *Machine, delta int) {
	ix.vtpms.link(m, delta)
	if m.Pending {
		ix.pending += delta
	}
	if m.Bound != "" {
		ix.byKey.link(m.Bound, m, delta)
	}
}

// machinesBy groups Machines. Each change makes a new slice: readers hold the old
// one without the lock.
type machinesBy[K comparable] map[K][]*Machine

func (by machinesBy[K]) link(key K, m *Machine, delta int) {
	group := slices.DeleteFunc(slices.Clone(by[key]), func(other *Machine) bool { return other == m })
	if delta > 0 {
		group = append(group, m)
	}
	if by[key] = group; len(group) == 0 {
		delete(by, key)
	}
}

// SessionKey returns the key that seals sessions, or the reason why the broker
// must not answer yet, or any longer.
func (ix *Index) SessionKey() (*SessionKey, error) {
	if err := ix.current(); err != nil {
		return nil, err
	}
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	if ix.active == nil {
		return nil, errors.New("there is no TrustedExecutionCluster")
	}
	key := ix.secrets.rows[SessionSecret].sessionKey
	if key == nil {
		return nil, errors.New("the operator has not yet made the Secret " + SessionSecret)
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

// Stamped returns the same approvals, for a session that has attested.
func (ix *Index) Stamped() bootpolicy.Stamped {
	ix.mu.RLock()
	build := ix.stamped
	ix.mu.RUnlock()
	return build()
}

// MachinesOf returns the Machines that are bound to a key: those that also have
// an AttestationKey for it, and those whose AttestationKey is gone or whose TPM is banned. A TPM that
// was enrolled again has several.
func (ix *Index) MachinesOf(key v1alpha1.Fingerprint) (approved, revoked []*Machine) {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	for _, m := range ix.byKey[key] {
		if ix.registered[registration{m.ID, key}] > 0 && !ix.banned.Has(m.EK) {
			approved = append(approved, m)
		} else {
			revoked = append(revoked, m)
		}
	}
	return approved, revoked
}

// Banned reports whether the Machine's TPM is.
func (ix *Index) Banned(m *Machine) bool {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return ix.banned.Has(m.EK)
}

// Machine returns the Machine of that name, or nil.
func (ix *Index) Machine(name string) *Machine {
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
