// Package standby runs the broker from a backup, for when the cluster that holds the keys
// cannot boot without them.
package standby

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"filippo.io/age"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tecoperator/tec-operator/internal/collateral"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/server/metrics"
)

// Options configure the broker.
type Options struct {
	// File is the backup to start from. It is never written.
	File       string
	Identities []age.Identity
	// MaxAge, unless zero, is the snapshot's age from which nodes get a 503.
	MaxAge time.Duration
	// Follow, unless nil, is the cluster to follow, and LiveFile where its snapshot is kept.
	// An empty namespace means the backup's.
	Follow   *kube.Target
	LiveFile string
	// Certificate, unless nil, is served in place of what the backup holds.
	Certificate httpd.Certificate
	Limits      httpd.Limits
	Log         *slog.Logger
}

// Server is a broker with its snapshot loaded.
type Server struct {
	Options
	index *index.Snapshot
	// served never changes once stored.
	served atomic.Pointer[backup.Backup]
	// trouble says why the snapshot, or its file, is falling behind.
	trouble atomic.Pointer[string]
	unlock  func()
}

// Open reads the snapshot. Close it when done.
func Open(o Options) (*Server, error) {
	s := &Server{Options: o, unlock: func() {}}
	s.index = index.NewSnapshot(s.fresh)
	s.trouble.Store(new("it was given no --kubeconfig"))
	b, err := backup.Read(o.File, o.Identities)
	if err != nil {
		return nil, err
	} else if b.Cluster == nil {
		return nil, fmt.Errorf("%s has no cluster object, so there is no boot policy to judge by", o.File)
	}
	if o.Follow != nil {
		s.trouble.Store(new("it has not reached the cluster yet"))
		if b, err = s.resume(b); err != nil {
			return nil, err
		}
	}
	if err = s.load(b); err == nil && o.Certificate == nil {
		s.Certificate, err = s.certificate()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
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
	}
	return nil
}

// Status is the answer at /snapshot.
type Status struct {
	Time       time.Time `json:"time"`
	AgeSeconds int64     `json:"ageSeconds"`
	Machines   int       `json:"machines"`
	Departed   int       `json:"departed"`
	Following  bool      `json:"following"`
	// Why says why it is not following.
	Why string `json:"why,omitempty"`
}

func (s *Server) status() Status {
	b, why := s.served.Load(), *s.trouble.Load()
	return Status{b.Time, int64(s.age().Seconds()), len(b.Machines), len(b.Departed), why == "", why}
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
	if s.Follow != nil {
		f, err := s.newFollower(ctx)
		if err != nil {
			return err
		}
		background.Go(func() { f.run(ctx) })
	}
	go wait.UntilWithContext(ctx, func(context.Context) { metrics.SnapshotAge.WithLabelValues().Set(s.age().Seconds()) }, time.Second)

	mux := http.NewServeMux()
	mux.Handle("/", broker.FromSnapshot(ctx, s.index, broker.Options{Log: s.Log, Vendors: collateral.RealVendors()}))
	mux.HandleFunc("GET /snapshot", func(w http.ResponseWriter, _ *http.Request) { httpd.WriteJSON(w, http.StatusOK, s.status()) })
	return httpd.Run(ctx, listener, mux, s.Certificate, s.Limits, s.Log)
}
