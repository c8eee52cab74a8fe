package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/server/standby"
)

// snapshotFlags make the broker serve from a backup.
type snapshotFlags struct {
	standby.Options
	open readerFlags
}

func (f *snapshotFlags) add(cmd *cobra.Command) {
	cmd.Long = "Run the key broker. With --snapshot it serves from a backup, and needs no Kubernetes.\n" +
		"It follows the automatic backups if it is given their URL. With --kubeconfig it follows the\n" +
		"cluster while it can, and keeps a live snapshot.\n\n" + locations
	cmd.Example += "\n  tec broker --snapshot fleet.age --identity identity.txt"
	cmd.Flags().StringVar(&f.From, "snapshot", "", "serve from this `backup`")
	f.open.add(cmd)
	cmd.Flags().StringArrayVarP(&f.Recipients, "recipient", "r", nil, "an age public `key` that opens the live snapshot, beside the identity; may be repeated")
	cmd.Flags().StringVar(&f.LiveFile, "live-snapshot", "", "the `file` to keep current when following (default: a backup file's name, and .live)")
	cmd.Flags().DurationVar(&f.MaxAge, "max-age", 0, "answer 503 once the snapshot is this old (default: never)")
	cmd.MarkFlagsRequiredTogether("snapshot", "identity")
}

func (f *snapshotFlags) check(cmd *cobra.Command, where clusterFlags) error {
	switch given, follows := cmd.Flags().Changed, where.kubeconfig != "" || backup.IsStore(f.From); {
	case given("snapshot") && f.From == "":
		return errors.New("--snapshot needs a file or a URL")
	case f.From == "" && slices.ContainsFunc([]string{"max-age", "live-snapshot", "recipient", "signer", "any-signer", "endpoint"}, given):
		return errors.New("--max-age, --live-snapshot, --recipient, --signer, --any-signer and --endpoint go with --snapshot")
	case f.From != "" && !follows && slices.ContainsFunc([]string{"live-snapshot", "recipient", "max-stale"}, given):
		return errors.New("--live-snapshot, --recipient and --max-stale go with --kubeconfig or a URL to follow; to serve from a live snapshot as it is, give it as --snapshot")
	case f.MaxAge != 0 && f.MaxAge < index.MinMaxStale:
		return fmt.Errorf("--max-age must be at least %s", index.MinMaxStale)
	}
	return f.open.check(nil)
}

func (f *snapshotFlags) run(cmd *cobra.Command, where clusterFlags, o server.Options, listen func() (net.Listener, error)) (err error) {
	f.Log, f.Audit, f.Certificate, f.Limits, f.MaxStale = o.Log, o.Audit, o.Certificate, o.Limits.Limits, o.MaxStale
	if f.Reader, err = f.open.reader(cmd); err != nil {
		return err
	}
	f.Reader.Warn = func(message string) { o.Log.Warn(message) }
	if where.kubeconfig != "" { // never one that happens to lie around
		target, err := where.connect()
		if err != nil {
			return err
		}
		target.Namespace, f.Follow = where.namespace, &target
		if !backup.IsStore(f.From) && !strings.Contains(f.From, "://") {
			f.LiveFile = cmp.Or(f.LiveFile, f.From+".live")
		}
	}
	s, err := standby.Open(cmd.Context(), f.Options)
	if err != nil {
		return err
	}
	defer s.Close()
	listener, err := listen()
	if err != nil {
		return err
	}
	return s.Run(cmd.Context(), listener)
}
