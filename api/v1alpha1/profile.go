package v1alpha1

import (
	"cmp"
	"slices"

	"k8s.io/utils/ptr"
)

// Profile chooses what an unset field means, and nothing else. This file has every such default.
//
// +kubebuilder:validation:Enum=Stock
type Profile string

// ProfileStock suits upstream's nodes.
const ProfileStock Profile = "Stock"

// IsStock reports whether the profile is that one.
func (s TrustedExecutionClusterSpec) IsStock() bool { return s.Profile == ProfileStock }

// ManagesTLS reports whether a server that has no Secret of its own is given a certificate. Trustee
// cannot serve two schemes, so in the broker's place it changes to TLS only when it is told to.
func (s TrustedExecutionClusterSpec) ManagesTLS(broker bool) bool {
	return ptr.Deref(s.ManagedTLS, !s.IsStock() && (!broker || s.KeyBroker != TrusteeBroker))
}

// Required is what a boot must prove.
//
// +kubebuilder:object:generate=false
type Required struct{ EventLog, SecureBoot bool }

// OfEveryMachine is what the policy requires in so many words.
func (p BootPolicy) OfEveryMachine() Required {
	return Required{ptr.Deref(p.RequireEventLog, false), ptr.Deref(p.RequireSecureBoot, false)}
}

// OfNewMachines is what a Machine must prove to get its key for the first time. From then on it is
// held to what it has proven.
func (s TrustedExecutionClusterSpec) OfNewMachines() Required {
	return Required{ptr.Deref(s.BootPolicy.RequireEventLog, !s.IsStock()), ptr.Deref(s.BootPolicy.RequireSecureBoot, !s.IsStock())}
}

// EnrollmentMode is never empty.
func (s TrustedExecutionClusterSpec) EnrollmentMode() EnrollmentMode {
	if s.IsStock() {
		return cmp.Or(s.Enrollment.Mode, EnrollFirstUse)
	}
	return cmp.Or(s.Enrollment.Mode, EnrollToken)
}

// Enrollment is spec.enrollment with its defaults, and with the status's bans.
func (c *TrustedExecutionCluster) Enrollment() *Enrollment {
	e := c.Spec.Enrollment
	e.Mode, e.MaxMachines, e.BannedEKs = c.Spec.EnrollmentMode(), cmp.Or(e.MaxMachines, DefaultMaxMachines), slices.Clip(e.BannedEKs)
	for _, key := range c.Status.BannedEKs {
		e.BannedEKs = append(e.BannedEKs, TypedDigest(key))
	}
	return &e
}

// NeedsRecipients reports whether no node may enrol for want of spec.recovery.recipients.
func (s TrustedExecutionClusterSpec) NeedsRecipients() bool {
	return !s.IsStock() && len(s.Recovery.Recipients) == 0
}
