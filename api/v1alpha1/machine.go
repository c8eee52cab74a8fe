package v1alpha1

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Machine is one node's encrypted disk. It owns the Secret that holds the disk
// key. Once the Machine is deleted, the key is retained for a time and not served.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=tecm,categories=tec
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.status) || !has(oldSelf.status.binding) || (has(self.status) && has(self.status.binding) && (self.status.binding.fingerprint == oldSelf.status.binding.fingerprint ? (!has(oldSelf.status.binding.ek) || (has(self.status.binding.ek) && self.status.binding.ek == oldSelf.status.binding.ek)) && (!has(oldSelf.status.binding.publicKey) || (has(self.status.binding.publicKey) && self.status.binding.publicKey == oldSelf.status.binding.publicKey)) : has(self.spec.attestationKeyFingerprint) && self.spec.attestationKeyFingerprint == self.status.binding.fingerprint))",message="status.binding changes only to the key in spec.attestationKeyFingerprint; use tec approve --key"
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Hostname",type=string,JSONPath=`.status.host.claims.hostname`,description="The node's own claim"
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.spec.state.node`,priority=1
// +kubebuilder:printcolumn:name="Serial",type=string,JSONPath=`.status.host.claims.serial`,priority=1,description="The node's own claim"
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.host.address`,priority=1
// +kubebuilder:printcolumn:name="MAC",type=string,JSONPath=`.status.host.claims.macs[0]`,priority=1,description="The node's own claim"
// +kubebuilder:printcolumn:name="UUID",type=string,JSONPath=`.status.host.claims.uuid`,priority=1,description="The node's own claim"
// +kubebuilder:printcolumn:name="Instance",type=string,JSONPath=`.status.binding.instance.name`,priority=1
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.status.image`,priority=1
// +kubebuilder:printcolumn:name="Last outcome",type=string,JSONPath=`.status.conditions[?(@.type=="Attested")].reason`,priority=1
// +kubebuilder:printcolumn:name="Last attested",type=date,JSONPath=`.status.lastAttestationTime`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`,priority=1
type Machine struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec MachineSpec `json:"spec"`
	// +optional
	Status MachineStatus `json:"status,omitzero"`
}

// MachineList is a list of Machines.
//
// +kubebuilder:object:root=true
type MachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Machine `json:"items"`
}

// Fingerprint is "sha256:" and the hex SHA-256 of a public key's DER
// SubjectPublicKeyInfo.
//
// +kubebuilder:validation:Pattern=`^sha256:[0-9a-f]{64}$`
type Fingerprint string

// MachineSpec identifies the node.
//
// +kubebuilder:validation:XValidation:rule="has(self.state) || !has(oldSelf.state)",message="spec.state cannot be left out; use tec reset to lower it"
type MachineSpec struct {
	// The node's id, usually a UUID. Its disk key is in the Secret of this name,
	// and is served as default/ID/root.
	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="Value is immutable"
	ID string `json:"id"`

	// The administrator's choice of attestation key: the status.fingerprint of
	// an AttestationKey that names this Machine. It replaces any earlier binding,
	// and gives that TPM this disk. Unset, the first key to register is bound.
	// +optional
	AttestationKeyFingerprint Fingerprint `json:"attestationKeyFingerprint,omitempty"`

	// Raise this, as "tec rotate" does, to give the node a new disk key. The old one is
	// retired only when the node has confirmed the new.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self >= oldSelf",message="Value cannot be lowered"
	KeyGeneration KeyGeneration `json:"keyGeneration,omitempty"`

	// What the broker and tec have recorded of the node. The operator adds it if it is missing.
	// +optional
	State *MachineState `json:"state,omitempty"`
}

