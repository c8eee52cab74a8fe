package kube

import (
	"context"
	"sync"
	"time"
)

// Background runs a task for each object outside its reconciles, so that a slow server holds none
// of them up. T is what a task has found so far. A task writes nothing to the API.
type Background[T any] struct {
	Store *Store

	// These are set by Start, before any reconcile.
	ctx   context.Context //nolint:containedctx // the controller's lifetime
	queue Queue

	mu    sync.Mutex
	tasks map[string]*task[T]
}

type task[T any] struct {
	inputs string
	cancel context.CancelFunc
	found  T
}

// Update changes what a task has found, and has its object reconciled again.
type Update[T any] func(change func(*T))

// Start is a source for the controller.
func (b *Background[T]) Start(ctx context.Context, queue Queue) error {
	b.ctx, b.queue, b.tasks = ctx, queue, map[string]*task[T]{}
	return nil
}

// Found gives what the object's task has found so far. Unless one was started with the same inputs, it starts run in its place.
func (b *Background[T]) Found(name, inputs string, run func(context.Context, Update[T])) T {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.tasks[name]
	if t != nil && t.inputs == inputs {
		return t.found
	} else if t != nil {
		t.cancel()
	}
	ctx, cancel := context.WithCancel(b.ctx)
	t = &task[T]{inputs: inputs, cancel: cancel}
	b.tasks[name] = t
	go run(ctx, func(change func(*T)) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if ctx.Err() == nil {
			change(&t.found)
			b.queue.Add(b.Store.Request(name))
		}
	})
	return t.found
}

// Forget ends the object's task, if it has one.
func (b *Background[T]) Forget(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if t := b.tasks[name]; t != nil {
		t.cancel()
		delete(b.tasks, name)
	}
}

// Sleep reports whether ctx has outlasted the pause.
func Sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
