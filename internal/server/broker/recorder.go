package broker

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/index"
)

const (
	writeTimeout    = 5 * time.Second
	recorderWorkers = 16
)

// outcome is what happened to one request for a key.
type outcome struct {
	uid     types.UID
	at      time.Time
	reason  v1alpha1.Reason
	message string
	// booted is set with a release. It has the fields of the status that say what the node ran.
	booted *v1alpha1.MachineStatus
	boot   *v1alpha1.BootRecord
}

func released(at time.Time, g *release.Grant, boot *v1alpha1.BootRecord) outcome {
	s, what := &v1alpha1.MachineStatus{Image: g.Image, LastAttestationTime: &metav1.Time{Time: at}}, g.Image
	alike := g.Traits.Alike
	if len(alike) > 0 {
		s.Image, what = "", "one of "+strings.Join(alike, ", ")+", which have the same boot files,"
	}
	if g.LoaderImage != g.Image && !slices.Contains(alike, g.LoaderImage) {
		s.LoaderImage, what = g.LoaderImage, "the kernel of "+what+" with the loaders of "+g.LoaderImage+","
	}
	if g.Machine.Migrated() { // the CRD of format 1 would refuse them
		s.PossibleImages, s.VerifiedRoot = alike, g.Traits.Root
	}
	return outcome{at: at, boot: boot, booted: s, reason: v1alpha1.ReasonKeyReleased, message: "The node booted " + what + " and got its key."}
}

// changes reports whether the outcome is worth a write to m.
func (o outcome) changes(m *v1alpha1.Machine) bool {
	if len(m.Status.Conditions) == 0 || (o.boot != nil && !sameBoot(o.boot, m.Status.LastBoot)) {
		return true
	}
	if last := m.Status.LastAttestationTime; o.reason == v1alpha1.ReasonKeyReleased && (last == nil || o.at.Sub(last.Time) >= v1alpha1.RefreshInterval) {
		return true
	} else if o.reason != v1alpha1.ReasonKeyReleased && m.RequestIsNews(o.at) {
		return true
	}
	return !slices.Equal(m.Status.Conditions, o.status(m).Conditions)
}

// sameBoot compares the registers, which cover all else in a record. last may be nil.
func sameBoot(now, last *v1alpha1.BootRecord) bool {
	return last != nil && now.EventLog == last.EventLog && reflect.DeepEqual(now.ConfidentialVM, last.ConfidentialVM) &&
		slices.EqualFunc(now.PCRs, last.PCRs, func(a, b v1alpha1.RecordedPCR) bool { return a.PCR == b.PCR && a.Value == b.Value })
}

// status returns the broker's fields of m's status.
func (o outcome) status(m *v1alpha1.Machine) v1alpha1.MachineStatus {
	ok, last := o.reason == v1alpha1.ReasonKeyReleased, cmp.Or(o.booted, &m.Status) // a refusal keeps what the last success said
	want := v1alpha1.MachineStatus{
		Image: last.Image, PossibleImages: last.PossibleImages, LoaderImage: last.LoaderImage, VerifiedRoot: last.VerifiedRoot,
		LastAttestationTime: last.LastAttestationTime, LastBoot: o.boot,
	}
	_, want.Conditions = kube.Conditions(m.Status.Conditions, m.Generation,
		kube.Finding{Type: v1alpha1.Attested, OK: ok, Reason: o.reason, Message: o.message, Long: true})
	if !ok && m.Pending() && m.Migrated() {
		want.LastRequestTime = &metav1.Time{Time: o.at}
	}
	return want
}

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
	latest map[string]outcome
	// events keeps those small: after an update, a whole fleet's outcomes may be waiting.
	events fleet.SharedEvents
}

func startRecorder(ctx context.Context, c *kube.Client, ix *index.Index, log *slog.Logger) *recorder {
	r := &recorder{
		client: c, index: ix, log: log, latest: map[string]outcome{},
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
	if _, waiting := r.latest[m.Name]; same && !waiting && r.index.Machine(m.Name) == m {
		return
	}
	o.boot = r.events.Share(o.boot)
	r.latest[m.Name] = o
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
	if err := r.write(ctx, name, o); err != nil {
		if ctx.Err() == nil {
			r.log.Error("cannot record an outcome; will try again", "machine", name, "error", err)
			r.queue.AddRateLimited(name)
		}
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
	if err := kube.ApplyStatus(ctx, r.client, kube.BrokerManager, written, o.status(m)); err != nil {
		return client.IgnoreNotFound(err)
	}
	if o.reason != v1alpha1.ReasonKeyReleased {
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
