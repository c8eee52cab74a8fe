package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/node/luks"
)

func rescueCommand() *cobra.Command {
	var where clusterFlags
	var open readerFlags
	var device string
	cmd := &cobra.Command{
		Use:   "rescue --device DEVICE [--identity AGE_FILE [BACKUP]]",
		Short: "Recover a disk's passphrase, with no TPM",
		Long: "Find a disk's key, and write its passphrase to a pipe, for cryptsetup. With an identity it\n" +
			"needs no cluster: it opens the disk's own recovery copy, or else looks in the backup. With\n" +
			"none, it looks among the cluster's keys, retained ones too. It needs cryptsetup 2.4 or\n" +
			"later, and changes nothing.\n\n" + locations,
		Example: "  tec rescue --identity identity.txt --device /dev/sdb4 | cryptsetup open --key-file - /dev/sdb4 rescued\n" +
			"  tec rescue --identity identity.txt --device /dev/sdb4 fleet.age | cryptsetup open --key-file - /dev/sdb4 rescued",
		Args:    cobra.MaximumNArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) error { return open.check(args) },
	}
	where.add(cmd)
	open.add(cmd)
	cmd.Flags().StringVar(&device, "device", "", "the LUKS2 `device`, image or header backup")
	_ = cmd.MarkFlagRequired("device")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) (err error) {
		var r backup.Reader
		backups := func(yield func(*backup.Backup, error) bool) {
			if open.identity == "" {
				yield(where.collect(cmd.Context()))
			} else if len(args) > 0 {
				r.Each(cmd.Context(), args[0])(yield)
			}
		}
		if isTerminal(cmd) {
			return errors.New("a passphrase is not for the screen; pipe it to: cryptsetup open --key-file - DEVICE NAME")
		} else if open.identity != "" {
			if r, err = open.reader(cmd); err != nil {
				return err
			}
		}
		passphrase, err := backup.Rescue(cmd.Context(), luks.Device(device), r.Identities, backups)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(passphrase)
		}
		return err
	})
	return cmd
}

// collect reads the cluster's keys, retained ones too, as a backup that is never written.
func (f *clusterFlags) collect(ctx context.Context) (*backup.Backup, error) {
	c, err := f.client()
	if err != nil {
		return nil, err
	}
	return backup.Collect(ctx, c)
}
