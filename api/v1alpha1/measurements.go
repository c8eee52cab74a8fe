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

	// Each unified kernel image.
	// +optional
	// +listType=atomic
	UKIs []UKI `json:"ukis,omitempty"`

	// Boots that a label describes in no shape that we know. Each is accepted
	// exactly as it stands, and never mixed with another image's parts.
	// +optional
	// +listType=atomic
	Verbatim []VerbatimBoot `json:"verbatim,omitempty"`
}

// Loaders are the programs that run between the firmware and the kernel, by
// their Authenticode digests. A set with GRUB starts a kernel, and any other a UKI.
type Loaders struct {
	// shim, as PCR 4 records it.
	// +optional
	Shim Digest `json:"shim,omitempty"`

	// GRUB, as PCR 4 records it.
	// +optional
	GRUB Digest `json:"grub,omitempty"`

	// systemd-boot, as PCR 4 records it.
	// +optional
	SystemdBoot Digest `json:"systemdBoot,omitempty"`

	// What shim measures into PCR 14: its machine owner key lists. If a label
	// leaves them out, PCR 14 is not checked.
	// +optional
	// +listType=atomic
	MOK []Digest `json:"mok,omitempty"`

	// What shim may measure into PCR 7 as its revocation level, the usual one first.
	// +optional
	// +listType=atomic
	SBATLevels []Digest `json:"sbatLevels,omitempty"`

	// What shim measures into PCR 7 when each of its built-in keys vouches for a program.
	// +optional
	// +listType=atomic
	VendorKeys []Digest `json:"vendorKeys,omitempty"`

	// The SHA-256 of each certificate that the loaders are signed with, or that is built into shim.
	// +optional
	// +listType=atomic
	Signers []Digest `json:"signers,omitempty"`
}

// Kernel is one Linux kernel.
type Kernel struct {
	// Its version, as its path in the image gives it.
	// +optional
	Version string `json:"version,omitempty"`

	// Its Authenticode digest, as PCR 4 records it.
	Digest Digest `json:"digest"`

	// The SHA-256 of its file, as GRUB records it in PCR 9. A label does not give it.
	// A gzip file is listed twice, unpacked and as it is stored.
	// +optional
	File Digest `json:"file,omitempty"`

	// The SHA-256 of its own initramfs. A label does not give it.
	// +optional
	Initramfs Digest `json:"initramfs,omitempty"`
}

// UKI is a unified kernel image: a kernel, its initramfs and its command line in
// one program. It is listed once for each way in which it boots: with each profile,
// with each .dtbauto and .efifw section or none, and with or without its add-ons.
type UKI struct {
	// Its file name, and what sets this way apart.
	// +optional
	Name string `json:"name,omitempty"`

	// Its Authenticode digest, as PCR 4 records it.
	Digest Digest `json:"digest"`

	// That of the kernel inside, which PCR 4 holds too if the firmware loads it.
	// +optional
	Kernel Digest `json:"kernel,omitempty"`

	// The major version of its systemd-stub.
	// +optional
	Stub int32 `json:"stub,omitempty"`

	// What the stub measures into PCR 11, in that order.
	// +listType=atomic
	Sections []UKISection `json:"sections"`

	// Its own command line, in each form that PCR 12 may hold when systemd-boot
	// passes it on.
	// +optional
	// +listType=atomic
	LoadOptions []Digest `json:"loadOptions,omitempty"`

	// The number of the profile. Any but the first boots only if spec.bootPolicy.ukiExtensions
	// has the digest of its .profile section.
	// +optional
	Profile int32 `json:"profile,omitempty"`

	// The image's own add-ons, if the stub has loaded them.
	// +optional
	AddOns *AddOns `json:"addOns,omitempty"`

	// What its command line holds the root to, if anything.
	// +optional
	VerifiedRoot VerifiedRoot `json:"verifiedRoot,omitempty"`

	// The SHA-256 of each certificate that it, or one of its add-ons, is signed with.
	// +optional
	// +listType=atomic
	Signers []Digest `json:"signers,omitempty"`
}

// AddOns are the programs in which a UKI's stub finds more arguments and sections.
type AddOns struct {
	// Their Authenticode digests, as PCR 4 records them after the UKI.
	// +listType=atomic
	Programs []Digest `json:"programs"`

	// Their arguments together, in each form that PCR 12 may hold.
	// +optional
	// +listType=atomic
	LoadOptions []Digest `json:"loadOptions,omitempty"`

	// Their device trees, microcode and initramfs archives, as PCR 12 records them next.
	// +optional
	// +listType=atomic
	Sections []Digest `json:"sections,omitempty"`
}

// VerifiedRoot is the kernel argument that gives the digest of a system's files: roothash=, usrhash= or composefs=.
type VerifiedRoot string

// UKISection is one measured part of a UKI.
type UKISection struct {
	// Its name, such as .initrd.
	Name string `json:"name"`

	// The SHA-256 of its content.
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
