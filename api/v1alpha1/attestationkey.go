package v1alpha1

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AttestationKey is the public half of the key that a node's TPM signs quotes with. Deleting it stops that
// node's attestations until an administrator approves it again; it does not free the Machine for another key.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=ak,categories=tec
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Machine ID",type=string,JSONPath=`.spec.uuid`,priority=1
// +kubebuilder:printcolumn:name="Maker",type=string,JSONPath=`.status.manufacturer`,priority=1
// +kubebuilder:printcolumn:name="Fingerprint",type=string,JSONPath=`.status.fingerprint`,priority=1
type AttestationKey struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec AttestationKeySpec `json:"spec"`
	// +optional
	Status AttestationKeyStatus `json:"status,omitzero"`
}

// AttestationKeyList is a list of AttestationKeys.
//
// +kubebuilder:object:root=true
type AttestationKeyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []AttestationKey `json:"items"`
}

// AttestationKeySpec holds the key and the Machine that it claims.
//
// +kubebuilder:validation:XValidation:rule="has(self.claim) || !has(oldSelf.claim) || oldSelf.claim == 'Vouched'",message="spec.claim cannot be left out while the key waits; use tec approve --key"
type AttestationKeySpec struct {
	// The RSA public key, as a PEM SubjectPublicKeyInfo.
	// +required
	PublicKey string `json:"publicKey"`

	// The spec.id of the Machine that the key belongs to. Without it the key
	// waits.
	// +optional
	UUID string `json:"uuid,omitempty"`

	// What the registration server learned of the key's TPM.
	// +optional
	Endorsement *Endorsement `json:"endorsement,omitempty"`

	// When the node that filed this key showed the LUKS token of that Machine's disk, as after a new mainboard.
	// Only an administrator binds such a key.
	// +optional
	DiskShown *metav1.Time `json:"diskShown,omitempty"`

	// Vouched if you created the key, or it is bound. A key that a node filed is Early while it waits, Contested
	// once its Machine has turned it away, and Revoked if you had deleted it. The operator adds it if it is
	// missing.
	// +optional
	Claim Claim `json:"claim,omitempty"`
}

// Claim is an attestation key's standing. Use AttestationKey.Claim and SetClaim, which also
// serve a key of format 1.
//
// +kubebuilder:validation:Enum=Vouched;Early;Contested;Revoked
type Claim string

// The claims.
const (
	ClaimVouched   Claim = "Vouched"
	ClaimEarly     Claim = "Early"
	ClaimContested Claim = "Contested"
	ClaimRevoked   Claim = "Revoked"
)

// MachineID is the id that the key names. A usable id has no capitals or spaces of its own.
func (s AttestationKeySpec) MachineID() string { return strings.ToLower(strings.TrimSpace(s.UUID)) }

// ProvenEK is the endorsement key that answered the challenge, or "". e may be nil.
func (e *Endorsement) ProvenEK() Fingerprint {
	if e == nil || !e.Proven {
		return ""
	}
	return e.EK
}

// Endorsement is a node's claim about its TPM, and how it stood up.
type Endorsement struct {
	// The endorsement key that the node presented.
	EK Fingerprint `json:"ek"`

	// That key's certificate, and then any intermediates, each as DER. They are kept
	// only with a proof.
	// +optional
	// +listType=atomic
	Certificates [][]byte `json:"certificates,omitempty"`

	// True if the node proved that the attestation key is a restricted signing key,
	// fixed in the TPM that has that endorsement key.
	// +optional
	Proven bool `json:"proven,omitempty"`

	// Why it did not.
	// +optional
	Failure Reason `json:"failure,omitempty"`

	// The same in words; or, with a proof, why a certificate could not be used.
	// +optional
	Detail string `json:"detail,omitempty"`
}

// AttestationKeyStatus is written by the operator.
type AttestationKeyStatus struct {
	// Approved is true while the key is bound to its Machine.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// The key's fingerprint, as a Machine's binding records it.
	// +optional
	Fingerprint Fingerprint `json:"fingerprint,omitempty"`

	// The endorsement key that answered the challenge. It may be a software key, unless
	// it is in enrollment.allowedEKs or a manufacturer is shown.
	// +optional
	EKFingerprint Fingerprint `json:"ekFingerprint,omitempty"`

	// That TPM's maker, if its certificate leads to one in enrollment.endorsementCAs.
	// +optional
	Manufacturer string `json:"manufacturer,omitempty"`
}

// Grants reports whether the key counts for a Machine that is bound to it. One that waits does not.
func (a *AttestationKey) Grants() bool {
	return a.DeletionTimestamp == nil && a.Claim() == ClaimVouched
}

// Reasons of the Approved condition of a key that its Machine has turned away.
const (
	// ReasonNewTPM: its node has shown the Machine's disk. It is also one of that Machine's Ready condition.
	ReasonNewTPM Reason = "NewTPM"
	// ReasonReplaced: it was the Machine's key, until an administrator chose another.
	ReasonReplaced Reason = "Replaced"
)

// Waits reports whether the key has been looked at, and an administrator should look too. Anyone can file a key for
// a Machine that has one, so that counts only with the disk.
func (a *AttestationKey) Waits() bool {
	c := meta.FindStatusCondition(a.Status.Conditions, string(Approved))
	return c != nil && c.Status != metav1.ConditionTrue && (a.Claim() != ClaimContested || c.Reason == string(ReasonNewTPM))
}
