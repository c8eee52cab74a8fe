package boot

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Merge pools the parts of several sets of measurements.
func Merge(all ...*v1alpha1.Measurements) *v1alpha1.Measurements {
	merged := &v1alpha1.Measurements{}
	for _, m := range all {
		merged.Loaders = appendNew(merged.Loaders, m.Loaders...)
		merged.Kernels = appendNew(merged.Kernels, m.Kernels...)
		merged.UKIs = appendNew(merged.UKIs, m.UKIs...)
		merged.Verbatim = appendNew(merged.Verbatim, m.Verbatim...)
	}
	return merged
}

// Complete gives what an image's files say, and of its label only what they leave out.
func Complete(label, files *v1alpha1.Measurements) *v1alpha1.Measurements {
	rest := label.DeepCopy()
	for i, l := range rest.Loaders {
		for _, full := range files.Loaders {
			if full.Shim == l.Shim && full.GRUB == l.GRUB && full.SystemdBoot == l.SystemdBoot {
				// The label's PCR 14 stands: it may include a machine owner's keys.
				if rest.Loaders[i] = full; len(l.MOK) > 0 {
					rest.Loaders[i].MOK = l.MOK
				}
			}
		}
	}
	// A label names no program, so it may have taken a UKI's chain for GRUB's.
	rest.Loaders = slices.DeleteFunc(rest.Loaders, func(l v1alpha1.Loaders) bool {
		return slices.ContainsFunc(files.UKIs, func(u v1alpha1.UKI) bool { return u.Digest == l.GRUB })
	})
	return Overruled(Merge(rest, files))
}

// Overruled drops what only a label says, wherever files give a part of the same kind. An image
// inherits its base's label, whose kernel it may have replaced.
func Overruled(m *v1alpha1.Measurements) *v1alpha1.Measurements {
	labelledKernel := func(k v1alpha1.Kernel) bool { return k.File == "" }
	labelledLoaders := func(l v1alpha1.Loaders) bool { return l.SystemdBoot == "" && len(l.SBATLevels)+len(l.VendorKeys) == 0 }
	kernels, loaders := slices.DeleteFunc(slices.Clone(m.Kernels), labelledKernel), slices.DeleteFunc(slices.Clone(m.Loaders), labelledLoaders)
	kept := *m
	if len(kernels)+len(m.UKIs) > 0 {
		kept.Kernels, kept.Verbatim = kernels, nil
	}
	if len(loaders) > 0 {
		kept.Loaders = loaders
	}
	return &kept
}

// Vouches reports whether the image gives the initramfs of any kernel that it has.
func Vouches(m *v1alpha1.Measurements) bool {
	return slices.ContainsFunc(m.Kernels, func(k v1alpha1.Kernel) bool { return k.Initramfs != "" }) ||
		slices.ContainsFunc(m.UKIs, func(u v1alpha1.UKI) bool { return SectionDigest(u, InitrdSection) != "" })
}

// WithoutStrayKernels drops the kernel that an image's UKI was built from: any kernel
// if the image has no GRUB, and else one with no initramfs. GRUB could otherwise
// start it with the command line and the initramfs that the UKI was meant to fix.
func WithoutStrayKernels(m *v1alpha1.Measurements) *v1alpha1.Measurements {
	hasGRUB := slices.ContainsFunc(m.Loaders, func(l v1alpha1.Loaders) bool { return l.GRUB != "" })
	m = m.DeepCopy()
	m.Kernels = slices.DeleteFunc(m.Kernels, func(k v1alpha1.Kernel) bool {
		return !hasGRUB || (len(m.UKIs) > 0 && k.File != "" && k.Initramfs == "")
	})
	return m
}

// VerbatimEvents are a labelled boot's digests for one register, or nil.
func VerbatimEvents(v v1alpha1.VerbatimBoot, pcr int32) []Digest {
	for _, r := range v.PCRs {
		if r.PCR == pcr {
			return r.Events
		}
	}
	return nil
}

// Unproven lists what an attestation cannot show of a node that boots the image,
// even with an event log.
func Unproven(m *v1alpha1.Measurements) (gaps []string) {
	for _, l := range m.Loaders {
		if l.Shim != "" && len(l.MOK) == 0 {
			gaps = appendNew(gaps, "shim's machine owner keys, since its label has no PCR 14")
		}
	}
	for _, k := range m.Kernels {
		if k.File == "" {
			gaps = appendNew(gaps, "the initramfs, which a label does not cover")
		} else if k.Initramfs == "" {
			gaps = appendNew(gaps, "the initramfs of kernel "+k.Version+", for which the image has no initramfs.img or initrd.img")
		}
	}
	for _, u := range m.UKIs {
		if SectionDigest(u, InitrdSection) == "" {
			gaps = appendNew(gaps, "the initramfs of "+u.Name+", which has no .initrd section")
		}
	}
	if len(m.Verbatim) > 0 {
		gaps = append(gaps, "all but the registers in its label, such as an initramfs or a command line from the boot partition")
	}
	return gaps
}
