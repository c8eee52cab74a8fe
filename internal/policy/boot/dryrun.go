package boot

import "github.com/tecoperator/tec-operator/api/v1alpha1"

// ImagesOf gives the approvals among these objects.
func ImagesOf(images []*v1alpha1.ApprovedImage) (approvals []Image) {
	for _, image := range images {
		if approval, counts := ImageOf(image); counts {
			approvals = append(approvals, approval)
		}
	}
	return approvals
}

// Of is the policy that a broker would build from these objects.
func Of(images []*v1alpha1.ApprovedImage, spec v1alpha1.BootPolicy) *Policy {
	return New(ImagesOf(images), spec)
}
