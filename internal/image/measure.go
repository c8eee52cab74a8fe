package image

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Measured is what an image yields.
type Measured struct {
	Measurements *v1alpha1.Measurements
	Source       v1alpha1.MeasurementSource
	Programs     boot.Programs
	// Skipped says why some layers added nothing, where a label or another platform
	// is enough to approve the image.
	Skipped error
}

// Label gives what the label alone says, or nil if there is none.
func (r *Remote) Label() *Measured {
	var parts []*Measured
	for _, v := range r.variants {
		if v.label != nil {
			parts = append(parts, &Measured{Measurements: v.label, Source: v1alpha1.SourceLabel})
		}
	}
	return join(parts)
}

// Measure streams the layers, and adds what their boot files give to the label.
func (r *Remote) Measure() (*Measured, error) {
	var parts []*Measured
	var failed error
	for _, v := range r.variants {
		files, err := r.files(v)
		part, err := measure(v.label, files, err)
		if errors.Is(err, ErrNoBootFiles) {
			err = fmt.Errorf("it has no %s label, and %w", boot.LabelName, err)
		}
		if errors.Is(err, ErrUnusable) {
			failed = cmp.Or(failed, err)
			continue
		} else if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	all := join(parts)
	if all == nil {
		return nil, failed
	} else if failed != nil {
		all.Skipped = cmp.Or(all.Skipped, fmt.Errorf("for one of its platforms, %w", failed))
	}
	return all, nil
}

func (r *Remote) files(v variant) (boot.Files, error) {
	layers, err := v.image.Layers()
	if err != nil {
		return boot.Files{}, describe(err)
	}
	if r.downloads != nil && len(layers) > 0 {
		r.downloads <- struct{}{}
		defer func() { <-r.downloads }()
	}
	sources := make([]layer, len(layers))
	for i, l := range layers {
		if sources[i], err = r.counting(l); err != nil {
			return boot.Files{}, describe(err)
		}
	}
	files, err := fromLayers(sources, r.cache)
	return files, describe(err)
}

// measure combines a label, which may be nil, with the result of a search for files.
func measure(label *v1alpha1.Measurements, files boot.Files, err error) (*Measured, error) {
	var m *v1alpha1.Measurements
	// A kernel with no loaders boots nothing, but it gives a label its initramfs.
	if err == nil || (label != nil && errors.Is(err, ErrNoBootFiles) && len(files.Kernels) > 0) {
		if m, err = boot.Measure(files); err != nil {
			err = Unusable(err)
		}
	}
	switch {
	case label != nil && errors.Is(err, ErrUnusable):
		return &Measured{Measurements: label, Source: v1alpha1.SourceLabel, Skipped: err}, nil
	case err != nil:
		return nil, err
	}
	measured := &Measured{Source: v1alpha1.SourceLayers, Programs: boot.Programs{}}
	if label != nil {
		m, measured.Source = boot.Complete(label, m), v1alpha1.SourceLabelAndLayers
	}
	measured.Measurements = boot.WithoutStrayKernels(m)
	// A kernel with no loader to start it says nothing against a label that describes a UKI.
	ofUKI := func(v v1alpha1.VerbatimBoot) bool { return boot.VerbatimEvents(v, 11) != nil }
	if m = measured.Measurements; label != nil && len(m.Kernels)+len(m.UKIs) == 0 && slices.ContainsFunc(label.Verbatim, ofUKI) {
		m.Verbatim = label.Verbatim
	}
	measured.Programs.Add(files)
	return measured, nil
}

// join pools the platforms of an index. With none it gives nil.
func join(parts []*Measured) *Measured {
	if len(parts) == 0 {
		return nil
	}
	all := &Measured{Measurements: &v1alpha1.Measurements{}, Source: parts[0].Source, Programs: boot.Programs{}}
	for _, part := range parts {
		all.Measurements, all.Skipped = boot.Merge(all.Measurements, part.Measurements), cmp.Or(all.Skipped, part.Skipped)
		maps.Copy(all.Programs, part.Programs)
		if part.Source != all.Source {
			all.Source = v1alpha1.SourceLabelAndLayers
		}
	}
	all.Measurements = boot.Overruled(all.Measurements)
	return all
}