// MachineState decides, beside the binding, who gets a Machine's key and when an old one is
// deleted. It is in the spec because many tools restore an object without its status. Use
// Machine.State and SetState, which also serve a Machine of format 1.
type MachineState struct {
	// True until the disk key first leaves the cluster. The defaults of the boot policy apply until then.
	// +optional
	New bool `json:"new,omitempty"`

	// The join token that the node enrolled with.
	// +optional
	Token TokenID `json:"token,omitempty"`

	// How the node reaches the broker. The operator adds it if it is missing.
	// +optional
	Scheme Scheme `json:"scheme,omitempty"`

	// While true, nobody gets the disk key. "tec revoke --machine" sets it.
	// +optional
	Revoked bool `json:"revoked,omitempty"`

	// The most that the node has proven of a boot. One that proves less is refused.
	// +optional
	Proven *Proven `json:"proven,omitempty"`

	// The identity of the node's encrypted volume, which its initramfs extends PCR 15 with. The node
	// reports it once, and only "tec reset --volume" lets it report another.
	// +optional
	Volume Digest `json:"volume,omitempty"`

	// The Node that this Machine is. It is set at its first join, or by "tec approve --join", and only "tec reset --node" frees it.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="Value is fixed; use tec reset --node"
	Node string `json:"node,omitempty"`

	// The attestation key or vTPM of which an administrator says that it is in a real TPM, and may join the cluster.
	// +optional
	MayJoin Fingerprint `json:"mayJoin,omitempty"`

	// True if Ignition fetched its config. That registers a key within minutes, unless it reboots and fetches another.
	// +optional
	Ignition bool `json:"ignition,omitempty"`

	// The confidential VM's vTPM that alone gets the disk key, or none to shut every key out.
	// The broker sets it once, and only an administrator changes it.
	// +optional
	VTPM VTPMKey `json:"vtpm,omitempty"`

	// Until then, a Machine that has no vTPM takes the first that proves an approved boot.
	// +optional
	VTPMOpenUntil *metav1.Time `json:"vtpmOpenUntil,omitempty"`

	// When the node first got its key on an event log. From then on it is refused without one.
	// +optional
	EventLogSince *metav1.Time `json:"eventLogSince,omitempty"`

	// The last key that the node has proven to open its disks. The key before it is retired.
	// +optional
	ConfirmedKeyGeneration KeyGeneration `json:"confirmedKeyGeneration,omitempty"`

	// The last choice of an attestation key or a vTPM that was made with tec.
	// +optional
	KeyChosenBy KeyChoice `json:"keyChosenBy,omitzero"`
}

// Scheme is that of the broker's URL in a node's LUKS token.
//
// +kubebuilder:validation:Enum=http;https
type Scheme string

// The schemes.
const (
	HTTP  Scheme = "http"
	HTTPS Scheme = "https"
)

// Proven only grows, until "tec reset" lowers it.
type Proven struct {
	// An event log has shown Secure Boot to be on.
	// +optional
	SecureBoot bool `json:"secureBoot,omitempty"`

	// The node has booted a UKI.
	// +optional
	UKI bool `json:"uki,omitempty"`

	// An image has vouched for its initramfs.
	// +optional
	Initramfs bool `json:"initramfs,omitempty"`

	// Its command line has held the root to a digest.
	// +optional
	VerifiedRoot bool `json:"verifiedRoot,omitempty"`

	// Nothing that GRUB read before the kernel could have been another kernel and initramfs.
	// +optional
	GRUBFiles bool `json:"grubFiles,omitempty"`

	// The Secure Boot signers of its first boot, and of the approved images that it has booted since.
	// Unset, they are not known yet.
	// +optional
	// +listType=atomic
	Signers []Digest `json:"signers,omitzero"`

	// The one boot in which it may run Ignition, until a later boot gets the key.
	// +optional
	FirstBoot BootID `json:"firstBoot,omitempty"`
}

// VTPMKey is the Fingerprint of a vTPM's attestation key, or NoVTPM.
//
// +kubebuilder:validation:Pattern=`^(none|sha256:[0-9a-f]{64})$`
type VTPMKey string

// NoVTPM binds a Machine to a vTPM that does not exist.
const NoVTPM VTPMKey = "none"

// KeyChoice names the key too, so that a later choice by other means is not put down to this user.
type KeyChoice struct {
	// The key that was chosen.
	Fingerprint Fingerprint `json:"fingerprint"`

	// Who chose it, as the API server names them.
	// +optional
	User string `json:"user,omitempty"`
}

