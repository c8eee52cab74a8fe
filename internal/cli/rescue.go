package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/node/luks"
)

func rescueCommand() *cobra.Command {
	var identity identityFlag
	var device string
	cmd := &cobra.Command{
		Use:   "rescue --identity AGE_FILE --device DEVICE FILE",
		Short: "Recover a disk's passphrase from a backup, with no cluster and no TPM",
		Long: "Read the disk's LUKS2 header, find its key in the backup, and write the passphrase\n" +
			"to a pipe, for cryptsetup. It needs cryptsetup 2.4 or later, and changes nothing.",
		Example: "  tec rescue --identity identity.txt --device /dev/sdb4 fleet.age | cryptsetup open --key-file - /dev/sdb4 rescued",
		Args:    cobra.ExactArgs(1),
	}
	identity.require(cmd)
	cmd.Flags().StringVar(&device, "device", "", "the LUKS2 `device`, image or header backup")
	_ = cmd.MarkFlagRequired("device")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		if out, ok := cmd.OutOrStdout().(*os.File); ok {
			if info, err := out.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
				return errors.New("a passphrase is not for the screen; pipe it to: cryptsetup open --key-file - DEVICE NAME")
			}
		}
		b, err := identity.open(args[0])
		if err != nil {
			return err
		}
		passphrase, err := b.Passphrase(cmd.Context(), luks.Device(device))
		if err == nil {
			_, err = cmd.OutOrStdout().Write(passphrase)
		}
		return err
	})
	return cmd
}
