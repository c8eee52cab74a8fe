package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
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
			"its TLS Secrets to one file, encrypted with age. FILE is replaced whole or not at all,\n" +
			"and is kept under another name if it holds a key that the new backup lacks. - is stdout.",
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
		if b.Cluster == nil && len(b.Machines) == 0 && !slices.ContainsFunc(b.Secrets, func(s *corev1.Secret) bool { return keys.IsRetained(s) }) {
			return fmt.Errorf("the namespace %s has no TrustedExecutionCluster and no Machine; -n names another", b.Namespace)
		}
		b.Recipients = recipients
		if err := writeBackup(cmd, b, file); err != nil {
			return err
		} else if err := b.MarkStaged(ctx, c); err != nil {
			note(cmd, "the nodes will not be offered their staged keys yet: %v", err)
		}
		if b.Secret(component.SignerSecret) == nil {
			note(cmd, "it is not signed, because the operator has not made the Secret %s", component.SignerSecret)
		}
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

func writeBackup(cmd *cobra.Command, b *backup.Backup, file string) error {
	counts := text.Count(len(b.Machines), "Machine") + ", " + text.Count(len(b.Images), "image")
	if file == "-" {
		if isTerminal(cmd) {
			return errors.New("a backup is not for the screen; send it to a file or a pipe")
		}
		note(cmd, "writing %s", counts)
		return b.Encrypt(cmd.OutOrStdout())
	}
	kept, err := b.Replace(file)
	if kept != "" {
		note(cmd, "the file may have held a key that this backup lacks, so it is kept as %s", kept)
	}
	if err == nil {
		say(cmd, "Wrote %s: %s.", file, counts)
	}
	return err
}