// MachineStatus is written by the operator and the servers, each field by one.
type MachineStatus struct {
	// Ready is false if the node's next boot would be refused. KeyReady says whether the disk key exists. Attested is the outcome of the
	// node's last request for it.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// The record that this Machine has a disk key. Only a rotation gives it another.
	// +optional
	Key *KeyRecord `json:"key,omitempty"`

	// The key that a rotation has staged, until the node confirms it.
	// +optional
	NextKey *KeyRecord `json:"nextKey,omitempty"`

	// The checksum of the last staged key that went into a backup.
	// +optional
	BackedUpKey string `json:"backedUpKey,omitempty"`

	// The attestation keys that it was bound to before, the latest last. Eight are kept.
	// +optional
	// +listType=atomic
	PastBindings []PastBinding `json:"pastBindings,omitempty"`

	// The one attestation key that may ask for the disk key. This record
	// outlives the AttestationKey.
	// +optional
	Binding *Binding `json:"binding,omitempty"`

	// The TPMs that have shown this Machine's disk, and wait for "tec approve --key".
	// +optional
	// +listType=atomic
	NewTPMs []NewTPM `json:"newTPMs,omitempty"`

	// Since when the bound key has had no AttestationKey, so that the node is refused.
	// +optional
	UnregisteredSince *metav1.Time `json:"unregisteredSince,omitempty"`

	// The ApprovedImage whose kernel the node ran when it last got its key, if only one has that kernel and initramfs.
	// +optional
	Image string `json:"image,omitempty"`

	// If several have, no boot can tell them apart. These are up to eight of them.
	// +optional
	// +listType=atomic
	PossibleImages []string `json:"possibleImages,omitempty"`

	// The image, or the possible images, of the kernel that it ran before that. It would roll back to those.
	// +optional
	// +listType=atomic
	PreviousImages []string `json:"previousImages,omitempty"`

	// What that boot held its root to, if anything.
	// +optional
	VerifiedRoot VerifiedRoot `json:"verifiedRoot,omitempty"`

	// The ApprovedImage whose boot loaders it ran then, if that is another.
	// +optional
	LoaderImage string `json:"loaderImage,omitempty"`

	// When the node last got its key. While the outcome stays the same, this is
	// refreshed at most every ten minutes.
	// +optional
	LastAttestationTime *metav1.Time `json:"lastAttestationTime,omitempty"`

	// When a node that has never had its key last asked in vain, to within ten minutes. Its Machine expires only once it stops.
	// +optional
	LastRequestTime *metav1.Time `json:"lastRequestTime,omitempty"`

	// Set once the running node has attested. It is written only when it changes; the Lease of the Machine's name has the time.
	// +optional
	Heartbeat *Heartbeat `json:"heartbeat,omitempty"`

	// Which server this is.
	// +optional
	Host Host `json:"host,omitzero"`

	// The outcomes of its last five boots, the latest last.
	// +optional
	// +listType=atomic
	RecentBoots []RecentBoot `json:"recentBoots,omitempty"`

	// The last boot that a broker has judged, for "tec explain" and the condition Ready.
	// +optional
	LastBoot *BootRecord `json:"lastBoot,omitempty"`
}

// KeyRecord identifies a disk key without revealing it.
type KeyRecord struct {
	// A one-way checksum, which tells the right key from any other.
	Checksum string `json:"checksum"`

	// Which of the Machine's keys this is. From 1 on, it is in the Secret ID.key-N, and
	// is served as default/ID/root-N.
	// +optional
	Generation KeyGeneration `json:"generation,omitempty"`

	// The generation that it was staged to replace.
	// +optional
	Replaces KeyGeneration `json:"replaces,omitempty"`

	// The UID of the Machine that the key was made for. If it is not this one's,
	// as after a restore or a takeover, a disk may depend on the key already.
	// +optional
	GeneratedFor types.UID `json:"generatedFor,omitempty"`
}

// Binding ties a Machine to a TPM's attestation key.
type Binding struct {
	// The bound key.
	Fingerprint Fingerprint `json:"fingerprint"`

	// That key as PEM, so that a deleted Machine can come back without its AttestationKey.
	// +optional
	PublicKey string `json:"publicKey,omitempty"`

	// The endorsement key of its TPM, if that was proven.
	// +optional
	EK Fingerprint `json:"ek,omitempty"`

	// The VM that has that TPM, if one of enrollment.google.endorsementCAs says so.
	// +optional
	Instance Instance `json:"instance,omitzero"`

	// When it was bound.
	Time metav1.Time `json:"time"`
}

