package release

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// Dependents names the Machines that last got their key through one of the images going, and whose
// boot the other images are not known to cover.
func Dependents(going []string, images []*v1alpha1.ApprovedImage, spec v1alpha1.BootPolicy, machines []*v1alpha1.Machine) (names []string) {
	others := bootpolicy.Of(slices.DeleteFunc(slices.Clone(images), func(a *v1alpha1.ApprovedImage) bool { return slices.Contains(going, a.Name) }), spec)
	covered := func(m *v1alpha1.Machine) bool {
		return HoldTo(m, v1alpha1.Required{}, others.Judge(m.Status.LastBoot)).Allowed()
	}
	for _, m := range machines {
		named := append([]string{m.Status.Image, m.Status.LoaderImage}, m.Status.PossibleImages...)
		used := m.DeletionTimestamp == nil && (len(m.Status.PossibleImages) == bootpolicy.MaxAlike ||
			slices.ContainsFunc(named, func(name string) bool { return slices.Contains(going, name) }))
		if used && (m.Status.LastBoot == nil || !covered(m)) {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return names
}
