package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/image"
)

// registryFlags say how to reach registries.
type registryFlags struct {
	registry         image.Registry
	caFiles, mirrors []string
}

func (f *registryFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.registry.Insecure, "insecure-registry", nil, "allow plain HTTP to this `host[:port]`; loopback needs no flag")
	cmd.Flags().StringSliceVar(&f.registry.Allowed, "registry-allow", nil, "let registries redirect to, or name a token realm at, this private `IP[:port]`")
	cmd.Flags().StringArrayVar(&f.caFiles, "registry-ca", nil, "also trust the certificate authorities in this PEM `file`")
	cmd.Flags().StringSliceVar(&f.mirrors, "registry-mirror", nil, "try a mirror first, as `SOURCE=MIRROR`; each is a registry, or a path in one")
}

func (f *registryFlags) check() error {
	for i, typed := range f.registry.Allowed {
		if address, err := netip.ParseAddr(strings.Trim(typed, " []")); err == nil {
			f.registry.Allowed[i] = address.String()
		} else if withPort, err := netip.ParseAddrPort(strings.TrimSpace(typed)); err == nil {
			f.registry.Allowed[i] = withPort.String()
		} else {
			return fmt.Errorf("--registry-allow: %.100q is not an IP address, with or without a port; a host that goes by a name needs no flag", typed)
		}
	}
	for _, typed := range f.mirrors {
		mirror, err := image.ParseMirror(typed)
		if err != nil {
			return fmt.Errorf("--registry-mirror: %w", err)
		}
		f.registry.Mirrors = append(f.registry.Mirrors, mirror)
	}
	return nil
}

func (f *registryFlags) load() (registry image.Registry, err error) {
	if registry = f.registry; len(f.caFiles) > 0 {
		if registry.Roots, err = image.LoadRoots(f.caFiles); err != nil {
			return registry, fmt.Errorf("--registry-ca: %w", err)
		}
	}
	return registry, nil
}

// imageFlags name an image, in a registry or on disk.
type imageFlags struct {
	registryFlags
	reference, rootfs string
}

func (f *imageFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.reference, "image", "", "the image's `reference` in a registry")
	cmd.Flags().StringVar(&f.rootfs, "rootfs", "", "a `directory` with the unpacked image, or with just its boot files")
	cmd.Flags().StringVar(&f.registry.Architecture, "arch", "", "read only this `architecture` out of an index: "+strings.Join(image.Architectures, " or "))
	f.registryFlags.add(cmd)
	f.registry.Keychain = authn.DefaultKeychain
}

// name is what was given, or "".
func (f *imageFlags) name() string { return f.reference + f.rootfs }

func (f *imageFlags) check() error {
	if (f.reference == "") == (f.rootfs == "") {
		return errors.New("give either --image or --rootfs")
	}
	if a := f.registry.Architecture; a != "" && !slices.Contains(image.Architectures, a) {
		return fmt.Errorf("--arch must be %s", strings.Join(image.Architectures, " or "))
	}
	return f.registryFlags.check()
}

func (f *imageFlags) measure(cmd *cobra.Command) (*image.Measured, error) {
	measured, err := f.read(cmd)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.name(), err)
	}
	if measured.Skipped != nil {
		note(cmd, "the image's layers add nothing: %v", measured.Skipped)
	}
	return measured, nil
}

func (f *imageFlags) read(cmd *cobra.Command) (*image.Measured, error) {
	if f.rootfs != "" {
		return image.FromDir(f.rootfs)
	}
	registry, err := f.load()
	if err != nil {
		return nil, err
	}
	remote, err := registry.Open(cmd.Context(), f.reference)
	if err != nil {
		return nil, err
	}
	return remote.Measure()
}
