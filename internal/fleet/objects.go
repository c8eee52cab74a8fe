package fleet

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Objects are a namespace's, whole. They are part of the backup's format.
type Objects struct {
	// Cluster is the active one, or nil.
	Cluster         *kube.Cluster              `json:"cluster,omitempty"`
	Images          []*v1alpha1.ApprovedImage  `json:"approvedImages,omitempty"`
	Machines        []*v1alpha1.Machine        `json:"machines,omitempty"`
	AttestationKeys []*v1alpha1.AttestationKey `json:"attestationKeys,omitempty"`
	Secrets         []*corev1.Secret           `json:"secrets,omitempty"`
}
