// Package standby runs the broker from a backup, for when the cluster that holds the keys
// cannot boot without them.
package standby

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/collateral"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/server/metrics"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Options configure the broker.
type Options struct {
	// From is the backup to start from, or a store of them. It is never written.
	From   string
	Reader backup.Reader
	// Recipients can open the live snapshot, beside the reader's own identities. A backup names
	// its recipients too, but anyone may have made it.
	Recipients []string
	// MaxStale is how long it serves on once its credentials are refused.
	MaxStale time.Duration
	// MaxAge, unless zero, is the snapshot's age from which nodes get a 503.
	MaxAge time.Duration
	// Follow, unless nil, is the cluster to follow. An empty namespace means the backup's. Without
	// it, a store is followed.
	Follow *kube.Target
	// LiveFile, unless empty, is where the snapshot is kept current.
	LiveFile string
	// Certificate, unless nil, is served in place of what the backup holds.
	Certificate httpd.Certificate
	Limits      httpd.Limits
	Log         *slog.Logger
	Audit       *audit.Stream
}

// Server is a broker with its snapshot loaded.
type Server struct {
	Options
	index *index.Snapshot
	// served never changes once stored.
	served atomic.Pointer[backup.Backup]
	// trouble says why the snapshot, or its file, is falling behind.
	trouble atomic.Pointer[string]
	// refusedSince is the last contact, while the credentials are refused, and otherwise nil.
	refusedSince atomic.Pointer[time.Time]
	// shutOut is true once they have been refused since firstRefused for all of MaxStale. Then only
	// contact ends that, and no outage. An API server that starts up refuses everyone for a moment.
	firstRefused time.Time
	shutOut      bool
	unlock       func()
}

// Open reads the snapshot. Close it when done.
func Open(ctx context.Context, o Options) (*Server, error) {
	s := &Server{Options: o, unlock: func() {}}
	s.index, s.Recipients = index.NewSnapshot(s.fresh), append(o.Reader.Recipients(), o.Recipients...)
	if s.trouble.Store(new("it was given no --kubeconfig")); s.follows() {
		s.trouble.Store(new("it has not made contact yet"))
	}
	b, err := s.start(ctx)
	if err == nil {
		err = s.load(b)
	}
	if err == nil && o.Certificate == nil {
		s.Certificate, err = s.certificate()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) follows() bool { return s.Follow != nil || backup.IsStore(s.From) }

// latest reads what it was given to start from.
func (s *Server) latest(ctx context.Context) (*backup.Backup, error) {
	b, err := s.Reader.Latest(ctx, s.From)
	if err == nil && b.Cluster == nil {
		return nil, fmt.Errorf("%s has no cluster object, so there is no boot policy to judge by", s.From)
	}
	return b, err
}

// start picks the later of the backup and the live snapshot, with the other's keys kept in it.
func (s *Server) start(ctx context.Context) (*backup.Backup, error) {
	b, unread := s.latest(ctx)
	if s.LiveFile == "" || (unread != nil && !backup.IsStore(s.From)) {
		return b, unread
	}
	from, _ := os.Stat(s.From)
	if to, err := os.Stat(s.LiveFile); err == nil && os.SameFile(from, to) {
		return nil, fmt.Errorf("the live snapshot needs a file of its own, and %s is the backup", s.LiveFile)
	} else if _, err := backup.ParseRecipients(s.Recipients); err != nil {
		return nil, fmt.Errorf("--recipient: %w", err)
	}
	unlock, err := backup.Lock(s.LiveFile)
	if err != nil {
		return nil, err
	}
	s.unlock = unlock
	live, err := s.Reader.File(s.LiveFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return b, unread
	case err != nil:
		return nil, fmt.Errorf("%w; move it aside to start from the backup", err)
	case !live.Live || live.Cluster == nil:
		return nil, fmt.Errorf("%s is a backup, and is never overwritten; give another --live-snapshot", s.LiveFile)
	case unread != nil || !b.Time.After(live.Time) || !b.Time.After(live.Followed):
		return live, nil //nolint:nilerr // the live snapshot is for when the store cannot be read
	case backup.IsStore(s.From) && checkDeletions(live, b) != nil:
		return live, nil //nolint:nilerr // unlike a file, a store's newest is nobody's choice
	}
	b.Succeed(live)
	return b, nil
}

// Close lets go of the live snapshot's file.
func (s *Server) Close() { s.unlock() }

func (s *Server) load(b *backup.Backup) error {
	err := s.index.Load(b.Objects)
	s.served.Store(b)
	return err
}

func (s *Server) age() time.Duration { return time.Since(s.served.Load().Time).Round(time.Second) }

func (s *Server) fresh() error {
	if age := s.age(); s.MaxAge > 0 && age > s.MaxAge {
		return fmt.Errorf("its snapshot is %s old, which is past --max-age, so it cannot know of revocations", age)
	} else if since := s.refusedSince.Load(); since != nil && time.Since(*since) > s.MaxStale {
		return errors.New("its credentials have been refused for longer than --max-stale, so it cannot know of revocations")
	}
	return nil
}

func (s *Server) status() kbs.Snapshot {
	b, why := s.served.Load(), *s.trouble.Load()
	return kbs.Snapshot{Time: b.Time, AgeSeconds: int64(s.age().Seconds()), Machines: len(b.Machines), Departed: len(b.Departed), Following: why == "", Why: why}
}

// Run serves on the listener until ctx ends.
func (s *Server) Run(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	status := s.status()
	s.Log.Warn("serving from a snapshot, which knows of no later revocation", "time", status.Time, "age", s.age().String(), "machines", status.Machines)
	if s.follows() {
		var from source = &storeSource{Server: s}
		if s.Follow != nil {
			var err error
			if from, err = s.newClusterSource(ctx); err != nil {
				return err
			}
		}
		background.Go(func() { s.follow(ctx, from) })
	}
	go wait.UntilWithContext(ctx, func(context.Context) { metrics.SnapshotAge.WithLabelValues().Set(s.age().Seconds()) }, time.Second)

	b := broker.FromSnapshot(ctx, s.index, broker.Options{Log: s.Log, Audit: s.Audit, Vendors: collateral.RealVendors()})
	b.HandleFunc("GET "+kbs.SnapshotPath, func(w http.ResponseWriter, _ *http.Request) { httpd.WriteJSON(w, http.StatusOK, s.status()) })
	return httpd.Run(ctx, listener, b, s.Certificate, s.Limits, s.Log)
}
