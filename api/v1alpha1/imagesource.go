package v1alpha1

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ImageSource follows a repository, and approves each new image there that meets the signature policy. It owns
// those ApprovedImages, so deleting it withdraws them, unless --cascade=orphan is given.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=isrc,categories=tec
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 50",message="The name may have 50 characters"
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Newest",type=string,JSONPath=`.status.newest.tag`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Repository",type=string,JSONPath=`.spec.repository`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type ImageSource struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec ImageSourceSpec `json:"spec"`
	// +optional
	Status ImageSourceStatus `json:"status,omitzero"`
}

// ImageSourceList is a list of ImageSources.
//
// +kubebuilder:object:root=true
type ImageSourceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []ImageSource `json:"items"`
}

// ImageSourceSpec says what to follow.
//
// +kubebuilder:validation:XValidation:rule="has(self.tag) != has(self.semver)",message="Give either tag or semver"
type ImageSourceSpec struct {
	// The repository, as registry/name, with no tag. The cluster object's spec.signatures must name it.
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:Pattern=`^[^\s/@*]+(/[a-z0-9._-]+)+$`
	Repository string `json:"repository"`

	// A tag that moves, such as stable.
	// +optional
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9_][A-Za-z0-9._-]{0,127}$`
	Tag string `json:"tag,omitempty"`

	// Or a range of versions, such as ">=1.2.0 <2.0.0" or "1.x", whose highest is followed. A tag may begin with v.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Semver string `json:"semver,omitempty"`

	// How many of the newest images stay approved, beside those that Machines need. Defaults to 3.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Keep int32 `json:"keep,omitempty"`

	// How often the registry is asked, give or take a tenth. Defaults to 300.
	// +optional
	// +kubebuilder:validation:Minimum=1
	IntervalSeconds int32 `json:"intervalSeconds,omitempty"`

	// Secrets in this namespace with credentials for the registry.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	ImagePullSecrets []SecretReference `json:"imagePullSecrets,omitempty"`
}

// Kept is how many of the newest images stay.
func (s ImageSourceSpec) Kept() int { return int(cmp.Or(s.Keep, 3)) }

// Interval is the mean time between polls.
func (s ImageSourceSpec) Interval() time.Duration {
	return time.Duration(cmp.Or(s.IntervalSeconds, 300)) * time.Second
}

// Following is what is followed, as one string.
func (s ImageSourceSpec) Following() string { return s.Repository + ":" + s.Tag + s.Semver }

// ImageSourceStatus is written by the operator.
type ImageSourceStatus struct {
	// Ready is true while what it saw last is approved. Otherwise it says why not.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// What the tag, or the highest version, named at the last poll that was answered.
	// +optional
	LastSeen *TaggedImage `json:"lastSeen,omitempty"`

	// The last image that it approved. It approves no older one.
	// +optional
	Newest *TaggedImage `json:"newest,omitempty"`

	// What it was following then. After you change that, it may go back.
	// +optional
	Following string `json:"following,omitempty"`

	// The last 256 images that it approved, the newest last. It approves none a second time.
	// +optional
	// +listType=atomic
	Approved []Digest `json:"approved,omitempty"`
}

// TaggedImage is what a tag has named.
//
// +structType=atomic
type TaggedImage struct {
	// The tag.
	Tag string `json:"tag"`
	// The image's digest.
	Digest Digest `json:"digest"`
	// When it was built, by its own config.
	// +optional
	Built *metav1.Time `json:"built,omitempty"`
}

// ImageSourceLabel is on each ApprovedImage that a source has made, and names that. It outlasts the owner reference, as in a restore.
const ImageSourceLabel = Group + "/source"

// The reasons of an ImageSource's Ready, beside ReasonNotSigned and those of its newest image.
const (
	ReasonNoSignaturePolicy Reason = "NoSignaturePolicy"
	ReasonPollFailed        Reason = "PollFailed"
	ReasonOlderImage        Reason = "OlderImage"
	ReasonImageRevoked      Reason = "ImageRevoked"
)
