package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TrustedExecutionCluster installs the key broker and the two registration
// servers in its namespace. Only one is active there. Deleting it deletes every
// Machine, unless --cascade=orphan is given.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=tecluster,categories=tec
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Hardened",type=string,JSONPath=`.status.conditions[?(@.type=="Hardened")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Broker",type=string,JSONPath=`.spec.publicTrusteeAddr`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type TrustedExecutionCluster struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec TrustedExecutionClusterSpec `json:"spec"`
	// +optional
	Status TrustedExecutionClusterStatus `json:"status,omitzero"`
}

// TrustedExecutionClusterList is a list of TrustedExecutionClusters.
//
// +kubebuilder:object:root=true
type TrustedExecutionClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []TrustedExecutionCluster `json:"items"`
}

// TrustedExecutionClusterSpec says where nodes reach the servers. A node keeps
// the broker's address and CA in its LUKS header, so addresses,
// ports and Secret names never change once set.
//
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.publicTrusteeAddr) || has(self.publicTrusteeAddr)",message="Value is required once set"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.publicAttestationKeyRegisterAddr) || has(self.publicAttestationKeyRegisterAddr)",message="Value is required once set"
// +kubebuilder:validation:XValidation:rule="has(oldSelf.publicAttestationKeyRegisterAddr) == has(self.publicAttestationKeyRegisterAddr)",message="Value must be set at creation"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.trusteeSecret) || has(self.trusteeSecret)",message="Value is required once set"
// +kubebuilder:validation:XValidation:rule="has(oldSelf.trusteeSecret) == has(self.trusteeSecret)",message="Value must be set at creation"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.attestationKeyRegisterSecret) || has(self.attestationKeyRegisterSecret)",message="Value is required once set"
// +kubebuilder:validation:XValidation:rule="has(oldSelf.attestationKeyRegisterSecret) == has(self.attestationKeyRegisterSecret)",message="Value must be set at creation"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.registerServerSecret) || has(self.registerServerSecret)",message="Value is required once set"
// +kubebuilder:validation:XValidation:rule="has(oldSelf.registerServerSecret) == has(self.registerServerSecret)",message="Value must be set at creation"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.trusteeKbsPort) || has(self.trusteeKbsPort)",message="Value is required once set"
// +kubebuilder:validation:XValidation:rule="has(oldSelf.trusteeKbsPort) == has(self.trusteeKbsPort)",message="Value must be set at creation"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.registerServerPort) || has(self.registerServerPort)",message="Value is required once set"
// +kubebuilder:validation:XValidation:rule="has(oldSelf.registerServerPort) == has(self.registerServerPort)",message="Value must be set at creation"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.attestationKeyRegisterPort) || has(self.attestationKeyRegisterPort)",message="Value is required once set"
// +kubebuilder:validation:XValidation:rule="has(oldSelf.attestationKeyRegisterPort) == has(self.attestationKeyRegisterPort)",message="Value must be set at creation"
// +kubebuilder:validation:XValidation:rule="!has(self.keyBroker) || self.keyBroker != 'Trustee' || !has(self.bootPolicy) || !has(self.bootPolicy.requireEventLog) || !self.bootPolicy.requireEventLog",message="Trustee reads no event log, so with bootPolicy.requireEventLog no node could boot"
// +kubebuilder:validation:XValidation:rule="!has(self.keyBroker) || self.keyBroker != 'Trustee' || !has(self.bootPolicy) || !has(self.bootPolicy.requireSecureBoot) || !self.bootPolicy.requireSecureBoot || (has(self.bootPolicy.platforms) && size(self.bootPolicy.platforms) > 0)",message="Trustee reads no event log, so bootPolicy.requireSecureBoot needs bootPolicy.platforms"
// +kubebuilder:validation:XValidation:rule="!has(self.keyBroker) || self.keyBroker != 'Trustee' || !has(self.bootPolicy) || !has(self.bootPolicy.requireConfidentialVM) || !self.bootPolicy.requireConfidentialVM",message="Only the built-in broker can enforce bootPolicy.requireConfidentialVM"
// +kubebuilder:validation:XValidation:rule="!has(self.keyBroker) || self.keyBroker != 'Trustee' || !has(self.nodes) || !has(self.nodes.mode)",message="Only the built-in broker can serve nodes.mode"
// +kubebuilder:validation:XValidation:rule="size(self.?bootPolicy.confidentialVMs.snp.minimumTCB.orValue([])) > 0 || !has(self.bootPolicy) || !has(self.bootPolicy.confidentialVMs) || !has(self.bootPolicy.confidentialVMs.snp) || !has(self.bootPolicy.confidentialVMs.snp.launchMeasurements) || (has(oldSelf.bootPolicy) && has(oldSelf.bootPolicy.confidentialVMs) && has(oldSelf.bootPolicy.confidentialVMs.snp) && has(oldSelf.bootPolicy.confidentialVMs.snp.launchMeasurements) && self.bootPolicy.confidentialVMs.snp.launchMeasurements.all(m, m in oldSelf.bootPolicy.confidentialVMs.snp.launchMeasurements))",message="A new SEV-SNP launch measurement needs bootPolicy.confidentialVMs.snp.minimumTCB"
type TrustedExecutionClusterSpec struct {
	// Stock gives unset fields the meaning that upstream's nodes need: no TLS, no join token, no event
	// log, no proof of Secure Boot, no recovery recipient, and a label is enough for an image.
	// +optional
	Profile Profile `json:"profile,omitempty"`

	// The key broker's address as nodes see it: host[:port], with no scheme.
	// No node can enrol until it is set. It may be added after creation.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf || oldSelf.contains('://')",message="Value is immutable"
	PublicTrusteeAddr Address `json:"publicTrusteeAddr,omitempty"`

	// The attestation key registration server's address as nodes see it:
	// host[:port], with no scheme. Without it, nodes are not told to register a
	// key, and an administrator creates each AttestationKey.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf || oldSelf.contains('://')",message="Value is immutable"
	PublicAttestationKeyRegisterAddr Address `json:"publicAttestationKeyRegisterAddr,omitempty"`

	// A Secret with tls.crt, tls.key and ca.crt. The key broker then serves TLS,
	// and nodes are given ca.crt to trust.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="Value is immutable"
	TrusteeSecret string `json:"trusteeSecret,omitempty"`

	// A Secret with tls.crt, tls.key and ca.crt. The attestation key
	// registration server then serves TLS, and nodes are given ca.crt to trust.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="Value is immutable"
	AttestationKeyRegisterSecret string `json:"attestationKeyRegisterSecret,omitempty"`

	// A Secret with tls.crt and tls.key. The registration server, which answers
	// Ignition, then serves TLS.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="Value is immutable"
	RegisterServerSecret string `json:"registerServerSecret,omitempty"`

	// Serve TLS under a CA that the operator makes, in the Secret tec-ca, wherever no Secret is named above. Nodes
	// keep that CA, so it is as precious as a disk key. Unset, it is on, but not with the profile Stock, nor for
	// Trustee as the broker. After a change, the built-in broker serves each scheme that a Machine uses.
	// +optional
	ManagedTLS *bool `json:"managedTLS,omitempty"`

	// The key broker's Service port. Defaults to 8080.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf || oldSelf < 0 || oldSelf > 65535",message="Value is immutable"
	TrusteeKbsPort Port `json:"trusteeKbsPort,omitempty"`

	// The registration server's Service port. Defaults to 8000.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf || oldSelf < 0 || oldSelf > 65535",message="Value is immutable"
	RegisterServerPort Port `json:"registerServerPort,omitempty"`

	// The attestation key registration server's Service port. Defaults to 8001.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf || oldSelf < 0 || oldSelf > 65535",message="Value is immutable"
	AttestationKeyRegisterPort Port `json:"attestationKeyRegisterPort,omitempty"`

	// The registration server's address as nodes see it: host[:port], with no
	// scheme. It defaults to the host of publicTrusteeAddr with registerServerPort.
	// +optional
	PublicRegisterServerAddr Address `json:"publicRegisterServerAddr,omitempty"`

	// Brokers outside the cluster, for a cold start. A node tries them after the cluster's
	// own. It learns of them when it enrols, and again when its key is rotated.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:XValidation:rule="self.all(e, !has(e.ca) || size(e.ca) == 0 || e.ca.contains('CERTIFICATE')) || (oldSelf.hasValue() && self == oldSelf.value())",message="A ca must hold certificates as PEM, from BEGIN CERTIFICATE to END CERTIFICATE",optionalOldSelf=true
	FallbackBrokers []FallbackBroker `json:"fallbackBrokers,omitempty"`

	// Automatic backups, the recovery copy on each disk, and the retention of deleted keys.
	// +optional
	Recovery Recovery `json:"recovery,omitzero"`

	// Ignored. RELATED_IMAGE_TRUSTEE on the operator chooses that image.
	// +optional
	TrusteeImage string `json:"trusteeImage,omitempty"`

	// Ignored. RELATED_IMAGE_COMPUTE_PCRS on the operator chooses that image.
	// +optional
	PcrsComputeImage string `json:"pcrsComputeImage,omitempty"`

	// Ignored. RELATED_IMAGE_REGISTRATION_SERVER on the operator chooses that image.
	// +optional
	RegisterServerImage string `json:"registerServerImage,omitempty"`

	// Ignored. RELATED_IMAGE_ATTESTATION_KEY_REGISTER on the operator chooses that image.
	// +optional
	AttestationKeyRegisterImage string `json:"attestationKeyRegisterImage,omitempty"`

	// Which nodes may join.
	// ---
	// The API server cannot afford to search entries of any length, so it refuses those too short for a certificate.
	// +optional
	// +kubebuilder:validation:XValidation:rule="!has(self.endorsementCAs) || self.endorsementCAs.all(e, size(e) >= 200) || (oldSelf.hasValue() && has(oldSelf.value().endorsementCAs) && self.endorsementCAs == oldSelf.value().endorsementCAs)",message="Give the certificates themselves, as PEM",optionalOldSelf=true,fieldPath=".endorsementCAs"
	// +kubebuilder:validation:XValidation:rule="!has(self.google) || self.google.endorsementCAs.all(e, size(e) >= 200) || (oldSelf.hasValue() && has(oldSelf.value().google) && self.google.endorsementCAs == oldSelf.value().google.endorsementCAs)",message="Give the certificates themselves, as PEM",optionalOldSelf=true,fieldPath=".google.endorsementCAs"
	// +kubebuilder:validation:XValidation:rule="!has(self.ekChain) || size(self.ekChain) == 0 || self.ekChain.contains('CERTIFICATE') || (oldSelf.hasValue() && has(oldSelf.value().ekChain) && self.ekChain == oldSelf.value().ekChain)",message="Give the certificates themselves, as PEM",optionalOldSelf=true,fieldPath=".ekChain"
	Enrollment Enrollment `json:"enrollment,omitzero"`

	// The type of the three Services. Unset, they are created as ClusterIP, and
	// any type that you give them stays.
	// +optional
	// +kubebuilder:validation:Enum=ClusterIP;NodePort;LoadBalancer
	ServiceType corev1.ServiceType `json:"serviceType,omitempty"`

	// What a node must prove beyond having booted an approved image. A change takes
	// effect at once.
	// +optional
	BootPolicy BootPolicy `json:"bootPolicy,omitzero"`

	// Whose signature an image needs. Unset, whoever may create an ApprovedImage decides.
	// +optional
	Signatures Signatures `json:"signatures,omitzero"`

	// Whether only attested nodes join the cluster, and stay in it.
	// +optional
	Nodes Nodes `json:"nodes,omitzero"`

	// What answers at publicTrusteeAddr: Builtin, the default, or Trustee. It may be
	// changed either way.
	// +optional
	KeyBroker KeyBroker `json:"keyBroker,omitempty"`

	// Trustees outside the cluster. Each is given the disk keys, and a node that enrols
	// is told to try them after the broker, in this order.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:XValidation:rule="self.all(e, !has(e.ca) || size(e.ca) == 0 || e.ca.contains('CERTIFICATE')) || (oldSelf.hasValue() && self == oldSelf.value())",message="A ca must hold certificates as PEM, from BEGIN CERTIFICATE to END CERTIFICATE",optionalOldSelf=true
	ExternalTrustees []ExternalTrustee `json:"externalTrustees,omitempty"`

	// Give Trustees the keys of Machines that must send an event log, too. Trustee
	// reads none, so there such a node's initramfs and command line go unproven.
	// +optional
	TrusteeWaivesEventLog bool `json:"trusteeWaivesEventLog,omitempty"`
}

