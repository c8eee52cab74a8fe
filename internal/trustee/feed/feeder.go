package feed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/trustee"
)

// pollInterval is how soon a restart is noticed, or a failure tried again, if no
// event comes first.
const pollInterval = 2 * time.Second

type job struct {
	plan *plan
	// key is nil if we have none.
	key *trustee.AdminKey
}

// result is how a plan was carried out. A nil result means that none has been yet.
type result struct {
	plan *plan
	trustee.Outcome
}

// withdrew reports whether the Trustee no longer honours an object that is being deleted.
func (r *result) withdrew(uid types.UID) bool {
	if r == nil || r.Err != nil {
		return false
	}
	path, seen := r.plan.going[uid]
	return seen && r.Refused[path] == nil
}

// failure says what went wrong, or is "".
func (r *result) failure() string {
	switch {
	case r.Err != nil:
		return r.Err.Error()
	case len(r.Refused) == 0:
		return ""
	}
	paths := slices.Sorted(maps.Keys(r.Refused))
	var machines []string
	for _, path := range paths {
		machines = append(machines, r.plan.machineAt[path])
	}
	return fmt.Sprintf("the key of %s is out of step: %v", text.Some(machines, 5), r.Refused[paths[0]])
}

// feeder keeps one Trustee in step with the latest job.
type feeder struct {
	target target
	client *kube.Client
	log    *slog.Logger
	// stop is set by start.
	stop func()

	job  atomic.Pointer[job]
	wake chan struct{}
	last atomic.Pointer[result]

	mirror trustee.Mirror
	// endpoint is kept for as long as it works.
	endpoint *trustee.Endpoint
}

func newFeeder(t target, c *kube.Client, log *slog.Logger) *feeder {
	return &feeder{target: t, client: c, log: log.With("trustee", t.name), wake: make(chan struct{}, 1)}
}

func (f *feeder) result() *result { return f.last.Load() }

func (f *feeder) give(j job) {
	if old := f.job.Swap(&j); old != nil && *old != j {
		select {
		case f.wake <- struct{}{}:
		default:
		}
	}
}

// start needs a job to have been given. changed is called when there is news for status.
func (f *feeder) start(ctx context.Context, changed func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	f.stop = func() { cancel(); <-done }
	go func() {
		defer close(done)
		for {
			j := f.job.Load()
			now := &result{j.plan, f.sync(ctx, j)}
			if ctx.Err() != nil {
				return
			}
			if before := f.last.Swap(now); before == nil || before.failure() != now.failure() || before.plan.generation != now.plan.generation {
				if now.failure() != "" {
					f.log.Error("a Trustee is out of step; will try again", "error", now.failure())
				}
				changed()
			}
			if now.Filled && now.Err == nil {
				f.log.Info("filled a Trustee")
			}
			select {
			case <-f.wake:
			case <-time.After(pollInterval):
			case <-ctx.Done():
				return
			}
		}
	}()
}

func (f *feeder) sync(ctx context.Context, j *job) trustee.Outcome {
	if j.key == nil {
		return trustee.Outcome{Err: errors.New("the Secret " + trustee.AuthSecret + " has no usable admin key")}
	}
	if f.endpoint == nil {
		endpoint, err := f.target.resolve(ctx, f.client)
		if err != nil {
			return trustee.Outcome{Err: err}
		}
		f.endpoint = &endpoint
	}
	conn, err := trustee.Dial(ctx, *f.endpoint, *j.key)
	if err != nil {
		f.endpoint = nil
		return trustee.Outcome{Err: err}
	}
	defer conn.Close()
	if f.target.drain {
		return f.mirror.Sync(ctx, conn, j.plan.drained())
	}
	return f.mirror.Sync(ctx, conn, &j.plan.content)
}
