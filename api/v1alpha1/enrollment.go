package v1alpha1

import "k8s.io/apimachinery/pkg/util/intstr"

// EnrollmentMode says when a new node's attestation key is trusted.
//
// +kubebuilder:validation:Enum=Token;FirstUse;Endorsed;Manual
type EnrollmentMode string

// The modes.
const (
	// EnrollToken trusts the first key of a Machine that was made with a valid join token.
	EnrollToken EnrollmentMode = "Token"
	// EnrollFirstUse trusts the first key that registers for a new Machine.
	EnrollFirstUse EnrollmentMode = "FirstUse"
	// EnrollEndorsed trusts a key that is proven to be in a TPM that you trust.
	EnrollEndorsed EnrollmentMode = "Endorsed"
	// EnrollManual trusts no key until an administrator approves it.
	EnrollManual EnrollmentMode = "Manual"
)

// Enrollment says which nodes may join. A key that is already bound stays bound
// when the mode changes.
//
// +kubebuilder:validation:XValidation:rule="!has(self.google) || (has(self.mode) && self.mode in ['Endorsed', 'Manual'])",message="google admits nodes only in the mode Endorsed"
type Enrollment struct {
	// Token, the default, needs a join token from "tec ignition". FirstUse, the default with the profile Stock,
	// admits anyone. Endorsed needs tec-agent. In Manual, every key waits for "tec approve --key".
	// +optional
	Mode EnrollmentMode `json:"mode,omitempty"`

	// The TPM makers' certificate authorities, as PEM, one or more in each entry. Every certificate here is
	// trusted as a root. A maker vouches for strangers' TPMs too, so such a node also needs a join token.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	EndorsementCAs []string `json:"endorsementCAs,omitempty"`

	// Admits the VMs of your projects on Google Compute Engine, with no join token. It needs the mode Endorsed.
	// +optional
	Google GoogleEnrollment `json:"google,omitzero"`

	// Endorsement keys that are trusted with or without a certificate, by the
	// fingerprint that "tec-agent ek" prints.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=10000
	AllowedEKs []TypedDigest `json:"allowedEKs,omitempty"`

	// Endorsement keys whose TPMs may neither enrol nor get a key, whatever else holds.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=10000
	BannedEKs []TypedDigest `json:"bannedEKs,omitempty"`

	// Intermediate certificates, as PEM, for each new node to send with its TPM's own.
	// +optional
	// +kubebuilder:validation:MaxLength=32768
	EKChain string `json:"ekChain,omitempty"`

	// How many rounds a new node's later boots try the servers before clevis goes on to another slot: a
	// number, or "infinity". Defaults to 10. A first boot never gives up.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self > 0 : self == 'infinity'",message="Give a positive number, or infinity"
	UnlockRounds *intstr.IntOrString `json:"unlockRounds,omitempty"`

	// While there are this many Machines, no node can enrol. Defaults to 20000.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxMachines int32 `json:"maxMachines,omitempty"`
}

// GoogleEnrollment admits a VM by the project that its vTPM's certificate names.
type GoogleEnrollment struct {
	// The projects, each by its id or its number. Whoever can start a VM in one can enrol it.
	// +required
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9][-a-z0-9.:]{0,127}$`
	Projects []string `json:"projects"`

	// Google's authorities for vTPMs, as PEM, one or more in each entry. Every certificate here is
	// trusted as a root. They admit no VM of another project, even with a join token.
	// +required
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	EndorsementCAs []string `json:"endorsementCAs"`
}

// ReasonProjectNotListed is why the key of a Google VM from some other project waits.
const ReasonProjectNotListed Reason = "ProjectNotListed"

// DefaultMaxMachines leaves room for a full cluster, and for the Machines that its retries leave behind.
const DefaultMaxMachines = 20000

// TakesTokens reports whether a join token counts for anything in this mode.
func (m EnrollmentMode) TakesTokens() bool { return m == EnrollToken || m == EnrollEndorsed }

// TokenID names a join token. It is no secret.
//
// +kubebuilder:validation:Pattern=`^[a-z2-7]{8}$`
type TokenID string
