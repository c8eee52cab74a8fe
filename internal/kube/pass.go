package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

const (
	// passTimeout keeps a request that hangs from holding a worker for ever.
	passTimeout = 2 * time.Minute
	// conflictRetry follows a write that lost a race. That is no fault.
	conflictRetry = 50 * time.Millisecond
)

// errNeedsLive ends a cached pass at the point where it would act.
var errNeedsLive = errors.New("this needs a live read")

// Store is the controllers' only way to the API.
//
// Each reconcile first runs against the cache, where it cannot write. If it finds
// nothing to do, it has cost no request. If it would write, it runs again from the
// top against the API server. So no write ever rests on a stale cache.
type Store struct {
	// Cache hands out copies, so nothing can change what it holds.
	Cache client.Reader
	Live  *Client
	// Hold, if set, answers Pass.Held.
	Hold func(context.Context, types.UID) bool

	// gate is held by each live pass; see Pass.Barrier.
	gate    sync.RWMutex
	written ownWrites
}

// NewStore makes one with no Hold.
func NewStore(cached client.Reader, live *Client) *Store {
	return &Store{Cache: cached, Live: live, written: ownWrites{cache.NewExpiring()}}
}

// Peek lists the cache's own objects, of any scope. Nothing that it gives may be changed.
func (s *Store) Peek(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return s.Cache.List(ctx, list, append(opts, client.UnsafeDisableDeepCopy)...)
}

// Steps bring one object to its desired state. They return how soon to run again
// if no event comes first, or zero.
type Steps func(ctx context.Context, p *Pass, name string) (time.Duration, error)

// Reconciler runs steps for controller-runtime.
func (s *Store) Reconciler(steps Steps) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		ctx, cancel := context.WithTimeout(ctx, passTimeout)
		defer cancel()
		cached := &Pass{store: s}
		after, err := steps(ctx, cached, req.Name)
		if errors.Is(err, errNeedsLive) {
			if cached.lagging {
				return reconcile.Result{RequeueAfter: conflictRetry}, nil
			}
			s.gate.RLock()
			defer s.gate.RUnlock()
			after, err = steps(ctx, &Pass{store: s, live: true}, req.Name)
		}
		switch {
		case Raced(err):
			return reconcile.Result{RequeueAfter: conflictRetry}, nil
		case err != nil:
			return reconcile.Result{}, err
		}
		return reconcile.Result{RequeueAfter: after}, nil
	})
}

// errGone ends a pass when an object that it had read is going or gone.
var errGone = errors.New("an object was deleted meanwhile")

// Raced reports whether a write failed only because another came first.
func Raced(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || errors.Is(err, errGone)
}

// Retrying reports whether the reconcile is about to run again, so that err is
// not worth showing to anyone.
func Retrying(err error) bool { return Raced(err) || errors.Is(err, errNeedsLive) }

// Pass is one run of a reconciler's steps.
type Pass struct {
	store *Store
	live  bool
	// lagging is set once it has read an object from before a write of ours.
	lagging bool
}

// Namespace is the one that we work in.
func (p *Pass) Namespace() string { return p.store.Live.Namespace }

// IsLive reports whether the pass reads the API server.
func (p *Pass) IsLive() bool { return p.live }

// Live returns the client to write with. In a cached pass it fails, and the steps
// must return that error.
func (p *Pass) Live() (*Client, error) {
	if !p.live {
		return nil, errNeedsLive
	}
	return p.store.Live, nil
}

// Step gives one step of a live pass the chance that a whole reconcile gets: it reads the API
// server only if the cache shows that it has something to write.
func (p *Pass) Step(step func(*Pass) error) error {
	if err := step(&Pass{store: p.store}); !p.live || !errors.Is(err, errNeedsLive) {
		return err
	}
	return step(p)
}

// Get reads an object, and reports whether it exists.
func (p *Pass) Get(ctx context.Context, name string, obj client.Object) (bool, error) {
	reader := p.store.Cache
	if p.live {
		reader = p.store.Live
	}
	err := reader.Get(ctx, p.store.Live.Key(name), obj)
	if apierrors.IsNotFound(err) {
		// The cache holds only Secrets with our label, so it cannot say that one is missing.
		if _, isSecret := obj.(*corev1.Secret); isSecret && !p.live {
			return false, errNeedsLive
		}
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("reading %s: %w", describe(obj, name), err)
	}
	p.lagging = p.lagging || p.store.written.missedBy(obj)
	return true, nil
}

// Confirm fails unless the API server says that owner is not being deleted.
//
// Read the child, confirm the owner, and write with the child's resourceVersion.
// Then a reference that the garbage collector strips in an orphaning delete is
// never put back: either this sees the deletion, or the write conflicts.
func (p *Pass) Confirm(ctx context.Context, owner client.Object) error {
	c, err := p.Live()
	if err != nil {
		return err
	}
	now := &metav1.PartialObjectMetadata{}
	now.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(KindOf(owner)))
	if err := c.Get(ctx, c.Key(owner.GetName()), now); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading %s: %w", describe(owner, owner.GetName()), err)
	}
	if now.UID != owner.GetUID() || now.DeletionTimestamp != nil {
		return errGone
	}
	return nil
}

// List reads all objects of a kind. It is for kinds that are few.
func (p *Pass) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if p.live {
		return p.store.Live.ListHere(ctx, list, opts...)
	}
	return p.ListCached(ctx, list, opts...)
}

// ListCached reads the cache even in a live pass. It finds names: read an object
// again with Get before acting on it.
func (p *Pass) ListCached(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return p.store.Cache.List(ctx, list, append(opts, client.InNamespace(p.Namespace()))...)
}

// Peek is ListCached with no copies made. Nothing that it gives may be changed.
func (p *Pass) Peek(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return p.ListCached(ctx, list, append(opts, client.UnsafeDisableDeepCopy)...)
}

// Barrier waits for every other live pass that has begun. Whatever was true on
// the API server before it is therefore seen by every write after it.
func (p *Pass) Barrier() {
	if p.live {
		p.store.gate.RUnlock()
		defer p.store.gate.RLock()
	}
	p.store.gate.Lock()
	defer p.store.gate.Unlock()
}

// HoldRetry is how soon to ask Held again, which costs no request.
const HoldRetry = 250 * time.Millisecond

// Held reports whether an object that is being deleted must keep our finalizer,
// because something outside Kubernetes may still honour it.
func (p *Pass) Held(ctx context.Context, obj client.Object) bool {
	return p.store.Hold != nil && p.store.Hold(ctx, obj.GetUID())
}
