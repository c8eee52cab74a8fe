package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/text"
)

// restoreFlags say what to restore.
type restoreFlags struct {
	where    clusterFlags
	open     readerFlags
	machine  string
	since    time.Duration
	departed bool
}

func restoreCommand() *cobra.Command {
	var f restoreFlags
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "restore (--identity AGE_FILE BACKUP | --machine MACHINE | --deleted-within TIME)",
		Short: "Bring back a backup, or Machines whose keys are retained",
		Long: "Create what the namespace lacks of a backup. It never overwrites a key, and is safe\n" +
			"to repeat. The default namespace is the one that was backed up. An image or a Machine\n" +
			"that you deleted after the backup comes back too.\n\n" +
			"With no backup, bring deleted Machines back from the keys that the cluster has retained.\n\n" + locations,
		Example: "  tec restore --identity identity.txt --dry-run fleet.age\n" +
			"  tec restore --identity identity.txt --endpoint https://s3.example.com s3://backups/tec\n" +
			"  tec restore --machine machine-1f0c\n  tec restore --deleted-within 1h",
		Args: cobra.MaximumNArgs(1),
	}
	f.where.add(cmd)
	f.open.add(cmd)
	format, flags := addOutput(cmd), cmd.Flags()
	flags.Lookup("namespace").Usage = "the `namespace` (default: the backup's, or else the context's)"
	flags.StringVar(&f.machine, "machine", "", "restore only the Machine with this `name`, id or host, with its keys")
	flags.DurationVar(&f.since, "deleted-within", 0, "also restore the Machines that were deleted within this time")
	flags.BoolVar(&f.departed, "departed", false, "also restore every deleted Machine whose key the backup still has")
	flags.BoolVar(&dryRun, "dry-run", false, "say what would be done, and write nothing")
	cmd.MarkFlagsMutuallyExclusive("machine", "deleted-within", "departed")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch f.machine = strings.TrimSpace(f.machine); {
		case flags.Changed("machine") && f.machine == "":
			return errors.New("--machine needs a name")
		case flags.Changed("deleted-within") && f.since <= 0:
			return errors.New("--deleted-within must be positive")
		case len(args) == 0 && (f.open.identity != "" || (f.machine == "" && f.since == 0)):
			return errors.New("give a backup with --identity; or, for keys that the cluster has retained, --machine or --deleted-within alone")
		}
		return f.open.check(args)
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) (err error) {
		var b *backup.Backup
		if len(args) > 0 {
			b, err = f.fromBackup(cmd, args[0])
		} else {
			b, err = f.fromRetained(cmd.Context())
		}
		if err != nil {
			return err
		} else if missing := b.Missing(); len(missing) > 0 {
			note(cmd, "this lacks a key of %s; try a backup that has it", text.Some(missing, shownNames))
		}
		f.where.namespace = cmp.Or(f.where.namespace, b.Namespace)
		c, err := f.where.client()
		if err != nil {
			return err
		}
		steps, err := b.Plan(cmd.Context(), c)
		if err != nil {
			return err
		} else if len(args) > 0 {
			note(cmd, "the backup is of %s; restoring into the namespace %s", b.Time.Format(time.RFC3339), c.Namespace)
		}
		if !dryRun {
			if err := backup.Run(cmd.Context(), steps); err != nil {
				return fmt.Errorf("%w; it is safe to run this again", err)
			}
		}
		done := map[backup.Action]int{}
		for _, step := range steps {
			done[step.Action]++
		}
		if err := printResult(cmd, format, steps, func(io.Writer) { printSteps(cmd, steps, done, dryRun) }); err != nil {
			return err
		} else if n := done[backup.Conflict]; n > 0 {
			return fmt.Errorf("%s left as found; back up to a new file, delete what is wrong, and restore again", text.Count(n, "conflict"))
		}
		return nil
	})
	return cmd
}

func (f *restoreFlags) fromBackup(cmd *cobra.Command, location string) (*backup.Backup, error) {
	r, err := f.open.reader(cmd)
	if err != nil {
		return nil, err
	} else if f.machine != "" {
		return r.Find(cmd.Context(), location, f.machine)
	}
	b, err := r.Latest(cmd.Context(), location)
	switch {
	case err != nil:
	case f.departed:
		b.Revive(func(keys.Departure) bool { return true })
	case f.since > 0:
		b.Revive(backup.Since(time.Now().Add(-f.since)))
	case b.Deleted().Len() > 0:
		note(cmd, "leaving out %s that had left the cluster; see --deleted-within and --departed", text.Count(b.Deleted().Len(), "Machine"))
	}
	return b, err
}

func (f *restoreFlags) fromRetained(ctx context.Context) (*backup.Backup, error) {
	b, err := f.where.collect(ctx)
	if err != nil {
		return nil, err
	} else if f.machine == "" {
		b.Reduce(b.Revive(backup.Since(time.Now().Add(-f.since)))...)
	} else if _, err := b.NameOf(f.machine); err != nil {
		return nil, err
	} else if b.Only(f.machine) != nil || b.Secret(b.Machines[0].KeySecret()) == nil {
		return nil, fmt.Errorf("the namespace %s has retained no key of %q; \"tec status\" lists those that it has, and a backup may have this one", b.Namespace, f.machine)
	}
	return b, nil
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