// Address is host[:port]. It has no scheme, because managedTLS can change that and an address cannot change.
//
// A rule about a value lets a stored one pass by comparing it with oldSelf. The API server's own ratcheting
// is not enough, since older ones run every rule at a write to the status, and do not ratchet there.
//
// +kubebuilder:validation:MaxLength=300
// +kubebuilder:validation:XValidation:rule="size(self) == 0 || self.trim().matches('^(([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:.]+])(:(0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?)?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)/*$') || (oldSelf.hasValue() && self == oldSelf.value())",message="Give host or host:port, with a port from 1 to 65535, and no scheme or path. The TLS settings choose the scheme",optionalOldSelf=true
type Address = string

// Port is a Service's port. Zero means the default.
//
// +kubebuilder:validation:Minimum=0
// +kubebuilder:validation:Maximum=65535
type Port = int32

// TrustedExecutionClusterStatus is written by the operator.
type TrustedExecutionClusterStatus struct {
	// Ready, Installed, Configured, KnownTrusteeAddress, Enrolling, UpToDate and Hardened; with a Trustee, also
	// TrusteeSynced and TrusteeServesAll; with automatic backups, BackedUp; with spec.nodes.mode, NodesAttested.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// True once this object has its finalizer and its first child. From then on
	// an orphaning delete leaves a trace, so it is safe to give it Machines.
	// +optional
	Established bool `json:"established,omitempty"`

	// The key of the CA of managed TLS. Once it is set, no other CA is made or used.
	// +optional
	CAFingerprint Fingerprint `json:"caFingerprint,omitempty"`

	// The key that signs this cluster's backups. Name it beside your age identity.
	// +optional
	BackupSigner Signer `json:"backupSigner,omitempty"`

	// The last automatic backup.
	// +optional
	LastBackup *StoredBackup `json:"lastBackup,omitempty"`

	// The endorsement keys that "tec revoke --ek" has banned. They are here so that applying the
	// object's manifest again does not lift a ban.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=10000
	BannedEKs []Fingerprint `json:"bannedEKs,omitempty"`

	// How many deleted or replaced disk keys are retained.
	// +optional
	RetainedKeys int32 `json:"retainedKeys,omitempty"`

	// The cluster's Nodes, while spec.nodes.mode is set.
	// +optional
	Nodes *NodesStatus `json:"nodes,omitempty"`
}
