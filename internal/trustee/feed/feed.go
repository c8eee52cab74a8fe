// Package feed keeps each Trustee in step with the namespace: the pods that
// we deploy, and those outside the cluster.
//
// One reconciler makes a plan from the caches. A feeder for each Trustee carries the
// latest plan out, so that one that hangs holds up no other.
package feed

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/trustee"
)

// restPerMachine is short, since a revocation may have to wait for it.
const restPerMachine = 100 * time.Microsecond

type syncer struct {
	store    *kube.Store
	log      *slog.Logger
	embedded bool
	planner  planner
	pace     kube.Pace

	// run starts a feeder that lasts until it is stopped, or the controller is.
	run func(*feeder)

	mu      sync.Mutex
	feeders map[target]*feeder
	// key is the last admin key that we read. An uninstall may delete its Secret
	// before every Trustee has been emptied.
	key *trustee.AdminKey
}

// Add sets up the controller, and has the store's finalizers wait for it. embedded
// says that the operator deploys no pods.
func Add(mgr manager.Manager, store *kube.Store, log *slog.Logger, embedded bool) error {
	s := &syncer{store: store, log: log.With("controller", "trustee"), embedded: embedded, feeders: map[target]*feeder{}}
	store.Hold = s.holds
	request := store.Request("trustee")
	again := s.pace.Enqueue(store.Only(request.Name))
	b := builder.ControllerManagedBy(mgr).Named("trustee")
	for _, kind := range []client.Object{
		&kube.Cluster{}, &v1alpha1.ApprovedImage{}, &v1alpha1.Machine{}, &v1alpha1.AttestationKey{}, &corev1.Secret{}, &corev1.Pod{},
	} {
		b = b.Watches(kind, again)
	}
	return b.WatchesRawSource(source.Func(func(ctx context.Context, queue kube.Queue) error {
		s.run = func(f *feeder) { f.start(ctx, func() { queue.Add(request) }) }
		return nil
	})).WithOptions(kube.ControllerOptions(1)).Complete(store.Reconciler(s.reconcile))
}

func (s *syncer) reconcile(ctx context.Context, p *kube.Pass, _ string) (time.Duration, error) {
	c, targets, err := s.targets(ctx)
	if err != nil {
		return 0, err
	}
	if len(targets) == 0 && (c == nil || !c.Spec.UsesTrustee()) {
		s.feed(nil, nil)
		s.planner = planner{}
		return 0, setConditions(ctx, p, c)
	}
	next, err := s.planner.plan(ctx, p, c)
	if err != nil {
		return 0, err
	}
	s.feed(targets, next)
	s.pace.Rest(time.Duration(len(next.machineAt)) * restPerMachine)
	return 0, setConditions(ctx, p, c, s.synced(c, targets), next.servesAll())
}

// feed hands the plan to a feeder for each target, and stops the others.
func (s *syncer) feed(targets []target, next *plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if next != nil && next.key != nil {
		s.key = next.key
	}
	feeders := map[target]*feeder{}
	for _, t := range targets {
		if feeders[t] = s.feeders[t]; feeders[t] == nil {
			feeders[t] = newFeeder(t, s.store.Live, s.log)
		}
	}
	for t, f := range s.feeders {
		if feeders[t] == nil {
			f.stop() // and waits, so that two never write to one Trustee
		}
	}
	for t, f := range feeders {
		f.give(job{next, s.key})
		if s.feeders[t] == nil {
			s.run(f)
		}
	}
	s.feeders = feeders
}

// holds reports whether some Trustee may still honour an object that is being deleted.
func (s *syncer) holds(ctx context.Context, uid types.UID) bool {
	c, targets, err := s.targets(ctx)
	if err != nil {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range targets {
		f := s.feeders[t]
		if f == nil {
			return true
		}
		// With no cluster object to make it again, a missing admin key never comes back.
		if hopeless := s.key == nil && (c == nil || c.DeletionTimestamp != nil); !hopeless && !f.result().withdrew(uid) {
			return true
		}
	}
	return false
}
