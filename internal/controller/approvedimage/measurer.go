package approvedimage

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const (
	// concurrentDownloads bounds memory. Reading a label does not count.
	concurrentDownloads = 2
	attemptTimeout      = time.Hour
)

type result struct {
	measurements *v1alpha1.Measurements
	source       v1alpha1.MeasurementSource
	err          error
}

type task struct {
	uid    types.UID
	cancel context.CancelFunc
	latest *result
}

// measurer reads images in the background, so that a slow registry holds up no
// reconcile, least of all a withdrawal. It writes nothing to the API.
type measurer struct {
	store    *kube.Store
	registry image.Registry

	// These are set by start, before any reconcile.
	ctx   context.Context //nolint:containedctx // the controller's lifetime
	queue kube.Queue

	mu    sync.Mutex
	tasks map[string]*task
}

func newMeasurer(store *kube.Store, registry image.Registry) *measurer {
	registry.Downloads = make(chan struct{}, concurrentDownloads)
	return &measurer{store: store, registry: registry, tasks: map[string]*task{}}
}

func (m *measurer) start(ctx context.Context, queue kube.Queue) error {
	m.ctx, m.queue = ctx, queue
	return nil
}

// result returns the latest attempt's result, or nil during the first, which it
// starts if need be. The image is reconciled again after each attempt.
func (m *measurer) result(img *v1alpha1.ApprovedImage) *result {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tasks[img.Name]
	if t != nil && t.uid == img.UID {
		return t.latest
	} else if t != nil {
		t.cancel()
	}
	ctx, cancel := context.WithCancel(m.ctx)
	t = &task{uid: img.UID, cancel: cancel}
	m.tasks[img.Name] = t
	go m.run(ctx, t, img.Name, img.Spec.Image)
	return nil
}

func (m *measurer) forget(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.tasks[name]; t != nil {
		t.cancel()
		delete(m.tasks, name)
	}
}

func (m *measurer) run(ctx context.Context, t *task, name, reference string) {
	backoff := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 1.5, Jitter: 0.2, Cap: time.Minute, Steps: math.MaxInt}
	for {
		r := m.attempt(ctx, reference)
		if ctx.Err() != nil {
			return
		}
		m.mu.Lock()
		t.latest = r
		m.mu.Unlock()
		m.queue.Add(m.store.Request(name))
		if r.err == nil || errors.Is(r.err, image.ErrUnusable) {
			return
		}
		select {
		case <-time.After(backoff.Step()):
		case <-ctx.Done():
			return
		}
	}
}

func (m *measurer) attempt(ctx context.Context, reference string) *result {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	remote, err := m.registry.Open(ctx, reference)
	if err != nil {
		return &result{err: err}
	}
	measurements, source, err := remote.Measure()
	return &result{measurements, source, err}
}
