// Package fleet reads a namespace's objects as all our programs must: which cluster object
// counts, which Machine an id stands for, and when an object may leave format 1.
package fleet

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

// Read lists our four kinds, and no Secret.
func Read(ctx context.Context, list kube.Lister) (Objects, error) {
	var (
		clusters v1alpha1.TrustedExecutionClusterList
		images   v1alpha1.ApprovedImageList
		machines v1alpha1.MachineList
		aks      v1alpha1.AttestationKeyList
	)
	for _, into := range []client.ObjectList{&clusters, &images, &machines, &aks} {
		if err := list(ctx, into); err != nil {
			return Objects{}, err
		}
	}
	return Objects{
		Cluster: Active(clusters.Items), Images: kube.Pointers(images.Items),
		Machines: kube.Pointers(machines.Items), AttestationKeys: kube.Pointers(aks.Items),
	}, nil
}
