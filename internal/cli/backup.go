package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

func backupCommand() *cobra.Command {
	var where clusterFlags
	var recipients []string
	cmd := &cobra.Command{
		Use:   "backup --recipient AGE_KEY FILE",
		Short: "Write every disk key, and who may have it, to an encrypted file",
		Long: "Write the disk keys, Machines, attestation keys, approvals, the cluster object and\n" +
			"its TLS Secrets to one file, encrypted with age. FILE is replaced whole or not at all.",
		Example: `  tec backup --recipient "$(age-keygen -y identity.txt)" fleet.age`,
		Args:    cobra.ExactArgs(1),
	}
	where.add(cmd)
	cmd.Flags().StringArrayVarP(&recipients, "recipient", "r", nil, "an age public `key` whose holder can read the backup; may be repeated")
	_ = cmd.MarkFlagRequired("recipient")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if _, err := backup.ParseRecipients(recipients); err != nil {
			return fmt.Errorf("--recipient: %w", err)
		}
		return nil
	}
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) error {
		ctx, file := cmd.Context(), args[0]
		b, err := backup.Collect(ctx, c)
		if err != nil {
			return err
		}
		if err := b.MayReplace(file); err != nil {
			return err
		}
		if err := backup.Exempt(ctx, c, &b.Objects); err != nil {
			note(cmd, "a broker will not serve the nodes that are still enrolling from this backup: %v", err)
		}
		b.Recipients = recipients
		if err := b.Write(file); err != nil {
			return err
		}
		say(cmd, "Wrote %s: %s, %s.", file, text.Count(len(b.Machines), "Machine"), text.Count(len(b.Images), "image"))
		if b.Cluster == nil {
			note(cmd, "there is no cluster object, so this backup can be restored, but no broker can serve from it")
		}
		if missing := b.Missing(); len(missing) > 0 {
			return fmt.Errorf("it lacks the lost keys of %s; keep your earlier backups", text.Some(missing, shownNames))
		} else if unstaged := b.Unstaged(); len(unstaged) > 0 {
			return fmt.Errorf("it lacks the new keys of %s, which the operator has not staged yet; back up again before they reboot", text.Some(unstaged, shownNames))
		}
		if err := b.Record(ctx, c); err != nil {
			note(cmd, "\"tec status\" will not know of this backup: %v", err)
		}
		return nil
	})
	return cmd
}

// identityFlag names the age identity that opens a backup.
type identityFlag struct{ path string }

func (f *identityFlag) add(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.path, "identity", "i", "", "the age identity `file` that opens the backup")
}

func (f *identityFlag) require(cmd *cobra.Command) {
	f.add(cmd)
	_ = cmd.MarkFlagRequired("identity")
}

func (f *identityFlag) open(file string) (*backup.Backup, error) {
	identities, err := backup.ReadIdentities(f.path)
	if err != nil {
		return nil, err
	}
	return backup.Read(file, identities)
}
