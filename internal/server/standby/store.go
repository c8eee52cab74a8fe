package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/keys/backup/store"
)

const (
	storePoll    = 5 * time.Second
	storeTimeout = 5 * time.Minute
)

// storeSource follows the automatic backups, and needs no Kubernetes.
type storeSource struct {
	*Server
	// names is the listing that was last read, and verdict what was wrong with it, if anything.
	names   []string
	verdict error
	// asked and answered are the times of the last listing, and of the last that the store gave.
	asked, answered time.Time
	failure         error
	// blind is true if backups have come since the start that we cannot use, as after a change of recipients or signer.
	blind bool
}

func (s *storeSource) contact() (time.Time, bool) {
	return s.answered, s.blind || errors.Is(s.failure, store.ErrRefused)
}

func (s *storeSource) next(ctx context.Context, last *backup.Backup) (next *backup.Backup, _ error) {
	if time.Since(s.asked) >= storePoll {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		s.asked = time.Now()
		if next, s.failure = s.poll(ctx, last); s.failure == nil && !s.blind {
			s.answered = s.asked
		}
	}
	return next, cmp.Or(s.failure, s.verdict)
}

func (s *storeSource) poll(ctx context.Context, last *backup.Backup) (*backup.Backup, error) {
	names, err := s.Reader.Names(ctx, s.From)
	if err != nil || (s.names != nil && slices.Equal(names, s.names)) {
		return nil, err
	}
	next, err := s.latest(ctx)
	if err != nil {
		return nil, err
	}
	s.names, s.blind, s.verdict = names, next.PassedOver != nil && s.names != nil, nil
	if next.PassedOver != nil {
		s.verdict = fmt.Errorf("it cannot use the newest backup: %w", next.PassedOver)
	}
	// It never goes back, so deleting the newest objects undoes no revocation.
	if !next.Time.After(last.Time) {
		return nil, nil
	} else if objection := checkDeletions(last, next); objection != nil {
		next, s.verdict = nil, objection
	}
	return next, nil
}
