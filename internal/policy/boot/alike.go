package boot

import (
	"reflect"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// MaxAlike is how many images a verdict names. They travel in the session's cookie.
const MaxAlike = 8

// sameKernel is true unless the initramfs tells the two apart.
func sameKernel(a, b v1alpha1.Kernel) bool {
	return a.Digest == b.Digest && (a.Initramfs == b.Initramfs || a.Initramfs == "" || b.Initramfs == "")
}

// alike names the images that a boot of c may be of, if there are several. matches have its PCR 4.
func (c *candidate) alike(matches []*candidate) []string {
	var names []string
	for _, other := range matches {
		// A node is taken to run one image's loaders with its own kernel whenever that can be.
		if c.loaders == c.kernel && other.loaders != other.kernel {
			continue
		}
		switch {
		case c.Kernel != nil && other.Kernel != nil && sameKernel(*c.Kernel, *other.Kernel),
			c.UKI != nil && other.UKI != nil && c.UKI.Digest == other.UKI.Digest,
			c.verbatim != nil && reflect.DeepEqual(c.verbatim, other.verbatim):
			names = append(names, other.kernel.Name)
		}
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > 1 {
		return names[:min(len(names), MaxAlike)]
	}
	return nil
}

// Alike names the other approved images that have a kernel and initramfs, or a UKI, of this one. While any of them
// is approved, so is a boot of this one.
func Alike(image *v1alpha1.ApprovedImage, all []*v1alpha1.ApprovedImage) (names []string) {
	a := image.Status.Measurements
	for _, other := range all {
		if b := other.Status.Measurements; a != nil && other.Name != image.Name && other.Approves() &&
			(share(a.Kernels, b.Kernels, sameKernel) ||
				share(a.UKIs, b.UKIs, func(x, y v1alpha1.UKI) bool { return x.Digest == y.Digest }) ||
				share(a.Verbatim, b.Verbatim, func(x, y v1alpha1.VerbatimBoot) bool { return reflect.DeepEqual(x, y) })) {
			names = append(names, other.Name)
		}
	}
	slices.Sort(names)
	return names
}

func share[T any](a, b []T, same func(T, T) bool) bool {
	return slices.ContainsFunc(a, func(x T) bool { return slices.ContainsFunc(b, func(y T) bool { return same(x, y) }) })
}
