package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/index"
)

const (
	// A burst of changes costs one pass, and a large fleet's passes take a fifth of our time at most.
	minPause   = 250 * time.Millisecond
	pauseRatio = 4
	retryPause = 2 * time.Second
	apiTimeout = 10 * time.Second
	maxRenew   = time.Minute
)

// resume picks the later of the backup and the live snapshot, with the other's keys kept in it.
func (s *Server) resume(b *backup.Backup) (_ *backup.Backup, err error) {
	from, _ := os.Stat(s.File)
	if to, err := os.Stat(s.LiveFile); err == nil && os.SameFile(from, to) {
		return nil, fmt.Errorf("the live snapshot needs a file of its own, and %s is the backup", s.LiveFile)
	}
	unlock, err := backup.Lock(s.LiveFile)
	if err != nil {
		return nil, err
	}
	live, err := backup.Read(s.LiveFile, s.Identities)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		live, err = b, nil
	case err != nil:
		err = fmt.Errorf("%w; move it aside to start from the backup", err)
	case !live.Live || live.Cluster == nil:
		err = fmt.Errorf("%s is a backup, and is never overwritten; give another --live-snapshot", s.LiveFile)
	case b.Time.After(live.Time) && b.Time.After(live.Followed):
		b.Succeed(live)
		live = b
	}
	if err != nil {
		unlock()
		return nil, err
	}
	s.unlock, live.Recipients = unlock, b.Recipients
	return live, nil
}

// follower keeps the snapshot, and its file, current.
type follower struct {
	*Server
	client *kube.Client
	mirror *index.Mirror
	renew  time.Duration
	// changes and contact are the mirror's state as last taken in.
	changes uint64
	contact time.Time
	saved   *backup.Backup
}

func (s *Server) newFollower(ctx context.Context) (*follower, error) {
	target := kube.Target{Config: s.Follow.Config, Namespace: cmp.Or(s.Follow.Namespace, s.served.Load().Namespace)}
	c, err := target.NewClient(kube.BrokerManager)
	if err != nil {
		return nil, err
	}
	renew := min(cmp.Or(s.MaxAge/4, maxRenew), maxRenew)
	return &follower{Server: s, client: c, mirror: index.StartMirror(ctx, c, renew), renew: renew}, nil
}

func (f *follower) run(ctx context.Context) {
	for {
		start := time.Now()
		err := errors.Join(f.catchUp(ctx), f.save())
		pause := max(minPause, min(pauseRatio*time.Since(start), apiTimeout))
		if ctx.Err() != nil {
			return
		}
		why := ""
		if err != nil {
			why, pause = err.Error(), retryPause
		}
		if was := f.trouble.Swap(&why); *was != why && err != nil {
			f.Log.Error("not following the cluster; serving the last snapshot", "why", why, "age", f.age().String())
		} else if *was != why {
			f.Log.Info("following the cluster", "file", f.LiveFile)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func (f *follower) catchUp(ctx context.Context) error {
	changes, contact := f.mirror.State()
	if contact.IsZero() {
		return errors.New("it has not reached the cluster yet")
	} else if changes == f.changes && contact.Equal(f.contact) {
		if time.Since(contact) > 2*f.renew+apiTimeout {
			return errors.New("it has lost contact with the cluster")
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	now, last, objects := time.Now().UTC(), f.served.Load(), backup.Select(f.mirror.Objects())
	// The kinds' watches are in no order, so the Machines of an uninstall may go before we
	// see the cluster object go. Asking the API server after we have looked settles that.
	live, err := fleet.ReadCluster(ctx, f.client.ListHere)
	if err != nil {
		return fmt.Errorf("it cannot reach the cluster: %w", err)
	}
	for _, c := range []*kube.Cluster{live, objects.Cluster} {
		if c == nil || c.DeletionTimestamp != nil {
			return errors.New("the cluster object is missing")
		} else if c.UID != last.Cluster.UID {
			return errors.New("the cluster object has another UID; to follow it, restart this broker from a new backup")
		}
	}
	// A failure leaves those Machines unserved, and must not hold up a revocation.
	exempted := backup.Exempt(ctx, f.client, &objects)
	next := &backup.Backup{
		Format: backup.Format, Time: contact.UTC(), Namespace: f.client.Namespace, Recipients: last.Recipients,
		Live: true, Followed: now, Objects: objects,
	}
	if next.Time.Before(last.Time) {
		next.Time = last.Time
	}
	next.Succeed(last)
	if err := errors.Join(exempted, f.load(next)); err != nil {
		return err
	}
	f.changes, f.contact = changes, contact
	return nil
}

func (f *follower) save() error {
	b := f.served.Load()
	if b == f.saved {
		return nil
	}
	live := *b
	live.Live = true
	if err := live.Write(f.LiveFile); err != nil {
		return err
	}
	f.saved = b
	return nil
}
