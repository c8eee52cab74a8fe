package cli

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/text"
)

// platformFlags describe the machine that a prediction is for.
type platformFlags struct {
	efivars, mokVariables string
	secureBoot            bool
}

func (f *platformFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.efivars, "efivars", "", "also predict PCR 7, for the machine whose /sys/firmware/efi/efivars is copied to this `directory`")
	cmd.Flags().StringVar(&f.mokVariables, "mok-variables", "", "predict PCR 14 from the copy of /sys/firmware/efi/mok-variables in this `directory`")
	cmd.Flags().BoolVar(&f.secureBoot, "secure-boot", true, "predict a boot with Secure Boot on; unless given, it follows the SecureBoot variable in --efivars")
}

func (f *platformFlags) load(cmd *cobra.Command) (p boot.Platform, err error) {
	p.SecureBoot = f.secureBoot
	if f.efivars != "" {
		variables, err := image.ReadEFIVars(f.efivars)
		if err != nil {
			return p, err
		}
		if p.Firmware = variables.Firmware; variables.SecureBootOff && !cmd.Flags().Changed("secure-boot") {
			p.SecureBoot = false
			note(cmd, "predicting for Secure Boot off, as the SecureBoot variable in %s says", f.efivars)
		}
	}
	if f.mokVariables != "" {
		p.MOK, err = image.ReadMOKVariables(f.mokVariables)
	}
	return p, err
}

func pcrsCommand() *cobra.Command {
	var source imageFlags
	var machine platformFlags
	cmd := &cobra.Command{
		Use:   "pcrs (--image REF | --rootfs DIR)",
		Short: "Predict what booting an image measures",
		Long: "Predict the PCR values of a node that boots an image, as the operator does, for\n" +
			"each chain of loaders that its files allow. With -o json the output is the\n" +
			"org.coreos.pcrs label, with any other possible values under \"alternatives\".",
		Example: "  tec pcrs --image quay.io/fedora/fedora-coreos:stable --arch amd64\n" +
			"  tec pcrs --rootfs ./rootfs --efivars /sys/firmware/efi/efivars -o json",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return source.check() },
	}
	source.add(cmd)
	machine.add(cmd)
	format := addOutput(cmd)
	cmd.RunE = work(func(cmd *cobra.Command, _ []string) error {
		platform, err := machine.load(cmd)
		if err != nil {
			return err
		}
		measured, err := source.measure(cmd)
		if err != nil {
			return err
		}
		platform.Programs = measured.Programs
		// A gzip kernel is listed twice, for the sake of a register that is not predicted.
		chains := slices.CompactFunc(boot.Chains(measured.Measurements, platform), func(a, b boot.Chain) bool { return reflect.DeepEqual(a, b) })
		if len(chains) == 0 {
			return errors.New("the image's label describes no such boot; try --secure-boot=false")
		}
		for _, chain := range chains {
			if chain.NoPCR7 != nil {
				note(cmd, "no PCR 7 for %s: %v", chain.Name, chain.NoPCR7)
			}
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
			if pcr.Chain == "" {
				fmt.Fprintf(w, "  PCR %-2d     %s\n", pcr.ID, pcr.Value)
			} else {
				fmt.Fprintf(w, "    or       %s  %s\n", pcr.Value, pcr.Chain)
			}
		}
		if chain.Initramfs != "" {
			fmt.Fprintf(w, "  initramfs  %s\n", chain.Initramfs)
		}
	}
}
