package v1alpha1

// BootPolicy says what a node must prove beyond having booted an approved image,
// and what it may run beside it.
type BootPolicy struct {
	// Refuse a node that sends no event log, and a boot whose initramfs no approved image can vouch for. Only
	// tec-agent sends a log. Unset, this holds for new Machines, unless the profile is Stock.
	// +optional
	RequireEventLog *bool `json:"requireEventLog,omitempty"`

	// Refuse a node unless its event log, or a pinned platform, proves that Secure Boot is on. Unset, this holds
	// for new Machines, unless the profile is Stock.
	// +optional
	RequireSecureBoot *bool `json:"requireSecureBoot,omitempty"`

	// Refuse a node that boots through GRUB's linux command, so that a fleet of UKIs
	// cannot be booted by that weaker chain.
	// +optional
	RequireUKI bool `json:"requireUKI,omitempty"`

	// Refuse a boot unless its command line holds the root to a digest, by roothash=, usrhash= or composefs=.
	// That must be inside the UKI, or listed literally in kernelArguments.
	// +optional
	RequireVerifiedRoot bool `json:"requireVerifiedRoot,omitempty"`

	// If there are any, a node's PCR 7 must be that of one of these platforms.
	// "tec approve --platform" adds one.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	Platforms []Platform `json:"platforms,omitempty"`

	// Secure Boot signers that may vouch for code on any Machine, beside those of its image and of its
	// own first boot, by the SHA-256 of each certificate. "tec approve --signer" adds one.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	Signers []TypedDigest `json:"signers,omitempty"`

	// Programs that the firmware may run before the boot loaders, by their digests
	// in PCR 4. Each is trusted as much as the firmware. List them in the order in
	// which they run.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	FirmwareApplications []TypedDigest `json:"firmwareApplications,omitempty"`

	// Kernel arguments that are allowed beside the default ones.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	KernelArguments []ArgumentPattern `json:"kernelArguments,omitempty"`

	// Allow kernelArguments alone, and none of the default ones.
	// +optional
	OmitDefaultKernelArguments bool `json:"omitDefaultKernelArguments,omitempty"`

	// What a UKI may take from its boot partition: add-ons, credentials and
	// extension images, by their digests in PCR 4, 12 and 13. It takes an event log
	// to show them.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	UKIExtensions []TypedDigest `json:"ukiExtensions,omitempty"`

	// If there are any, GRUB may read only these files before the kernel, by SHA-256. Otherwise it may read text
	// and small fonts. It takes an event log to show them.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	GRUBFiles []TypedDigest `json:"grubFiles,omitempty"`

	// Further files that GRUB may read, by SHA-256: a second initramfs, or a picture or large font. Any of them may be
	// loaded as an initramfs, so each is trusted as much as an image.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	ExtraGRUBFiles []TypedDigest `json:"extraGRUBFiles,omitempty"`

	// Values of PCR 14 that are allowed beside shim's own, for nodes that have
	// machine owner keys enrolled. "tec pcrs --mok-variables" prints one.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	PCR14 []TypedDigest `json:"pcr14,omitempty"`

	// Refuse a node that is not one of confidentialVMs.
	// +optional
	RequireConfidentialVM bool `json:"requireConfidentialVM,omitempty"`

	// Which confidential VMs may attest through their vTPM.
	// +optional
	ConfidentialVMs ConfidentialVMs `json:"confidentialVMs,omitzero"`
}

// TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
// without "sha256:" or "0x" before it.
//
// +kubebuilder:validation:Pattern=`^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$`
type TypedDigest string

// ArgumentPattern is one kernel argument. In its value, after the first "=", a "*"
// stands for any run of letters, digits and _.:/+@[]- characters.
//
// +kubebuilder:validation:MaxLength=1024
// +kubebuilder:validation:Pattern=`^\s*[^\s*=]+(=\S*)?\s*$`
type ArgumentPattern string

// Platform is one kind of firmware with one set of Secure Boot keys.
//
// +kubebuilder:validation:XValidation:rule="has(self.variables) || (has(self.pcr7) && size(self.pcr7) > 0)",message="A platform needs variables or pcr7"
type Platform struct {
	// What refusals call it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`

	// Its keys. They stay the same when an image is updated.
	// +optional
	Variables *SecureBootVariables `json:"variables,omitempty"`

	// Whole values of PCR 7 that you know to have Secure Boot on. They change with
	// shim's version.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	PCR7 []TypedDigest `json:"pcr7,omitempty"`
}

// SecureBootVariables are the firmware's keys, as PCR 7 records them.
type SecureBootVariables struct {
	// The platform key.
	PK TypedDigest `json:"pk"`
	// The key exchange keys.
	KEK TypedDigest `json:"kek"`
	// The allowed signers.
	DB TypedDigest `json:"db"`
	// The forbidden signers and programs.
	DBX TypedDigest `json:"dbx"`

	// The event for each entry of db, when it vouches for a program. A node with no
	// event log cannot be matched without them.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Authorities []TypedDigest `json:"authorities,omitempty"`
}
