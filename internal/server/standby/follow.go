package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const (
	// A burst of changes costs one pass, and a large fleet's passes take a fifth of our time at most.
	minPause   = 250 * time.Millisecond
	maxPause   = 10 * time.Second
	pauseRatio = 4
	retryPause = 2 * time.Second
)

// source is what a standby follows.
type source interface {
	// next gives a later state than last, or nil if there is none yet.
	next(ctx context.Context, last *backup.Backup) (*backup.Backup, error)
	// contact is the time up to which it is known to be current, and whether it now refuses our credentials.
	contact() (at time.Time, refused bool)
}

// errFleetLost is the accident that a standby is for. It serves on what it had, and goes on following
// once the nodes are back.
var errFleetLost = errors.New("this is taken for an accident")

// checkDeletions objects to a mass deletion. Erasing is never an accident.
func checkDeletions(last, next *backup.Backup) error {
	if before, after := last.Nodes(), next.Nodes(); backup.IsMassDeletion(before, after) && backup.IsMassDeletion(before, after.Union(next.Erased())) {
		return fmt.Errorf("%d of %d nodes have gone at once, and %w; if it was meant, erase them, or restart this broker from a new backup file",
			before.Difference(after).Len(), before.Len(), errFleetLost)
	}
	return nil
}

// follow keeps the snapshot, and its file, current until ctx ends.
func (s *Server) follow(ctx context.Context, from source) {
	var saved *backup.Backup
	for ctx.Err() == nil {
		start := time.Now()
		err := s.catchUp(ctx, from)
		if b := s.served.Load(); b != saved && s.LiveFile != "" {
			live := *b
			live.Live, live.Recipients = true, s.Recipients
			if failed := live.Write(s.LiveFile); failed == nil {
				saved = b
			} else {
				err = errors.Join(err, failed)
			}
		}
		why, pause := "", max(minPause, min(pauseRatio*time.Since(start), maxPause))
		if err != nil {
			why, pause = err.Error(), retryPause
		}
		if was := s.trouble.Swap(&why); *was != why && err == nil {
			s.Log.Info("following", "file", s.LiveFile)
		} else if *was != why && ctx.Err() == nil {
			s.Log.Error("not following; serving the last snapshot", "why", why, "age", s.age().String())
		}
		kube.Sleep(ctx, pause)
	}
}

func (s *Server) catchUp(ctx context.Context, from source) error {
	last := s.served.Load()
	next, err := from.next(ctx, last)
	if next != nil {
		next.Succeed(last)
		err = s.load(next)
	} else if errors.Is(err, errFleetLost) && !last.FleetLost {
		lost := *last
		lost.FleetLost = true
		s.served.Store(&lost)
	}
	// A deleted namespace takes our account along, and that must not end the serving.
	switch at, refused := from.contact(); {
	case refused && !s.served.Load().FleetLost:
		s.refusedSince.Store(new(cmp.Or(at, last.Time)))
		s.firstRefused = cmp.Or(s.firstRefused, time.Now())
		s.shutOut = time.Since(s.firstRefused) > s.MaxStale
	case !s.shutOut || at.After(*s.refusedSince.Load()):
		s.refusedSince.Store(nil)
		s.firstRefused, s.shutOut = time.Time{}, false
	}
	return err
}
