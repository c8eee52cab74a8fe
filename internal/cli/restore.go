package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/text"
)

func restoreCommand() *cobra.Command {
	var where clusterFlags
	var identity identityFlag
	var machine string
	var dryRun, departed bool
	cmd := &cobra.Command{
		Use:   "restore --identity AGE_FILE FILE",
		Short: "Bring a backup into a namespace",
		Long: "Create what the namespace lacks of a backup. It never overwrites a key, and is safe\n" +
			"to repeat. The default namespace is the one that was backed up.\n\n" +
			"An image or a Machine that you deleted after the backup comes back too.",
		Example: "  tec restore --identity identity.txt --dry-run fleet.age\n  tec restore --identity identity.txt --machine machine-1f0c fleet.age",
		Args:    cobra.ExactArgs(1),
	}
	where.add(cmd)
	cmd.Flags().Lookup("namespace").Usage = "the `namespace` (default: the backup's)"
	identity.require(cmd)
	format := addOutput(cmd)
	cmd.Flags().StringVar(&machine, "machine", "", "restore only the Machine with this `name` or id, with its keys")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be done, and write nothing")
	cmd.Flags().BoolVar(&departed, "departed", false, "from a broker's live snapshot, also restore the keys that had left the cluster")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		b, err := identity.open(args[0])
		if err != nil {
			return err
		}
		switch {
		case cmd.Flags().Changed("machine"):
			if err := b.Only(fleet.ObjectName(machine)); err != nil {
				return err
			}
		case departed:
			b.Revive("")
		case len(b.Departed) > 0:
			note(cmd, "leaving out %s that had left the cluster; see --departed", text.Count(len(b.Departed), "key"))
		}
		if missing := b.Missing(); len(missing) > 0 {
			note(cmd, "this backup lacks a key of %s", text.Some(missing, shownNames))
		}
		where.namespace = cmp.Or(where.namespace, b.Namespace)
		c, err := where.client()
		if err != nil {
			return err
		}
		steps, err := b.Plan(cmd.Context(), c)
		if err != nil {
			return err
		}
		note(cmd, "the backup is of %s; restoring into the namespace %s", b.Time.Format(time.RFC3339), c.Namespace)
		done := map[backup.Action]int{}
		for _, step := range steps {
			if done[step.Action]++; dryRun {
				continue
			}
			if err := step.Run(cmd.Context()); err != nil {
				return fmt.Errorf("%w; it is safe to run this again", err)
			}
		}
		if err := printResult(cmd, format, steps, func(io.Writer) { printSteps(cmd, steps, done, dryRun) }); err != nil {
			return err
		}
		if n := done[backup.Conflict]; n > 0 {
			return fmt.Errorf("%s left as found; back up to a new file, delete what is wrong, and restore again", text.Count(n, "conflict"))
		}
		return nil
	})
	return cmd
}

func printSteps(cmd *cobra.Command, steps []backup.Step, done map[backup.Action]int, dryRun bool) {
	for _, s := range steps {
		if s.Action != backup.Keep || s.Detail != "" || dryRun {
			say(cmd, "%s", strings.TrimSuffix(fmt.Sprintf("%-8s %s %s: %s", s.Action, s.Kind, s.Name, s.Detail), ": "))
		}
	}
	outcome := "Restored"
	if dryRun {
		outcome = "A dry run, so nothing was written"
	}
	say(cmd, "%s: %d created, %d completed, %d kept.", outcome, done[backup.Create], done[backup.Complete], done[backup.Keep])
}
