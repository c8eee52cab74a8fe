package boot

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// maxLoaderSets keeps an image's status, and the combinations of all images, small.
const maxLoaderSets = 64

// Measure turns an image's boot files into its measurements. It lists each kernel,
// whether or not the image has loaders for it.
func Measure(files Files) (*v1alpha1.Measurements, error) {
	m := &v1alpha1.Measurements{}
	for _, k := range files.Kernels {
		pe, err := k.program().PE()
		if err != nil {
			return nil, err
		}
		kernel := v1alpha1.Kernel{Version: k.Version, Digest: pe.Authenticode, File: k.program().SHA256}
		if k.Initramfs != nil {
			kernel.Initramfs = k.Initramfs.SHA256
		}
		// Builds of GRUB differ on whether they measure a gzip file before or after unpacking it.
		// Someone who writes the boot partition gains nothing: either digest fixes every byte that runs.
		stored := kernel
		stored.File = k.Kernel.SHA256
		m.Kernels = appendNew(m.Kernels, kernel, stored)
	}
	for _, file := range files.UKIs {
		boots, err := measureUKI(file, files.AddOns[file.Path])
		if err != nil {
			return nil, err
		}
		m.UKIs = appendNew(m.UKIs, boots...)
	}
	var err error
	if m.Loaders, err = loaderSets(files); err == nil && len(m.Loaders) > maxLoaderSets {
		err = fmt.Errorf("its boot loaders combine in %d ways; the limit is %d", len(m.Loaders), maxLoaderSets)
	}
	return m, err
}

// loaderSets lists the ways to start a kernel, and then those to start a UKI.
func loaderSets(files Files) ([]v1alpha1.Loaders, error) {
	if len(files.UKIs) == 0 {
		files.SystemdBoots = nil
	}
	shims, shimErr := programs(files.Shims)
	grubs, grubErr := programs(files.GRUBs)
	managers, managerErr := programs(files.SystemdBoots)
	if err := errors.Join(shimErr, grubErr, managerErr); err != nil {
		return nil, err
	}

	var forKernel, forUKI []v1alpha1.Loaders
	for _, manager := range managers {
		forUKI = appendNew(forUKI, v1alpha1.Loaders{SystemdBoot: manager.Authenticode, Signers: manager.signers()})
	}
	for i, pe := range shims {
		s, err := parseShim(pe)
		if err != nil {
			return nil, fmt.Errorf("%q is not a usable shim: %w", files.Shims[i].Path, err)
		}
		alone := s.loaders(pe.Authenticode)
		alone.Signers = appendNew(alone.Signers, pe.signers()...)
		if len(files.UKIs) > 0 {
			forUKI = appendNew(forUKI, alone)
		}
		for _, next := range slices.Concat(grubs, managers) {
			switch l := alone; {
			case next.Machine != pe.Machine:
			case slices.Contains(grubs, next):
				l.GRUB = next.Authenticode
				forKernel = appendNew(forKernel, l)
			default:
				l.SystemdBoot = next.Authenticode
				forUKI = appendNew(forUKI, l)
			}
		}
	}
	if len(shims) > 0 && len(grubs) > 0 && len(forKernel) == 0 {
		return nil, errors.New("its shim and GRUB are for different processors")
	}
	return append(forKernel, forUKI...), nil
}

func programs(files []File) ([]*PE, error) {
	all := make([]*PE, len(files))
	for i, file := range files {
		var err error
		if all[i], err = file.PE(); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func appendNew[T any](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.ContainsFunc(list, func(have T) bool { return reflect.DeepEqual(have, item) }) {
			list = append(list, item)
		}
	}
	return list
}
