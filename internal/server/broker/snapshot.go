package broker

import (
	"context"
	"errors"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
)

// FromSnapshot makes a broker that needs no Kubernetes. Its outcomes go to its log alone,
// and it takes no part in a rotation.
func FromSnapshot(ctx context.Context, snapshot *fleet.Snapshot, options Options) *Broker {
	return assemble(ctx, snapshot.Index, offline{snapshot}, options)
}

// records is where a broker keeps what it learns of a Machine.
type records interface {
	record(m *fleet.Machine, o outcome)
	markReleased(ctx context.Context, m *fleet.Machine, firstLog bool, now time.Time) error
	markVTPM(ctx context.Context, m *fleet.Machine, ak v1alpha1.Fingerprint) error
	drain()
}

type offline struct{ snapshot *fleet.Snapshot }

func (offline) record(*fleet.Machine, outcome) {}
func (offline) drain()                         {}

// markReleased refuses a key that the operator could still expire. Whatever writes a
// snapshot first takes its bound Machines out of expiry's reach, if it can.
func (o offline) markReleased(_ context.Context, m *fleet.Machine, _ bool, now time.Time) error {
	if m.Pending {
		return errors.New("this Machine was still enrolling when the snapshot was taken, so the cluster may expire its key")
	}
	return o.snapshot.HoldToLog(m.UID, now)
}
