package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
)

func eraseCommand() *cobra.Command {
	var where clusterFlags
	var retained bool
	cmd := &cobra.Command{
		Use:   "erase (MACHINE... | --retained [MACHINE...])",
		Short: "Destroy a Machine's keys at once, without retention",
		Long: "Delete each Machine, and erase every key that the cluster has of it. The Machine may be\n" +
			"deleted already. With --retained, erase only keys that are retained, and delete no Machine.\n\n" +
			"Backups from before, a standby's live snapshot and the disk's own recovery copy still open the disk.",
		Example:           "  tec erase machine-1f0c\n  tec erase --retained",
		ValidArgsFunction: where.complete(v1alpha1.MachineKind),
	}
	where.add(cmd)
	addAsking(cmd)
	cmd.Flags().BoolVar(&retained, "retained", false, "only the retained keys, of these Machines or of all")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 && !retained {
			return errors.New("name some Machines, or give --retained")
		}
		return nil
	}
	cmd.RunE = where.work(func(cmd *cobra.Command, c *kube.Client, args []string) error {
		change, err := admin.Erase(cmd.Context(), c, args, retained)
		if err != nil {
			return err
		}
		return carryOut(cmd, change)
	})
	return cmd
}

func pruneCommand() *cobra.Command {
	var open readerFlags
	var machine string
	cmd := &cobra.Command{
		Use:   "prune --identity AGE_FILE FILE",
		Short: "Erase from a live snapshot the keys that have left the cluster",
		Long: "A broker that follows the cluster keeps deleted and retired keys in its live snapshot.\n" +
			"This lists them, asks, and erases them. Stop that broker first. The snapshot also mirrors\n" +
			"the keys that the cluster retains, which go when they expire, or with \"tec erase\".",
		Example: "  tec prune --identity identity.txt fleet.age.live",
		Args:    cobra.ExactArgs(1),
	}
	open.add(cmd)
	_ = cmd.Flags().MarkHidden("endpoint")
	addYes(cmd)
	cmd.Flags().StringVar(&machine, "machine", "", "only the keys of the Machine with this `name`, id or host")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if machine = strings.TrimSpace(machine); cmd.Flags().Changed("machine") && machine == "" {
			return errors.New("--machine needs a name")
		}
		return open.check(args)
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		r, err := open.reader(cmd)
		if err != nil {
			return err
		}
		unlock, err := backup.Lock(args[0])
		if err != nil {
			return err
		}
		defer unlock()
		b, err := r.File(args[0])
		if err != nil {
			return err
		}
		if machine != "" {
			if machine, err = b.NameOf(machine); err != nil {
				return err
			}
		}
		pruned := b.Prune(machine)
		for _, d := range pruned {
			say(cmd, "The Secret %s left the cluster at %s.", d.Secret.Name, d.Time.Format(time.RFC3339))
		}
		// Not to the recipients that the file names: anyone may have made it.
		if b.Recipients = r.Recipients(); len(pruned) > 0 {
			if err := confirm(cmd, "Erase "+text.Count(len(pruned), "key")+" for good?"); err != nil {
				return err
			} else if err := b.Write(args[0]); err != nil {
				return err
			}
		}
		say(cmd, "Erased %s.", text.Count(len(pruned), "key"))
		return nil
	})
	return cmd
}
