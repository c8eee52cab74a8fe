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
	// labelDelay is how long a label waits for the layers before it is used alone,
	// so that a small image is committed once.
	labelDelay = time.Second
	// progressInterval is how often a download's progress is written.
	progressInterval = 2 * time.Second
)

type task struct {
	uid        types.UID
	generation int64
	cancel     context.CancelFunc
	latest     *result
	progress   *v1alpha1.Progress
}

// measurer reads images in the background, so that a slow registry holds up no
// reconcile, least of all a withdrawal. It writes nothing to the API.
type measurer struct {
	store    *kube.Store
	registry Registry

	// These are set by start, before any reconcile.
	ctx   context.Context //nolint:containedctx // the controller's lifetime
	queue kube.Queue

	mu    sync.Mutex
	tasks map[string]*task
}

func newMeasurer(store *kube.Store, registry Registry) *measurer {
	registry.Downloads, registry.Cache, registry.Pauses = make(chan struct{}, concurrentDownloads), image.NewLayerCache(), image.NewPauses()
	return &measurer{store: store, registry: registry, tasks: map[string]*task{}}
}

func (m *measurer) start(ctx context.Context, queue kube.Queue) error {
	m.ctx, m.queue = ctx, queue
	return nil
}

// result returns the latest attempt's result, or nil during the first, which it
// starts if need be. The image is reconciled again after each attempt.
func (m *measurer) result(img *v1alpha1.ApprovedImage) (*result, *v1alpha1.Progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tasks[img.Name]
	if t != nil && t.uid == img.UID && t.generation == img.Generation {
		return t.latest, t.progress
	} else if t != nil {
		t.cancel()
	}
	ctx, cancel := context.WithCancel(m.ctx)
	t = &task{uid: img.UID, generation: img.Generation, cancel: cancel}
	m.tasks[img.Name] = t
	go m.run(ctx, t, img.Name, img.Spec)
	return nil, nil
}

func (m *measurer) forget(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.tasks[name]; t != nil {
		t.cancel()
		delete(m.tasks, name)
	}
}

func (m *measurer) run(ctx context.Context, t *task, name string, spec v1alpha1.ApprovedImageSpec) {
	update := func(change func(*task)) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if ctx.Err() == nil {
			change(t)
			m.queue.Add(m.store.Request(name))
		}
	}
	backoff := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 1.5, Jitter: 0.2, Cap: time.Minute, Steps: math.MaxInt}
	for n := 0; ; n++ {
		// A mirror may have the manifest and lack a layer, so every third attempt goes without.
		registry := m.registry
		if n%3 == 2 {
			registry.Mirrors = nil
		}
		r := &result{layers: v1alpha1.LayersUnreachable}
		if r.Measured, r.err = m.attempt(ctx, registry, spec, update); r.err == nil || errors.Is(r.err, image.ErrUnusable) {
			r.layers = v1alpha1.LayersRead
		}
		if update(func(t *task) { t.latest, t.progress = r, nil }); r.layers == v1alpha1.LayersRead {
			return
		}
		select {
		case <-time.After(backoff.Step()):
		case <-ctx.Done():
			return
		}
	}
}

// attempt reads the image once. If only its layers fail, it returns the label's part too.
func (m *measurer) attempt(ctx context.Context, from Registry, spec v1alpha1.ApprovedImageSpec, update func(func(*task))) (*image.Measured, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	registry, err := from.withCredentials(ctx, m.store.Live, spec.ImagePullSecrets)
	if err != nil {
		return nil, err
	}
	remote, err := registry.Open(ctx, spec.Image)
	if err != nil {
		return nil, err
	}
	label := remote.Label()
	var reporter sync.WaitGroup
	reporter.Go(func() { report(ctx, remote, label, update) })
	defer func() { cancel(); reporter.Wait() }()
	measured, err := remote.Measure()
	if err != nil {
		return label, err
	}
	measured.Programs = nil // only a command line needs them
	return measured, nil
}

// report passes on the label, which may be nil, and the progress, until ctx ends.
func report(ctx context.Context, remote *image.Remote, label *image.Measured, update func(func(*task))) {
	for delay := labelDelay; ; delay = progressInterval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		update(func(t *task) {
			// A label alone never replaces the outcome of an attempt.
			if t.latest == nil && label != nil {
				t.latest = &result{Measured: label, layers: v1alpha1.LayersReading}
			}
			if progress := remote.Progress(); progress.ReadBytes > 0 {
				t.progress = &progress
			}
		})
	}
}
