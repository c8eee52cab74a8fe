package broker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/index"
)

const (
	writeTimeout    = 5 * time.Second
	recorderWorkers = 16
)

// recorder writes outcomes to Machines, out of the node's way. Only the latest
// outcome for each is kept.
type recorder struct {
	client  *kube.Client
	index   *index.Index
	log     *slog.Logger
	queue   workqueue.TypedRateLimitingInterface[string]
	workers sync.WaitGroup

	mu sync.Mutex
	// latest holds an outcome until it has been written and is in the index.
	latest map[string]*outcome
	// events keeps those small: after an update, a whole fleet's outcomes may be waiting.
	events fleet.SharedEvents
}

func startRecorder(ctx context.Context, c *kube.Client, ix *index.Index, log *slog.Logger) *recorder {
	r := &recorder{
		client: c, index: ix, log: log, latest: map[string]*outcome{},
		queue: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, time.Minute)),
	}
	for range recorderWorkers {
		r.workers.Go(func() {
			for r.next(ctx) {
			}
		})
	}
	context.AfterFunc(ctx, r.queue.ShutDown)
	return r
}

func (r *recorder) drain() {
	r.queue.ShutDown() // the workers finish what is queued
	r.workers.Wait()
}

func (r *recorder) record(m *v1alpha1.Machine, o outcome) {
	if r == nil {
		return
	}
	o.uid = m.UID
	same := !o.changes(m)
	r.mu.Lock()
	defer r.mu.Unlock()
	// Most outcomes say nothing new. That is sure only if no other is on its way, and none has landed since m was read.
	if earlier := r.latest[m.Name]; same && earlier == nil && r.index.Machine(m.Name) == m {
		return
	} else if earlier != nil && earlier.uid == o.uid {
		o = o.after(*earlier)
	}
	o.boot = r.events.Share(o.boot)
	r.latest[m.Name] = &o
	r.queue.Add(m.Name)
}

func (r *recorder) next(ctx context.Context) bool {
	name, stopped := r.queue.Get()
	if stopped {
		return false
	}
	defer r.queue.Done(name)
	r.mu.Lock()
	o, waiting := r.latest[name]
	r.mu.Unlock()
	if !waiting {
		return true
	}
	if err := r.write(ctx, name, *o); err != nil {
		if ctx.Err() == nil && !kube.Raced(err) {
			r.log.Error("cannot record an outcome; will try again", "machine", name, "error", err)
		}
		r.queue.AddRateLimited(name)
		return true
	}
	r.queue.Forget(name)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest[name] == o {
		delete(r.latest, name)
	}
	return true
}

func (r *recorder) write(ctx context.Context, name string, o outcome) error {
	m := r.index.Machine(name)
	if m == nil || m.UID != o.uid || !o.changes(m) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	written := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace}}
	if o.boot == nil || o.reason == "" { // another replica may be writing the other half
		written.ResourceVersion = m.ResourceVersion
	}
	if err := kube.ApplyStatus(ctx, r.client, kube.BrokerManager, written, o.status(m)); err != nil {
		return client.IgnoreNotFound(err)
	}
	if o.reason != v1alpha1.ReasonKeyReleased && o.reason != "" {
		if err := r.client.Warn(ctx, written, o.reason, o.message); err != nil {
			r.log.Error("cannot record an event", "machine", name, "error", err)
		}
	}
	// The next outcome is compared with the index, so that must show this one.
	r.awaitIndexed(ctx, written)
	return nil
}

func (r *recorder) awaitIndexed(ctx context.Context, written *v1alpha1.Machine) {
	r.index.Await(ctx, func() bool {
		now := r.index.Machine(written.Name)
		if now == nil {
			return true
		}
		order, err := resourceversion.CompareResourceVersion(now.ResourceVersion, written.ResourceVersion)
		return err != nil || order >= 0
	})
}
