package boot

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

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

// Dependents names the Machines that last got their key through one of the images going, and whose
// boot the other images are not known to cover.
func Dependents(going []string, images []*v1alpha1.ApprovedImage, spec v1alpha1.BootPolicy, machines []*v1alpha1.Machine) (names []string) {
	others := Of(slices.DeleteFunc(slices.Clone(images), func(a *v1alpha1.ApprovedImage) bool { return slices.Contains(going, a.Name) }), spec)
	for _, m := range machines {
		used := m.DeletionTimestamp == nil && (slices.Contains(going, m.Status.Image) || slices.Contains(going, m.Status.LoaderImage))
		if used && (m.Status.LastBoot == nil || !others.Judge(m.Status.LastBoot).Allowed()) {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return names
}
