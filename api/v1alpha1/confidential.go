package v1alpha1

// ConfidentialVMs says which of Azure's confidential VMs may attest through their
// vTPM. None may until its launch measurement is listed.
type ConfidentialVMs struct {
	// AMD SEV-SNP.
	// +optional
	SNP SNPPolicy `json:"snp,omitzero"`

	// Intel TDX.
	// +optional
	TDX TDXPolicy `json:"tdx,omitzero"`

	// Refuse a hardware report that was not made for this very challenge. It takes
	// trustee-attester v0.21 or later. The vTPM's quote is always fresh.
	// +optional
	RequireFreshReport bool `json:"requireFreshReport,omitempty"`

	// Where the vendors' revocation lists and TCB ratings come from.
	// +optional
	Collateral Collateral `json:"collateral,omitzero"`
}

// LaunchMeasurement is a SHA-384 in hex, in either case: an SNP report's
// MEASUREMENT or a TD quote's MRTD. It identifies the paravisor that runs the vTPM.
//
// +kubebuilder:validation:Pattern=`^\s*(sha384:|0x)?[0-9a-fA-F]{96}\s*$`
// +kubebuilder:validation:MaxLength=128
type LaunchMeasurement string

// SNPPolicy is what an SEV-SNP guest must show.
type SNPPolicy struct {
	// The paravisors that you trust. Each can claim any PCR values.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	LaunchMeasurements []LaunchMeasurement `json:"launchMeasurements,omitempty"`

	// The oldest firmware for each product. A product that is not listed is refused. With none, no launch
	// measurement can be added, and no new Machine gets its key.
	// +optional
	// +listType=map
	// +listMapKey=product
	// +kubebuilder:validation:MaxItems=8
	MinimumTCB []SNPTCB `json:"minimumTCB,omitempty"`
}

// AMDProduct is a line of EPYC processors that has its own root certificate.
//
// +kubebuilder:validation:Enum=Milan;Genoa;Turin
type AMDProduct string

// The products.
const (
	Milan AMDProduct = "Milan"
	Genoa AMDProduct = "Genoa"
	Turin AMDProduct = "Turin"
)

// SecurityVersion is the patch level of one part of a platform.
//
// +kubebuilder:validation:Minimum=0
// +kubebuilder:validation:Maximum=255
type SecurityVersion int32

// SNPTCB holds the patch levels of an AMD platform.
type SNPTCB struct {
	// The processor.
	Product AMDProduct `json:"product"`
	// The secure processor's boot loader.
	// +optional
	BootLoader SecurityVersion `json:"bootLoader,omitempty"`
	// Its operating system.
	// +optional
	TEE SecurityVersion `json:"tee,omitempty"`
	// The SNP firmware.
	// +optional
	SNP SecurityVersion `json:"snp,omitempty"`
	// The cores' microcode.
	// +optional
	Microcode SecurityVersion `json:"microcode,omitempty"`
	// The first mutable code, which only Turin has.
	// +optional
	FMC SecurityVersion `json:"fmc,omitempty"`
}

// TDXPolicy is what a TDX guest must show.
type TDXPolicy struct {
	// The paravisors that you trust. Each can claim any PCR values.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	LaunchMeasurements []LaunchMeasurement `json:"launchMeasurements,omitempty"`

	// The lowest TEE_TCB_SVN, compared byte by byte.
	// +optional
	MinimumTCB TDXTCB `json:"minimumTCB,omitempty"`

	// Intel's ratings of a platform that are accepted beside UpToDate.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:Enum=UpToDate;SWHardeningNeeded;ConfigurationNeeded;ConfigurationAndSWHardeningNeeded;OutOfDate;OutOfDateConfigurationNeeded
	AllowedTCBStatuses []VendorStatus `json:"allowedTCBStatuses,omitempty"`
}

// TDXTCB is a TD quote's TEE_TCB_SVN: 16 patch levels, in hex.
//
// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{32}$`
type TDXTCB string

