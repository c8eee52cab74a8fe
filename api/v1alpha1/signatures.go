package v1alpha1

// Signatures says whose signature an image needs.
//
// +kubebuilder:validation:XValidation:rule="has(self.trustedRoot) || !has(self.repositories) || self.repositories.all(r, !has(r.identities))",message="Keyless identities need a trustedRoot"
type Signatures struct {
	// With any here, an image is committed only if it is in one of them, and one of that one's signers has signed it.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Repositories []SignedRepository `json:"repositories,omitempty"`

	// Sigstore's trusted_root.json, for keyless identities. Nothing is ever fetched from Sigstore.
	// +optional
	// +kubebuilder:validation:MaxLength=131072
	TrustedRoot string `json:"trustedRoot,omitempty"`
}

// SignedRepository names the signers of a repository. Any one of them is enough.
//
// +kubebuilder:validation:XValidation:rule="has(self.keys) || has(self.identities)",message="Give keys or identities"
type SignedRepository struct {
	// The repository, as registry/name. One that ends in /* stands for all below it.
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:Pattern=`^[^\s/@*]+(/[a-z0-9._-]+)*/([a-z0-9._-]+|\*)$`
	Name string `json:"name"`

	// Public keys, as PEM: the content of cosign.pub.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=8192
	// +kubebuilder:validation:items:Pattern=`-----BEGIN PUBLIC KEY-----`
	Keys []string `json:"keys,omitempty"`

	// Keyless signers.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	Identities []Identity `json:"identities,omitempty"`
}

// Identity is a keyless signer.
//
// +kubebuilder:validation:XValidation:rule="has(self.subject) != has(self.subjectPattern)",message="Give either subject or subjectPattern"
type Identity struct {
	// The OIDC issuer's URL, exactly.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Issuer string `json:"issuer"`

	// The certificate's subject, exactly: an address, or a workflow's URL.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Subject string `json:"subject,omitempty"`

	// Or a regular expression that the whole subject matches.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	SubjectPattern string `json:"subjectPattern,omitempty"`
}

// SignatureForm is how cosign has stored a signature.
type SignatureForm string

// The forms.
const (
	// SignatureTag is under the tag sha256-HEX.sig.
	SignatureTag SignatureForm = "Tag"
	// SignatureBundle is a Sigstore bundle that refers to the image.
	SignatureBundle SignatureForm = "Bundle"
)

// ImageSignature is what the operator has found under the signature policy.
//
// +structType=atomic
type ImageSignature struct {
	// The key's fingerprint, or a keyless signer's subject. Without one, the image is not committed.
	// +optional
	Signer string `json:"signer,omitempty"`

	// A keyless signer's issuer.
	// +optional
	Issuer string `json:"issuer,omitempty"`

	// The SHA-256 of the trusted root that vouched for a keyless signer.
	// +optional
	TrustedRoot Digest `json:"trustedRoot,omitempty"`

	// Tag or Bundle.
	// +optional
	Form SignatureForm `json:"form,omitempty"`

	// With no signer, what was found instead.
	// +optional
	Problem string `json:"problem,omitempty"`
}

// Refuses reports whether the image fails the policy. s may be nil.
func (s *ImageSignature) Refuses() bool { return s != nil && s.Signer == "" }

// ReasonNotSigned is why an image that fails the signature policy is not committed.
const ReasonNotSigned Reason = "NotSigned"
