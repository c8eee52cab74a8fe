// Package v1alpha1 holds the kinds of the trusted-execution-clusters.io
// API. Everything beyond the upstream operator's fields is optional.
//
// +kubebuilder:object:generate=true
// +groupName=trusted-execution-clusters.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Group is the API group, and the prefix of our labels and annotations.
const Group = "trusted-execution-clusters.io"

// The kinds, as owner references spell them.
const (
	ClusterKind        = "TrustedExecutionCluster"
	ApprovedImageKind  = "ApprovedImage"
	ImageSourceKind    = "ImageSource"
	MachineKind        = "Machine"
	AttestationKeyKind = "AttestationKey"
)

// GroupVersion identifies this API.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}

// AddToScheme registers the kinds.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion,
		&TrustedExecutionCluster{}, &TrustedExecutionClusterList{},
		&ApprovedImage{}, &ApprovedImageList{},
		&ImageSource{}, &ImageSourceList{},
		&Machine{}, &MachineList{},
		&AttestationKey{}, &AttestationKeyList{},
	)
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}
