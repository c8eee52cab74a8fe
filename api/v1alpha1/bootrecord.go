package v1alpha1

// BootRecord is all that a verdict takes from a quote and its event log. It holds
// only what a digest covers.
//
// +structType=atomic
type BootRecord struct {
	// Whether the node sent an event log.
	// +optional
	EventLog bool `json:"eventLog,omitempty"`

	// Why that log could not be read.
	// +optional
	EventLogError string `json:"eventLogError,omitempty"`

	// The registers that verdicts rest on. One that is missing is zero.
	// +optional
	// +listType=atomic
	PCRs []RecordedPCR `json:"pcrs,omitempty"`

	// What GRUB's commands, in PCR 8, come to.
	// +optional
	GRUB *GRUBRecord `json:"grub,omitempty"`

	// The files in PCR 9 whose content the node has shown to be text or a font.
	// +optional
	// +listType=atomic
	PlainFiles []Digest `json:"plainFiles,omitempty"`

	// Who vouched for code, from PCR 7.
	// +optional
	// +listType=atomic
	Signers []BootSigner `json:"signers,omitempty"`

	// Tells this boot from the TPM's others.
	// +optional
	ID BootID `json:"id,omitempty"`

	// The command lines that were handed to a UKI, from PCR 12.
	// +optional
	// +listType=atomic
	LoadOptions []string `json:"loadOptions,omitempty"`

	// The hardware's report, if the quote is that of a confidential VM's vTPM.
	// +optional
	ConfidentialVM *Launch `json:"confidentialVM,omitempty"`
}

// RecordedPCR is one register of a quote.
type RecordedPCR struct {
	// Its number.
	PCR int32 `json:"pcr"`

	// Its value.
	Value Digest `json:"value"`

	// The digests that the event log gives for it, in order. PCR 8's are left out.
	// +optional
	// +listType=atomic
	Events []Digest `json:"events,omitempty"`

	// True if those digests do not give the value, and so prove nothing.
	// +optional
	Unexplained bool `json:"unexplained,omitempty"`
}

// GRUBRecord sums up the commands that GRUB ran.
type GRUBRecord struct {
	// The kernel's path and then its arguments.
	// +optional
	CommandLine string `json:"commandLine,omitempty"`

	// Whether it chainloaded a program, in place of running linux.
	// +optional
	Chainloaded bool `json:"chainloaded,omitempty"`

	// How many files its initrd command names.
	// +optional
	Initrds int32 `json:"initrds,omitempty"`

	// Why the commands do not show what was started.
	// +optional
	Problem string `json:"problem,omitempty"`
}

// BootID is a quote's counts of the TPM's resets and restarts, in hex.
type BootID string

// BootSigner is an entry of db, or of one of shim's lists, that Secure Boot has used. An event
// that cannot be read counts as one too.
type BootSigner struct {
	// The SHA-256 of its certificate or hash, or else the event's digest.
	Key Digest `json:"key"`

	// Whether it is shim's.
	// +optional
	Shim bool `json:"shim,omitempty"`
}
