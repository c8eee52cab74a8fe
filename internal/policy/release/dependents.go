package release

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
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

// InUse names the images that some Machine boots, or would roll back to. unseen, unless empty, is a Machine
// that may have a disk, and of which that is not known. A Trustee tells us of no boot.
func (r *Rules) InUse(machines []*v1alpha1.Machine) (images sets.Set[string], unseen string) {
	images = sets.New[string]()
	for _, m := range machines {
		if m.DeletionTimestamp != nil {
			continue
		}
		var v bootpolicy.Verdict
		if m.Status.LastBoot != nil {
			started, _ := boot.Rewound(m.Status.LastBoot)
			v = r.policy.Judge(started)
		}
		if v.Allowed() {
			images.Insert(v.Kernel.Name, v.Loaders.Name)
		}
		// The status names the boot that last got its key. If that is the same one, one of several alike images is enough.
		if named := m.Status.KernelImages(); !v.Allowed() || !slices.Contains(named, v.Kernel.Name) {
			images.Insert(named...).Insert(m.Status.LoaderImage)
		}
		if images.Insert(m.Status.PreviousImages...); (r.spec.UsesTrustee() || (!v.Allowed() && len(m.Status.KernelImages()) == 0)) && m.HadKey() && (unseen == "" || m.Name < unseen) {
			unseen = m.Name
		}
	}
	return images, unseen
}
