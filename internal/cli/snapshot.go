package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/server/standby"
	"github.com/tecoperator/tec-operator/internal/text"
)

// snapshotFlags make the broker serve from a backup.
type snapshotFlags struct {
	standby.Options
	identity identityFlag
}

func (f *snapshotFlags) add(cmd *cobra.Command) {
	cmd.Long = "Run the key broker. With --snapshot it serves from a backup, and needs no Kubernetes.\n" +
		"With --kubeconfig as well, it follows the cluster while it can, and keeps a live snapshot."
	cmd.Example += "\n  tec broker --snapshot fleet.age --identity identity.txt"
	cmd.Flags().StringVar(&f.File, "snapshot", "", "serve from this backup `file`")
	f.identity.add(cmd)
	cmd.Flags().StringVar(&f.LiveFile, "live-snapshot", "", "the `file` to keep current when following (default: the backup's name, and .live)")
	cmd.Flags().DurationVar(&f.MaxAge, "max-age", 0, "answer 503 once the snapshot is this old (default: never)")
	cmd.MarkFlagsRequiredTogether("snapshot", "identity")
	cmd.MarkFlagsMutuallyExclusive("snapshot", "max-stale")
}

func (f *snapshotFlags) check(cmd *cobra.Command, where clusterFlags) error {
	switch given := cmd.Flags().Changed; {
	case given("snapshot") && f.File == "":
		return errors.New("--snapshot needs a file")
	case f.File == "" && (given("max-age") || given("live-snapshot")):
		return errors.New("--max-age and --live-snapshot go with --snapshot")
	case f.LiveFile != "" && where.kubeconfig == "":
		return errors.New("--live-snapshot goes with --kubeconfig; to serve from one as it is, give it as --snapshot")
	case f.MaxAge != 0 && f.MaxAge < index.MinMaxStale:
		return fmt.Errorf("--max-age must be at least %s", index.MinMaxStale)
	}
	return nil
}

func (f *snapshotFlags) run(ctx context.Context, where clusterFlags, o server.Options, listen func() (net.Listener, error)) (err error) {
	f.Log, f.Certificate, f.Limits, f.LiveFile = o.Log, o.Certificate, o.Limits.Limits, cmp.Or(f.LiveFile, f.File+".live")
	if f.Identities, err = backup.ReadIdentities(f.identity.path); err != nil {
		return err
	}
	if where.kubeconfig != "" { // never one that happens to lie around
		target, err := where.connect()
		if err != nil {
			return err
		}
		target.Namespace, f.Follow = where.namespace, &target
	}
	s, err := standby.Open(f.Options)
	if err != nil {
		return err
	}
	defer s.Close()
	listener, err := listen()
	if err != nil {
		return err
	}
	return s.Run(ctx, listener)
}

func pruneCommand() *cobra.Command {
	var identity identityFlag
	var machine string
	cmd := &cobra.Command{
		Use:   "prune --identity AGE_FILE FILE",
		Short: "Erase from a live snapshot the keys that have left the cluster",
		Long: "A broker that follows the cluster keeps deleted and retired keys in its live snapshot.\n" +
			"This lists them, asks, and erases them. Stop that broker first.",
		Example: "  tec prune --identity identity.txt fleet.age.live",
		Args:    cobra.ExactArgs(1),
	}
	identity.require(cmd)
	addYes(cmd)
	cmd.Flags().StringVar(&machine, "machine", "", "only the keys of the Machine with this `name` or id")
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		unlock, err := backup.Lock(args[0])
		if err != nil {
			return err
		}
		defer unlock()
		b, err := identity.open(args[0])
		if err != nil {
			return err
		}
		before := len(b.Departed)
		b.Departed = slices.DeleteFunc(b.Departed, func(d backup.Departure) bool {
			goes := !cmd.Flags().Changed("machine") || backup.Is(d.Machine, fleet.ObjectName(machine))
			if goes {
				say(cmd, "The Secret %s left the cluster at %s.", d.Secret.Name, d.Time.Format(time.RFC3339))
			}
			return goes
		})
		pruned := text.Count(before-len(b.Departed), "key")
		if before > len(b.Departed) {
			if err := confirm(cmd, "Erase "+pruned+" for good?"); err != nil {
				return err
			} else if err := b.Write(args[0]); err != nil {
				return err
			}
		}
		say(cmd, "Erased %s.", pruned)
		return nil
	})
	return cmd
}
