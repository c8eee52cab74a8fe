package enroll

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

const (
	// DefaultMaxPending is twice the nodes that a cluster can have.
	DefaultMaxPending = 10000

	// maxInFlight bounds what strangers can have us ask of the API server at once, so
	// that a flood leaves it to the broker and the operator.
	maxInFlight = 64
	queueWait   = 5 * time.Second
)

// Backlog bounds the objects that anyone can have us create: Machines that never got
// their key, or AttestationKeys that wait.
type Backlog struct {
	what  string
	limit int64
	count atomic.Int64
	// all counts those that do not wait too.
	all      atomic.Int64
	synced   func() bool
	inFlight chan struct{}
}

// WatchBacklog counts pending Machines, from their metadata, or else the AttestationKeys that wait.
func WatchBacklog(ctx context.Context, c cache.Cache, ofMachines bool, limit int) (*Backlog, error) {
	b := &Backlog{what: "AttestationKeys wait for an administrator", limit: int64(limit), inFlight: make(chan struct{}, maxInFlight)}
	var kind client.Object = &v1alpha1.AttestationKey{}
	if ofMachines {
		b.what = "Machines have enrolled and never had their key"
		kind = &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.MachineKind}}
	}
	informer, err := c.GetInformer(ctx, kind, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, err
	}
	registration, err := informer.AddEventHandler(toolscache.FilteringResourceEventHandler{
		FilterFunc: func(item any) bool {
			if gone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
				item = gone.Obj
			}
			if ak, ok := item.(*v1alpha1.AttestationKey); ok {
				return ak.Claim() != v1alpha1.ClaimVouched
			}
			m, ok := item.(metav1.Object)
			return ok && m.GetLabels()[v1alpha1.PendingLabel] != ""
		},
		Handler: toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) { b.count.Add(1) }, DeleteFunc: func(any) { b.count.Add(-1) }},
	})
	if err != nil {
		return nil, err
	}
	total, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) { b.all.Add(1) }, DeleteFunc: func(any) { b.all.Add(-1) }})
	if err != nil {
		return nil, err
	}
	b.synced = func() bool { return registration.HasSynced() && total.HasSynced() }
	return b, nil
}

// room fails if one more would pass the limit. Requests in flight can overshoot it.
func (b *Backlog) room() error {
	if n := b.count.Load(); n >= b.limit {
		return fmt.Errorf("%d %s, which is the limit; an administrator must delete some, or raise --max-pending", n, b.what)
	}
	return b.ready()
}

func (b *Backlog) ready() error {
	if !b.synced() {
		return fmt.Errorf("it is not yet known how many %s", b.what)
	}
	return nil
}

// enter waits its turn. Call leave when done.
func (b *Backlog) enter(ctx context.Context) (leave func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, queueWait)
	defer cancel()
	select {
	case b.inFlight <- struct{}{}:
		return func() { <-b.inFlight }, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("%d other nodes are enrolling just now; try again", maxInFlight)
	}
}
