package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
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
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		ctx, file := cmd.Context(), args[0]
		c, err := where.client()
		if err != nil {
			return err
		}
		b, err := backup.Collect(ctx, c)
		if err != nil {
			return err
		}
		if err := mayWrite(b, file); err != nil {
			return err
		}
		if err := backup.Exempt(ctx, c, &b.Objects); err != nil {
			note(cmd, "a broker will not serve the nodes that are still enrolling from this backup: %v", err)
		}
		b.Recipients = recipients
		if err := b.Write(file); err != nil {
			return err
		}
		say(cmd, "Wrote %s: %s, %s.", file, count(len(b.Machines), "Machine"), count(len(b.Images), "image"))
		if b.Cluster == nil {
			note(cmd, "there is no cluster object, so this backup can be restored, but no broker can serve from it")
		}
		if missing := b.Missing(); len(missing) > 0 {
			return fmt.Errorf("it lacks the lost keys of %s; keep your earlier backups", someOf(missing))
		} else if unstaged := b.Unstaged(); len(unstaged) > 0 {
			return fmt.Errorf("it lacks the new keys of %s, which the operator has not staged yet; back up again before they reboot", someOf(unstaged))
		}
		if err := b.Record(ctx, c); err != nil {
			note(cmd, "\"tec status\" will not know of this backup: %v", err)
		}
		return nil
	})
	return cmd
}

// mayWrite keeps a scheduled backup from replacing a good file once the damage is done.
func mayWrite(b *backup.Backup, file string) error {
	info, err := os.Stat(file)
	switch missing, isNew := b.Missing(), errors.Is(err, fs.ErrNotExist); {
	case b.Cluster == nil && len(b.Machines) == 0:
		return fmt.Errorf("the namespace %s has no TrustedExecutionCluster and no Machine; -n names another", b.Namespace)
	case isNew:
	case backup.IsOtherFile(file):
		return fmt.Errorf("%s is not a backup, so it is not replaced", file)
	case len(missing) > 0:
		return fmt.Errorf("the keys of %s are lost, and %s may be their last copy; restore them, or back up to a new file", someOf(missing), file)
	case len(b.Machines) == 0 || b.Cluster == nil || b.Cluster.DeletionTimestamp != nil:
		return fmt.Errorf("the namespace %s has no Machine or no lasting cluster object, and %s may have; back up to a new file", b.Namespace, file)
	case err == nil && b.Cluster.Annotations[v1alpha1.BackupTimeAnnotation] == "" && info.ModTime().Before(b.Cluster.CreationTimestamp.Time):
		return fmt.Errorf("%s is older than this cluster object, and may be the last copy of an earlier cluster's keys; move it aside first", file)
	}
	return nil
}

func someOf(names []string) string {
	if len(names) > shownNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shownNames], ", "), len(names)-shownNames)
	}
	return strings.Join(names, ", ")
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
