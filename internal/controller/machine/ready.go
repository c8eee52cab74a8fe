package machine

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// The writes that follow a change of the rules are spaced, and few at a time, so that they leave the API server to nodes.
const (
	sweepPause   = 7 * time.Millisecond
	sweepWorkers = 4
)

// bootLag is how long a broker may take to write a boot, after it has released the key.
const bootLag = 3 * time.Second

// forecaster keeps each Machine's Ready in step with the rules.
type forecaster struct {
	store *kube.Store
	rules *fleet.Rules
	// swept are the last rules that the fleet was compared with.
	swept atomic.Pointer[release.Rules]
}

// add sets up the controller that takes a change of the rules to the fleet. It is apart from the Machines' own,
// so that it holds up no enrolment, and costs one request for each Machine that changes.
func (f *forecaster) add(mgr manager.Manager) error {
	sweep := handler.Funcs{
		CreateFunc: func(ctx context.Context, _ event.CreateEvent, q kube.Queue) { f.sweep(ctx, q) },
		UpdateFunc: func(ctx context.Context, _ event.UpdateEvent, q kube.Queue) { f.sweep(ctx, q) },
		DeleteFunc: func(ctx context.Context, _ event.DeleteEvent, q kube.Queue) { f.sweep(ctx, q) },
	}
	return builder.ControllerManagedBy(mgr).Named("ready").Watches(&kube.Cluster{}, sweep).Watches(&v1alpha1.ApprovedImage{}, sweep).
		WithOptions(kube.ControllerOptions(sweepWorkers)).Complete(f)
}

// outdated gives the Ready that a Machine should have, or nil if it has that. The first is left to the Machines' own controller.
func outdated(m *v1alpha1.Machine, rules *release.Rules) *metav1.Condition {
	have, want := kube.Conditions(m.Status.Conditions, m.Generation, fleet.Ready(m, fleet.KeyOf(m), rules))
	if have == nil || m.DeletionTimestamp != nil || equality.Semantic.DeepEqual(have, want) {
		return nil
	}
	return &want[0]
}

// Reconcile writes from the cache, on the condition that the Machine is still as that has it.
func (f *forecaster) Reconcile(ctx context.Context, req reconcile.Request) (done reconcile.Result, _ error) {
	m := &v1alpha1.Machine{}
	if err := f.store.Cache.Get(ctx, req.NamespacedName, m, client.UnsafeDisableDeepCopy); err != nil {
		return done, client.IgnoreNotFound(err)
	}
	rules, err := f.rules.Current(ctx)
	if want := outdated(m, rules); err == nil && want != nil {
		err = f.store.Live.ReplaceCondition(ctx, m, m.Status.Conditions, *want)
	}
	if kube.Raced(err) {
		return reconcile.Result{RequeueAfter: time.Second}, nil
	}
	return done, client.IgnoreNotFound(err)
}

// sweep judges every Machine in the cache, and queues those whose Ready is no longer right.
func (f *forecaster) sweep(ctx context.Context, q kube.Queue) {
	var machines v1alpha1.MachineList
	rules, err := f.rules.Current(ctx)
	if err == nil && f.swept.Swap(rules) != rules {
		err = f.store.Cache.List(ctx, &machines, client.UnsafeDisableDeepCopy)
	}
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "cannot list the cache")
	}
	var after time.Duration
	for _, m := range kube.Pointers(machines.Items) {
		if outdated(m, rules) != nil {
			q.AddAfter(f.store.Request(m.Name), after)
			after += sweepPause
		}
	}
}

// bootFollows is true of the write that a broker makes before a first release. It writes the boot a moment
// later, and one write of ours then answers both. A Machine that goes to a Trustee has proven nothing, and no boot follows.
func bootFollows(e event.UpdateEvent) bool {
	before, _ := e.ObjectOld.(*v1alpha1.Machine)
	after, _ := e.ObjectNew.(*v1alpha1.Machine)
	return before.Pending() && !after.Pending() && after.State().Proven != nil && after.Status.LastBoot == nil && after.DeletionTimestamp == nil
}
