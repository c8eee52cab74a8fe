package boot

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Measure turns an image's boot files into its measurements.
func Measure(files Files) (*v1alpha1.Measurements, error) {
	m := &v1alpha1.Measurements{}
	for _, shimFile := range files.Shims {
		shim, err := shimFile.PE()
		if err != nil {
			return nil, err
		}
		mok, err := mokEvents(shim)
		if err != nil {
			return nil, fmt.Errorf("%q is not a usable shim: %w", shimFile.Path, err)
		}
		for _, grubFile := range files.GRUBs {
			grub, err := grubFile.PE()
			if err != nil {
				return nil, err
			}
			if grub.Machine == shim.Machine {
				m.Loaders = appendNew(m.Loaders, v1alpha1.Loaders{Shim: shim.Authenticode, GRUB: grub.Authenticode, MOK: mok})
			}
		}
	}
	if len(files.Shims) > 0 && len(m.Loaders) == 0 {
		return nil, errors.New("its shim and GRUB are for different processors")
	}
	for _, k := range files.Kernels {
		kernel, err := k.Kernel.PE()
		if err != nil {
			return nil, err
		}
		m.Kernels = appendNew(m.Kernels, v1alpha1.Kernel{Version: k.Version, Digest: kernel.Authenticode})
	}
	return m, nil
}

func appendNew[T any](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.ContainsFunc(list, func(have T) bool { return reflect.DeepEqual(have, item) }) {
			list = append(list, item)
		}
	}
	return list
}

// Merge pools the parts of several sets of measurements.
func Merge(all ...*v1alpha1.Measurements) *v1alpha1.Measurements {
	merged := &v1alpha1.Measurements{}
	for _, m := range all {
		merged.Loaders = appendNew(merged.Loaders, m.Loaders...)
		merged.Kernels = appendNew(merged.Kernels, m.Kernels...)
		merged.Verbatim = appendNew(merged.Verbatim, m.Verbatim...)
	}
	return merged
}
