package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/boot"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/text"
)

func addRegistryFlags(cmd *cobra.Command, registry *image.Registry) {
	cmd.Flags().StringSliceVar(&registry.Insecure, "insecure-registry", nil, "allow plain HTTP to this `host[:port]`; loopback needs no flag")
}

// imageFlags name an image, in a registry or on disk.
type imageFlags struct {
	reference, rootfs string
	registry          image.Registry
}

func (f *imageFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.reference, "image", "", "the image's `reference` in a registry")
	cmd.Flags().StringVar(&f.rootfs, "rootfs", "", "a `directory` with the unpacked image, or with just its boot files")
	addRegistryFlags(cmd, &f.registry)
	f.registry.Keychain = authn.DefaultKeychain
}

func (f *imageFlags) check() error {
	if (f.reference == "") == (f.rootfs == "") {
		return errors.New("give either --image or --rootfs")
	}
	return nil
}

func (f *imageFlags) measure(ctx context.Context) (*v1alpha1.Measurements, error) {
	if f.rootfs != "" {
		files, err := image.FromDir(f.rootfs)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.rootfs, err)
		}
		return boot.Measure(files)
	}
	remote, err := f.registry.Open(ctx, f.reference)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.reference, err)
	}
	m, _, err := remote.Measure()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.reference, err)
	}
	return m, nil
}

func pcrsCommand() *cobra.Command {
	var source imageFlags
	var secureBoot bool
	cmd := &cobra.Command{
		Use:   "pcrs (--image REF | --rootfs DIR)",
		Short: "Predict what booting an image measures",
		Long: "Predict the PCR values of a node that boots an image, as the operator does.\n" +
			"With -o json the output is the org.coreos.pcrs label, with any other possible\n" +
			"values under \"alternatives\".",
		Example: "  tec pcrs --image quay.io/fedora/fedora-coreos:stable\n  tec pcrs --rootfs ./rootfs -o json",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return source.check() },
	}
	source.add(cmd)
	format := addOutput(cmd)
	cmd.Flags().BoolVar(&secureBoot, "secure-boot", true, "predict a boot with Secure Boot on")
	cmd.RunE = work(func(cmd *cobra.Command, _ []string) error {
		m, err := source.measure(cmd.Context())
		if err != nil {
			return err
		}
		chains := boot.Chains(m, secureBoot)
		if len(chains) == 0 {
			return errors.New("the image's label describes no such boot; try --secure-boot=false")
		}
		return printResult(cmd, format, boot.NewLabel(chains), func(w io.Writer) { printChains(w, chains) })
	})
	return cmd
}

func printChains(w io.Writer, chains []boot.Chain) {
	for i, chain := range chains {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, text.Line(chain.Name, 200))
		for _, pcr := range chain.PCRs {
			fmt.Fprintf(w, "  PCR %-2d  %s\n", pcr.ID, pcr.Value)
		}
	}
}