// VendorStatus is what a processor's maker says of a platform: one of Intel's TCB
// statuses, or one of those below.
type VendorStatus string

// The statuses that we give a meaning.
const (
	VendorUpToDate VendorStatus = "UpToDate"
	// VendorNotRevoked is all that AMD says in a platform's favour.
	VendorNotRevoked VendorStatus = "NotRevoked"
	VendorRevoked    VendorStatus = "Revoked"
	// VendorUnrecognized: the collateral does not describe this platform.
	VendorUnrecognized VendorStatus = "Unrecognized"
)

// Collateral says where the vendors' signed documents come from. The newest valid
// copy of each is used, whether supplied or fetched.
type Collateral struct {
	// Never ask AMD or Intel; use documents alone.
	// +optional
	Offline bool `json:"offline,omitempty"`

	// For how many days past its nextUpdate a document is used, if no newer one can be had.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=3650
	GraceDays int32 `json:"graceDays,omitempty"`

	// Copies of the vendors' answers. Their signatures are checked like any other's.
	// +optional
	// +listType=map
	// +listMapKey=url
	// +kubebuilder:validation:MaxItems=64
	Documents []CollateralDocument `json:"documents,omitempty"`
}

// CollateralDocument is one answer of a vendor's service.
type CollateralDocument struct {
	// What was asked for, exactly as the broker's 503 names it.
	// +kubebuilder:validation:MaxLength=256
	URL string `json:"url"`

	// The answer's body, in base64.
	Body []byte `json:"body"`

	// For Intel's TCB info and QE identity, the answer's Issuer-Chain header: PEM,
	// percent-encoded or not.
	// +optional
	IssuerChain string `json:"issuerChain,omitempty"`
}

// VMKind is a kind of confidential VM, by the name of its evidence.
type VMKind string

// The kinds.
const (
	AzureSNP VMKind = "az-snp-vtpm"
	AzureTDX VMKind = "az-tdx-vtpm"
)

// Launch is what a verified hardware report says of the VM around a vTPM.
type Launch struct {
	// The kind of VM.
	Kind VMKind `json:"kind"`

	// Its launch measurement.
	Measurement LaunchMeasurement `json:"measurement"`

	// Whether the host may debug it.
	// +optional
	Debug bool `json:"debug,omitempty"`

	// Whether a migration agent may export its memory.
	// +optional
	Migratable bool `json:"migratable,omitempty"`

	// The privilege level that asked for an SNP report. The paravisor's is 0.
	// +optional
	VMPL int64 `json:"vmpl,omitempty"`

	// Whether the report was made for this challenge.
	// +optional
	Fresh bool `json:"fresh,omitempty"`

	// An AMD platform's patch levels.
	// +optional
	SNPTCB *SNPTCB `json:"snpTCB,omitempty"`

	// An Intel platform's.
	// +optional
	TDXTCB TDXTCB `json:"tdxTCB,omitempty"`

	// What the vendor says of the platform's parts. Empty if it was not asked.
	// +optional
	// +listType=atomic
	VendorStatuses []VendorStatus `json:"vendorStatuses,omitempty"`
}

// Reasons of a Machine's Attested condition that concern confidential VMs.
const (
	ReasonConfidentialVMRequired Reason = "ConfidentialVMRequired"
	// ReasonVMNotIsolated: debugging or migration is on, or the report is not the paravisor's.
	ReasonVMNotIsolated       Reason = "VMNotIsolated"
	ReasonLaunchNotAllowed    Reason = "LaunchMeasurementNotAllowed"
	ReasonFreshReportRequired Reason = "FreshReportRequired"
	ReasonTCBTooOld           Reason = "TCBTooOld"
	ReasonPlatformRevoked     Reason = "PlatformRevoked"

	// These three are only logged and counted, since they are not the bound node's doing.

	ReasonVTPMNotBound          Reason = "VTPMNotBound"
	ReasonVTPMRequired          Reason = "VTPMRequired"
	ReasonCollateralUnavailable Reason = "CollateralUnavailable"
)
