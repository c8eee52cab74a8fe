// Package fleet reads a namespace's objects as all our programs must: which cluster object
// counts, which Machine an id stands for, and when an object may leave format 1.
package fleet

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Objects are a namespace's, whole. They are part of the backup's format.
type Objects struct {
	// Cluster is the active one, or nil.
	Cluster *kube.Cluster             `json:"cluster,omitempty"`
	Images  []*v1alpha1.ApprovedImage `json:"approvedImages,omitempty"`
	// Sources are left out by Read.
	Sources         []*v1alpha1.ImageSource    `json:"imageSources,omitempty"`
	Machines        []*v1alpha1.Machine        `json:"machines,omitempty"`
	AttestationKeys []*v1alpha1.AttestationKey `json:"attestationKeys,omitempty"`
	Secrets         []*corev1.Secret           `json:"secrets,omitempty"`
}

// Read lists the kinds that decide who gets a key, and no Secret.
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

// ReadSources gives none on a cluster that does not have their CRD yet.
func ReadSources(ctx context.Context, list kube.Lister) ([]*v1alpha1.ImageSource, error) {
	var sources v1alpha1.ImageSourceList
	if err := list(ctx, &sources); err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	return kube.Pointers(sources.Items), nil
}
