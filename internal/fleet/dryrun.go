package fleet

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// PolicyOf is the policy that a broker would build from these objects.
func PolicyOf(images []v1alpha1.ApprovedImage, spec v1alpha1.BootPolicy) *bootpolicy.Policy {
	var approvals []bootpolicy.Image
	for i := range images {
		if approval, counts := bootpolicy.ImageOf(&images[i]); counts {
			approvals = append(approvals, approval)
		}
	}
	return bootpolicy.New(approvals, spec)
}

// Dependents names the Machines that last got their key through one of the images going, and whose
// boot the other images are not known to cover.
func Dependents(going []string, images []v1alpha1.ApprovedImage, spec v1alpha1.BootPolicy, machines []v1alpha1.Machine) (names []string) {
	others := PolicyOf(slices.DeleteFunc(slices.Clone(images), func(a v1alpha1.ApprovedImage) bool { return slices.Contains(going, a.Name) }), spec)
	for _, m := range machines {
		used := m.DeletionTimestamp == nil && (slices.Contains(going, m.Status.Image) || slices.Contains(going, m.Status.LoaderImage))
		if used && (m.Status.LastBoot == nil || !others.Judge(m.Status.LastBoot).Allowed()) {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return names
}
