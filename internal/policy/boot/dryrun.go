package boot

import "github.com/tecoperator/tec-operator/api/v1alpha1"

// Of is the policy that a broker would build from these objects.
func Of(images []*v1alpha1.ApprovedImage, spec v1alpha1.BootPolicy) *Policy {
	var approvals []Image
	for _, image := range images {
		if approval, counts := ImageOf(image); counts {
			approvals = append(approvals, approval)
		}
	}
	return New(approvals, spec)
}
