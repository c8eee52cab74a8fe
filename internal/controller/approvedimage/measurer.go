package approvedimage

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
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

// reading is how far the measurer has come with one image.
type reading struct {
	latest   *result
	progress *v1alpha1.Progress
}

// measurer reads images in the background, so that a slow registry holds up no withdrawal.
type measurer struct {
	kube.Background[reading]
	registry fleet.Registry
}

func newMeasurer(store *kube.Store, registry fleet.Registry) *measurer {
	registry.Downloads, registry.Cache = make(chan struct{}, concurrentDownloads), image.NewLayerCache()
	return &measurer{kube.Background[reading]{Store: store}, registry}
}

// result returns the latest attempt's result, or nil during the first, which it
// starts if need be. The image is reconciled again after each attempt.
func (m *measurer) result(img *v1alpha1.ApprovedImage) (*result, *v1alpha1.Progress) {
	spec := img.Spec
	found := m.Found(img.Name, fmt.Sprint(img.UID, img.Generation), func(ctx context.Context, update kube.Update[reading]) { m.run(ctx, spec, update) })
	return found.latest, found.progress
}

func (m *measurer) run(ctx context.Context, spec v1alpha1.ApprovedImageSpec, update kube.Update[reading]) {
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
		if update(func(t *reading) { t.latest, t.progress = r, nil }); r.layers == v1alpha1.LayersRead || !kube.Sleep(ctx, backoff.Step()) {
			return
		}
	}
}

// attempt reads the image once. If only its layers fail, it returns the label's part too.
func (m *measurer) attempt(ctx context.Context, from fleet.Registry, spec v1alpha1.ApprovedImageSpec, update kube.Update[reading]) (*image.Measured, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	registry, err := from.WithCredentials(ctx, m.Store.Live, spec.ImagePullSecrets)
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
func report(ctx context.Context, remote *image.Remote, label *image.Measured, update kube.Update[reading]) {
	for delay := labelDelay; kube.Sleep(ctx, delay); delay = progressInterval {
		update(func(t *reading) {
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
