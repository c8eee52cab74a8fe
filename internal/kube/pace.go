package kube

import (
	"context"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Pace is for a reconciler that looks at the whole fleet in each pass. If it rests in proportion to what it has
// looked at, a busy fleet of any size takes the same share of a core. An event in a quiet one is still answered at once.
type Pace struct {
	mu   sync.Mutex
	rest time.Duration
	// next is the time of the last pass that an event has asked for.
	next time.Time
}

// Rest sets the least time from one pass to the next.
func (p *Pace) Rest(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rest = d
}

// delay is how long an event waits for its pass.
func (p *Pace) delay(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.After(p.next) {
		p.next = now.Add(max(p.rest-now.Sub(p.next), 0))
	}
	return p.next.Sub(now)
}

// Enqueue answers any event with those requests, once the rest is over.
func (p *Pace) Enqueue(requests func(context.Context) []reconcile.Request) handler.EventHandler {
	add := func(ctx context.Context, q Queue) {
		for _, request := range requests(ctx) {
			q.AddAfter(request, p.delay(time.Now()))
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, _ event.CreateEvent, q Queue) { add(ctx, q) },
		UpdateFunc: func(ctx context.Context, _ event.UpdateEvent, q Queue) { add(ctx, q) },
		DeleteFunc: func(ctx context.Context, _ event.DeleteEvent, q Queue) { add(ctx, q) },
	}
}

// Only gives the one request of a reconciler that has no object of its own.
func (s *Store) Only(name string) func(context.Context) []reconcile.Request {
	return func(context.Context) []reconcile.Request { return []reconcile.Request{s.Request(name)} }
}
