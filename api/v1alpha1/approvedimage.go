package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ApprovedImage lets nodes that boot one OS image have their disk keys.
// Deleting it withdraws that approval at once.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=aimg,categories=tec
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Approved by",type=string,JSONPath=`.spec.approvedBy`,priority=1
// +kubebuilder:printcolumn:name="Signed by",type=string,JSONPath=`.status.signature.signer`,priority=1
// +kubebuilder:printcolumn:name="Source",type=string,JSONPath=`.status.source`,priority=1
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.spec.image`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type ApprovedImage struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec ApprovedImageSpec `json:"spec"`
	// +optional
	Status ApprovedImageStatus `json:"status,omitzero"`
}

// ApprovedImageList is a list of ApprovedImages.
//
// +kubebuilder:object:root=true
type ApprovedImageList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []ApprovedImage `json:"items"`
}

// ApprovedImageSpec names the image.
//
// +kubebuilder:validation:XValidation:rule="!has(self.approvedBy) || (has(oldSelf.approvedBy) && self.approvedBy == oldSelf.approvedBy)",message="approvedBy is set only at creation"
// +kubebuilder:validation:XValidation:rule="has(self.approvedBy) || !has(oldSelf.approvedBy)",message="approvedBy cannot be removed"
type ApprovedImageSpec struct {
	// The bootable container image, by digest: registry/name@sha256:HEX.
	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="Value is immutable"
	// +kubebuilder:validation:XValidation:rule="self.contains('@sha256:')",message="Image must be provided with a digest"
	Image string `json:"image"`

	// Who approved it, as the API server names them. "tec approve" sets it, and the guard refuses another's name.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	ApprovedBy string `json:"approvedBy,omitempty"`

	// Secrets in this namespace with credentials for its registry. Each must exist.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`

	// Approve the image although it cannot vouch for its initramfs, as when it has only a label.
	// Whoever writes the boot partition of a node that boots it can then have that node's key.
	// +optional
	TrustLabel bool `json:"trustLabel,omitempty"`
}

// SecretReference names a Secret in the same namespace.
type SecretReference struct {
	// Its name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// MeasurementSource says where an image's measurements came from.
type MeasurementSource string

// The sources of measurements.
const (
	// SourceLabel is the image's org.coreos.pcrs label.
	SourceLabel MeasurementSource = "Label"
	// SourceLayers is the boot files in the image.
	SourceLayers MeasurementSource = "Layers"
	// SourceLabelAndLayers is the label, and what the boot files add to it.
	SourceLabelAndLayers MeasurementSource = "LabelAndLayers"
	// SourceInherited is an entry that another operator left in image-pcrs.
	SourceInherited MeasurementSource = "Inherited"
)

// LayersState says how far the operator has come with an image's layers.
type LayersState string

// The states of an image's layers.
const (
	// LayersReading: the first attempt is under way.
	LayersReading LayersState = "Reading"
	// LayersUnreachable: an attempt has failed, and more follow.
	LayersUnreachable LayersState = "Unreachable"
	// LayersRead: they have given all that they can.
	LayersRead LayersState = "Read"
)

// ImageStanding qualifies the approval of an image that has been measured. Most have none.
type ImageStanding string

// The standings.
const (
	ImageWithheld    ImageStanding = "Withheld"
	ImageProvisional ImageStanding = "Provisional"
	ImageInherited   ImageStanding = "Inherited"
)

// ApprovedImageStatus is written by the operator.
type ApprovedImageStatus struct {
	// Committed is true once nodes may boot this image.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// +optional
	Measurements *Measurements `json:"measurements,omitempty"`

	// Who has signed it, if the cluster object has a signature policy.
	// +optional
	Signature *ImageSignature `json:"signature,omitempty"`

	// Where the measurements came from: Label, Layers, LabelAndLayers or Inherited.
	// +optional
	Source MeasurementSource `json:"source,omitempty"`

	// For an image that cannot vouch for its initramfs: Withheld while it needs spec.trustLabel,
	// and Provisional while it is approved only for that, or for want of a cluster object.
	// Inherited while one that an earlier operator approved is measured again.
	// +optional
	Standing ImageStanding `json:"standing,omitempty"`

	// Whether the layers have been read: Reading, Unreachable or Read. A label
	// commits the image before they are.
	// +optional
	Layers LayersState `json:"layers,omitempty"`

	// How far the download has come, while one is under way.
	// +optional
	Progress *Progress `json:"progress,omitempty"`

	// When the image was first measured.
	// +optional
	FirstSeen *metav1.Time `json:"firstSeen,omitempty"`
}

// Progress counts the bytes of an image's layers, as they are stored.
type Progress struct {
	// How many have been read.
	ReadBytes int64 `json:"readBytes"`
	// How many there are.
	TotalBytes int64 `json:"totalBytes"`
}

// Approves reports whether nodes may boot the image now.
func (a *ApprovedImage) Approves() bool {
	return a.DeletionTimestamp == nil && a.Status.Measurements != nil && a.Status.Standing != ImageWithheld && !a.Status.Signature.Refuses()
}
