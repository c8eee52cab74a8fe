package fleet

import (
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// VTPMWindow is how long after enrolment a Machine takes a vTPM by itself.
const VTPMWindow = 15 * time.Minute

// VTPM is a Machine's tie to the vTPM of a confidential VM.
type VTPM struct {
	// Held is true once it has one. From then on Key alone may ask for the disk key,
	// and only with a hardware report.
	Held bool
	Key  v1alpha1.Fingerprint

	// registered is the key that the pin registered, if the Machine is bound to one.
	registered v1alpha1.Fingerprint
	// enrolledUntil ends the window of a new Machine, and openUntil an administrator's.
	enrolledUntil, openUntil time.Time
}

// VTPMOf reads it from the Machine. A time that does not parse counts as long ago.
func VTPMOf(m *v1alpha1.Machine) VTPM {
	key, held := m.Annotations[v1alpha1.VTPMAnnotation]
	v := VTPM{Held: held, Key: v1alpha1.Fingerprint(strings.ToLower(strings.TrimSpace(key)))}
	v.openUntil, _ = time.Parse(time.RFC3339, strings.TrimSpace(m.Annotations[v1alpha1.VTPMWindowAnnotation]))
	spokenFor := m.Spec.AttestationKeyFingerprint != ""
	if b := m.Status.Binding; b != nil {
		v.registered, spokenFor = b.Fingerprint, spokenFor || b.EK != ""
	}
	// The pending mark comes back with a restored copy, but its key is then not its own.
	if m.Pending() && m.KeyIsItsOwn() && !spokenFor {
		v.enrolledUntil = m.CreationTimestamp.Add(VTPMWindow)
	}
	return v
}

// Open reports whether the first vTPM to prove an approved boot may be bound.
func (v VTPM) Open(mode v1alpha1.EnrollmentMode, now time.Time) bool {
	// In Endorsed, a key that is bound was proven or chosen, so its Machine is taken.
	byItself := mode == "" || mode == v1alpha1.EnrollFirstUse || (mode == v1alpha1.EnrollEndorsed && v.registered == "")
	return !v.Held && (now.Before(v.openUntil) || (byItself && now.Before(v.enrolledUntil)))
}

// AwaitsVTPM reports whether a Machine may be about to take a vTPM, which it could not
// without its pending mark. c may be nil.
func AwaitsVTPM(c *v1alpha1.TrustedExecutionCluster, m *v1alpha1.Machine, now time.Time) bool {
	if c == nil {
		return false
	}
	vms := c.Spec.BootPolicy.ConfidentialVMs
	return len(vms.SNP.LaunchMeasurements)+len(vms.TDX.LaunchMeasurements) > 0 && VTPMOf(m).Open(c.Spec.Enrollment.Mode, now)
}

// vtpmIndex is kept apart from the index of registered keys, so that neither kind of
// key is ever taken for the other.
type vtpmIndex struct {
	byID              machinesBy[string]
	byKey, superseded machinesBy[v1alpha1.Fingerprint]
}

func newVTPMIndex() vtpmIndex {
	return vtpmIndex{machinesBy[string]{}, machinesBy[v1alpha1.Fingerprint]{}, machinesBy[v1alpha1.Fingerprint]{}}
}

func (x vtpmIndex) link(m *Machine, delta int) {
	x.byID.link(m.ID, m, delta)
	if m.VTPM.Held {
		x.byKey.link(m.VTPM.Key, m, delta)
	}
	if m.VTPM.Held && m.VTPM.registered != "" {
		x.superseded.link(m.VTPM.registered, m, delta)
	}
}

// MachinesOfVTPM returns the Machines that are bound to a vTPM's key.
func (ix *Index) MachinesOfVTPM(key v1alpha1.Fingerprint) []*Machine {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return ix.vtpms.byKey[key]
}

// Superseded reports whether a key was registered for a Machine that now has a vTPM.
func (ix *Index) Superseded(key v1alpha1.Fingerprint) bool {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return len(ix.vtpms.superseded[key]) > 0
}

// MachineForVTPM returns the Machine with that id that is bound to the key or is open
// to it, or nil. Of several with one id, only the one that has the disk key counts.
func (ix *Index) MachineForVTPM(id string, key v1alpha1.Fingerprint, now time.Time) *Machine {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	var found *Machine
	for _, m := range ix.vtpms.byID[id] {
		its := m.VTPM.Key == key || (ix.active != nil && m.VTPM.Open(ix.active.Spec.Enrollment.Mode, now))
		if its && (found == nil || found.Keys.Current == nil) {
			found = m
		}
	}
	return found
}
