package v1alpha1

// Digest is a SHA-256 in lower-case hex.
//
// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
type Digest string

// Measurements are the parts of an image that a boot measures into the TPM.
// Any approved image's loaders may start any approved image's kernel.
type Measurements struct {
	// Each set of boot loaders that run together.
	// +optional
	// +listType=atomic
	Loaders []Loaders `json:"loaders,omitempty"`

	// Each kernel that GRUB may start.
	// +optional
	// +listType=atomic
	Kernels []Kernel `json:"kernels,omitempty"`

	// Boots that a label describes in no shape that we know. Each is accepted
	// exactly as it stands, and never mixed with another image's parts.
	// +optional
	// +listType=atomic
	Verbatim []VerbatimBoot `json:"verbatim,omitempty"`
}

// Loaders are the programs that run between the firmware and the kernel, by
// their Authenticode digests.
type Loaders struct {
	// shim, as PCR 4 records it.
	// +optional
	Shim Digest `json:"shim,omitempty"`

	// GRUB, as PCR 4 records it.
	// +optional
	GRUB Digest `json:"grub,omitempty"`

	// What shim measures into PCR 14: its machine owner key lists. If a label
	// leaves them out, PCR 14 is not checked.
	// +optional
	// +listType=atomic
	MOK []Digest `json:"mok,omitempty"`
}

// Kernel is one Linux kernel.
type Kernel struct {
	// The name of its directory under usr/lib/modules.
	// +optional
	Version string `json:"version,omitempty"`

	// Its Authenticode digest, as PCR 4 records it.
	Digest Digest `json:"digest"`
}

// VerbatimBoot is a set of registers that must all match.
type VerbatimBoot struct {
	// The registers.
	// +listType=atomic
	PCRs []PCREvents `json:"pcrs"`
}

// PCREvents are the digests that one register is extended with, in order.
type PCREvents struct {
	// The register's number.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=23
	PCR int32 `json:"pcr"`

	// The digests.
	// +listType=atomic
	Events []Digest `json:"events"`
}
