package v1alpha1

// ConditionType names a status condition.
type ConditionType string

// Reason is the machine-readable cause of a condition.
type Reason string

// The condition of every kind, and the reasons that only it has. Otherwise it has that of the condition or the refusal that is the cause.
const (
	Ready       ConditionType = "Ready"
	ReasonReady Reason        = "Ready"
	// ReasonEnrolling: the Machine's node has not yet asked for its key.
	ReasonEnrolling Reason = "Enrolling"
	// ReasonNoBootOnRecord: nothing says what the Machine's node boots, so Ready is Unknown.
	ReasonNoBootOnRecord Reason = "NoBootOnRecord"
	ReasonNoCluster      Reason = "NoCluster"
	// ReasonPodsUnavailable: one of the cluster object's servers has no pod that is ready.
	ReasonPodsUnavailable Reason = "PodsUnavailable"
)

// Conditions of a TrustedExecutionCluster, and their reasons.
const (
	// Installed is true once the workloads exist. It does not say they are ready.
	Installed                   ConditionType = "Installed"
	ReasonInstallationCompleted Reason        = "InstallationCompleted"
	ReasonInstalling            Reason        = "Installing"
	ReasonNonUnique             Reason        = "NonUnique"
	ReasonUninstalling          Reason        = "Uninstalling"
	// ReasonCALost: the CA of managed TLS is gone, and is never made again.
	ReasonCALost Reason = "CALost"

	// KnownTrusteeAddress is true once nodes can be told where the broker is.
	KnownTrusteeAddress  ConditionType = "KnownTrusteeAddress"
	ReasonAddressFound   Reason        = "AddressFound"
	ReasonNoAddressFound Reason        = "NoAddressFound"

	// Configured is false while a setting cannot work, and lists each such setting.
	Configured            ConditionType = "Configured"
	ReasonSettingsUsable  Reason        = "SettingsUsable"
	ReasonInvalidSettings Reason        = "InvalidSettings"

	// UpToDate is true once the CRDs and every server's pod know typed state. Objects of
	// format 1 are migrated from then on.
	UpToDate       ConditionType = "UpToDate"
	ReasonUpToDate Reason        = "UpToDate"
	ReasonOldPods  Reason        = "OldPods"
	ReasonOldCRDs  Reason        = "OldCRDs"

	// Enrolling is false while a setting keeps new nodes, or one kind of them, from enrolling.
	Enrolling                ConditionType = "Enrolling"
	ReasonOpen               Reason        = "Open"
	ReasonRecipientsNeeded   Reason        = "RecipientsNeeded"
	ReasonStockProfileNeeded Reason        = "StockProfileNeeded"

	// Hardened lists what an administrator can still tighten.
	Hardened             ConditionType = "Hardened"
	ReasonProtectionsOff Reason        = "ProtectionsOff"
	ReasonProtectionsOn  Reason        = "ProtectionsOn"
)

// The condition of an ApprovedImage, and its reasons.
const (
	// Committed is true once nodes may boot the image.
	Committed               ConditionType = "Committed"
	ReasonImageCommitted    Reason        = "ImageCommitted"
	ReasonComputing         Reason        = "Computing"
	ReasonPodPending        Reason        = "PodPending"
	ReasonNoDigestGiven     Reason        = "NoDigestGiven"
	ReasonComputationFailed Reason        = "ComputationFailed"
	// ReasonInitramfsUnproven: the image needs spec.trustLabel.
	ReasonInitramfsUnproven Reason = "InitramfsUnproven"
)

// The condition of an AttestationKey, and its reasons.
const (
	// Approved is true while the key is bound to its Machine.
	Approved             ConditionType = "Approved"
	ReasonMachineCreated Reason        = "MachineCreated"
	// ReasonRegistration: the key waits for a Machine with its id.
	ReasonRegistration Reason = "Registration"
	// ReasonNeedsAdministrator: its Machine is not open to this key.
	ReasonNeedsAdministrator Reason = "NeedsAdministrator"
	ReasonInvalidKey         Reason = "InvalidKey"
	// ReasonNotEndorsed: the node made no claim about its TPM.
	ReasonNotEndorsed Reason = "NotEndorsed"
	// ReasonUnsuitableKey: it is not a restricted signing key that is fixed to its TPM.
	ReasonUnsuitableKey Reason = "UnsuitableKey"
	// ReasonActivationFailed: it is not in the TPM that the node named.
	ReasonActivationFailed Reason = "ActivationFailed"
	ReasonNoEKCertificate  Reason = "NoEKCertificate"
	ReasonUnknownCA        Reason = "UnknownCA"
	ReasonTokenRequired    Reason = "TokenRequired"
	// ReasonEKBanned is also one of a Machine's Attested condition.
	ReasonEKBanned Reason = "EKBanned"
)

// Conditions of a Machine, and their reasons.
const (
	// KeyReady is true while the Machine's key Secret holds its key.
	KeyReady          ConditionType = "KeyReady"
	ReasonKeyPresent  Reason        = "KeyPresent"
	ReasonKeyLost     Reason        = "KeyLost"
	ReasonKeyConflict Reason        = "KeyConflict"
	ReasonInvalidID   Reason        = "InvalidID"

	// Attested is the outcome of the node's last request for its key.
	Attested                  ConditionType = "Attested"
	ReasonKeyReleased         Reason        = "KeyReleased"
	ReasonNoApprovedImage     Reason        = "NoApprovedImage"
	ReasonBootNotApproved     Reason        = "BootNotApproved"
	ReasonMOKNotApproved      Reason        = "MOKNotApproved"
	ReasonSecureBootOff       Reason        = "SecureBootOff"
	ReasonAKNotApproved       Reason        = "AttestationKeyNotApproved"
	ReasonForeignKeyRequested Reason        = "ForeignKeyRequested"
	ReasonKeyUnavailable      Reason        = "KeyUnavailable"
	ReasonMachineRevoked      Reason        = "MachineRevoked"

	ReasonKernelNotApproved     Reason = "KernelNotApproved"
	ReasonInitramfsNotApproved  Reason = "InitramfsNotApproved"
	ReasonCommandLineNotAllowed Reason = "CommandLineNotAllowed"
	ReasonLoaderNotApproved     Reason = "LoaderNotApproved"
	// ReasonApplicationNotAllowed: a program ran before the approved boot loaders.
	ReasonApplicationNotAllowed Reason = "FirmwareApplicationNotAllowed"
	// ReasonExtensionNotAllowed: a UKI took something from its boot partition.
	ReasonExtensionNotAllowed Reason = "ExtensionNotAllowed"
	// ReasonGRUBConfigNotAllowed: GRUB read a file or ran a command that is not allowed.
	ReasonGRUBConfigNotAllowed Reason = "GRUBConfigNotAllowed"
	ReasonUKIRequired          Reason = "UKIRequired"
	ReasonRootNotVerified      Reason = "RootNotVerified"
	ReasonSecureBootUnproven   Reason = "SecureBootUnproven"
	ReasonPlatformNotApproved  Reason = "PlatformNotApproved"
	ReasonSignerNotApproved    Reason = "SignerNotApproved"
	// ReasonBootPhase: the node asked after it had left its initramfs.
	ReasonBootPhase        Reason = "BootPhase"
	ReasonEventLogRequired Reason = "EventLogRequired"
	ReasonEventLogInvalid  Reason = "EventLogInvalid"
)

// ReasonNodesDependOnIt is a warning event about an ApprovedImage that was deleted
// while no other covered the last boot of some Machine.
const ReasonNodesDependOnIt Reason = "NodesDependOnIt"