// NewTPM asks to take the place of a Machine's TPM.
type NewTPM struct {
	// The name of its AttestationKey.
	AttestationKey string `json:"attestationKey"`

	// That key, as the node's console shows it.
	Fingerprint Fingerprint `json:"fingerprint"`

	// Its endorsement key, if that was proven.
	// +optional
	EK Fingerprint `json:"ek,omitempty"`
}

// Instance is a VM on Google Compute Engine, as its vTPM's certificate names it.
type Instance struct {
	// Its project's id.
	Project string `json:"project"`

	// That project's number.
	ProjectNumber string `json:"projectNumber"`

	// Its zone.
	Zone string `json:"zone"`

	// Its name when the certificate was issued.
	Name string `json:"name"`

	// Its numeric id.
	ID string `json:"id"`
}

// Pending reports whether the Machine has the registration server's label,
// which says that its key has never left the cluster.
func (m *Machine) Pending() bool {
	return m.Labels[PendingLabel] == "true"
}

// Holder is the key that has the Machine: its vTPM's, or else the one in its binding. It is "" if there is none.
func (m *Machine) Holder() Fingerprint {
	if vtpm := m.State().VTPM; vtpm == NoVTPM {
		return ""
	} else if vtpm != "" || m.Status.Binding == nil {
		return Fingerprint(vtpm)
	}
	return m.Status.Binding.Fingerprint
}

// HadKey reports whether the disk key may have left the cluster, under this operator or an earlier one.
func (m *Machine) HadKey() bool { return !m.Pending() && !m.State().New }

// RefreshInterval is how often a time in the status is written again while nothing else changes.
const RefreshInterval = 10 * time.Minute

// RequestLag is how much later than LastRequestTime a request may have come. It grows with the wait, up to RefreshInterval.
func (m *Machine) RequestLag() time.Duration {
	return min(max(m.Status.LastRequestTime.Sub(m.CreationTimestamp.Time), 5*time.Second), RefreshInterval)
}

// RequestIsNews reports whether a request that has come to nothing must be noted in LastRequestTime.
func (m *Machine) RequestIsNews(now time.Time) bool {
	last := m.Status.LastRequestTime
	return m.Pending() && m.Migrated() && (last == nil || now.Sub(last.Time) >= m.RequestLag())
}

// JustEnrolled reports whether our registration server created this very object, and its key has
// never left. The pending label alone cannot say so: it comes back with a restored copy. The API
// server's own note of who wrote, and when, can. A cache drops that note, so m must be a live read.
func (m *Machine) JustEnrolled() bool {
	return m.Pending() && slices.ContainsFunc(m.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		// Admission webhooks run between the two timestamps.
		return entry.Manager == EnrollManager && entry.Time != nil && m.CreationTimestamp.Sub(entry.Time.Time).Abs() < time.Minute
	})
}

// KeyIsItsOwn reports whether the key on record was made for this very object,
// and not found by it.
func (m *Machine) KeyIsItsOwn() bool {
	return m.Status.Key != nil && m.Status.Key.GeneratedFor == m.UID
}

// KernelImages are those whose kernel the node may have run when it last got its key.
func (s *MachineStatus) KernelImages() []string {
	if s.Image != "" {
		return []string{s.Image}
	}
	return s.PossibleImages
}

// BoundTo reports whether the Machine is bound to the given key.
func (m *Machine) BoundTo(key Fingerprint) bool {
	return m.Status.Binding != nil && m.Status.Binding.Fingerprint == key
}

// Chose reports whether the Machine is bound to the key, or an administrator wants it to be.
func (m *Machine) Chose(key Fingerprint) bool {
	return m.BoundTo(key) || m.Spec.AttestationKeyFingerprint == key
}

// MachineName is the name that the registration server gives a Machine.
func MachineName(id string) string { return "machine-" + id }

// ReasonRebound is a warning event about a Machine that was given to another TPM.
const ReasonRebound Reason = "Rebound"

// PastBinding is an attestation key that a Machine was bound to before.
type PastBinding struct {
	// The key.
	Fingerprint Fingerprint `json:"fingerprint"`

	// When another took its place.
	Until metav1.Time `json:"until"`

	// Who chose that other, if they used tec.
	// +optional
	ReplacedBy string `json:"replacedBy,omitempty"`
}
