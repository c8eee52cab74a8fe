package v1alpha1

// EnrollmentMode says when a new node's attestation key is trusted.
//
// +kubebuilder:validation:Enum=FirstUse;Endorsed;Manual
type EnrollmentMode string

// The modes. The empty one is FirstUse.
const (
	// EnrollFirstUse trusts the first key that registers for a new Machine.
	EnrollFirstUse EnrollmentMode = "FirstUse"
	// EnrollEndorsed trusts a key that is proven to be in a TPM that you trust.
	EnrollEndorsed EnrollmentMode = "Endorsed"
	// EnrollManual trusts no key until an administrator approves it.
	EnrollManual EnrollmentMode = "Manual"
)

// Enrollment says which nodes may join. A key that is already bound stays bound
// when the mode changes.
type Enrollment struct {
	// FirstUse, the default, suits stock nodes. Endorsed needs tec-agent. In
	// Manual, every key waits for "tec approve --key".
	// +optional
	Mode EnrollmentMode `json:"mode,omitempty"`

	// The TPM makers' certificate authorities, as PEM, one or more in each entry.
	// Every certificate here is trusted as a root.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	EndorsementCAs []string `json:"endorsementCAs,omitempty"`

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
}

// TrustsFirstUse reports whether the mode is FirstUse.
func (e Enrollment) TrustsFirstUse() bool { return e.Mode == "" || e.Mode == EnrollFirstUse }
