// Package boot judges a boot against the approved images and the boot policy. It does no I/O,
// so the broker and every explanation get their answer from the same call.
package boot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Image is one approval.
type Image struct {
	// Name is the ApprovedImage's, and UID tells it from a later one of that name.
	Name, UID string
	// Reference is the image's own, with its digest.
	Reference    string
	Measurements *v1alpha1.Measurements
	// Reading is true while only its label is known and its layers are on their way.
	Reading bool

	// TrustLabel admits it where a boot must otherwise prove its initramfs.
	TrustLabel bool
	// Stamp is set by Stamp and by New. It changes with anything above, and with the boot policy.
	Stamp string
}

// ImageOf gives an ApprovedImage's approval, and whether it counts.
func ImageOf(a *v1alpha1.ApprovedImage) (Image, bool) {
	return Image{
		Name: a.Name, UID: string(a.UID), Reference: a.Spec.Image, Measurements: a.Status.Measurements, Reading: a.Status.Layers == v1alpha1.LayersReading,
		TrustLabel: a.Spec.TrustLabel,
	}, a.Approves()
}

// Policy is a set of approvals and rules, prepared so that judging a boot costs
// one look-up however many images there are. It never changes.
type Policy struct {
	rules
	images []*Image

	// candidates has each image's own routes first, so that a node is said to run
	// one image whenever that is true.
	candidates []*candidate
	byPCR4     map[boot.Register][]*candidate
	// kernelless holds PCR 4 for approved loaders that measured no kernel.
	kernelless map[boot.Register]*Image
}

// candidate is an approved way to boot: a route, or else a label taken verbatim.
type candidate struct {
	boot.Route
	verbatim *v1alpha1.VerbatimBoot
	// loaders and kernel are the approvals that it rests on.
	loaders, kernel *Image
	// set is the same for routes that have the same loaders.
	set string
}

// Stamped holds approvals by their stamps. One is missing if it has been withdrawn or has
// changed, or the boot policy has.
type Stamped map[string]*Image

// Stamp gives the approvals their stamps. It costs far less than New, so a session that rests
// on a withdrawn image is refused without waiting for the next policy.
func Stamp(images []Image, spec v1alpha1.BootPolicy) Stamped {
	stamped, rulesPrint := Stamped{}, fingerprint(spec)
	for _, image := range images {
		image.Stamp = string(boot.Sum([]byte(rulesPrint + fingerprint(image))))[:32]
		stamped[image.Stamp] = &image
	}
	return stamped
}

// New prepares a policy.
func New(images []Image, spec v1alpha1.BootPolicy) *Policy {
	p := &Policy{
		rules: newRules(spec), images: slices.Collect(maps.Values(Stamp(images, spec))),
		byPCR4: map[boot.Register][]*candidate{}, kernelless: map[boot.Register]*Image{},
	}
	slices.SortFunc(p.images, func(a, b *Image) int { return cmp.Compare(a.Name, b.Name) })

	b := builder{Policy: p, starts: p.preambles(), combined: map[[2]string]bool{}}
	for _, image := range p.images {
		image.Measurements = boot.Overruled(image.Measurements) // a status of format 1 may have more
		for _, l := range append(slices.Clip(image.Measurements.Loaders), v1alpha1.Loaders{}) {
			b.combine(l, image, image)
		}
		for i := range image.Measurements.Verbatim {
			v := &image.Measurements.Verbatim[i]
			c := &candidate{verbatim: v, loaders: image, kernel: image}
			p.candidates = append(p.candidates, c)
			b.index(boot.Replayed(boot.VerbatimEvents(*v, 4)...), c)
		}
	}
	for _, loaders := range p.images {
		for _, l := range loaders.Measurements.Loaders {
			b.combine(l, loaders, p.images...)
		}
	}
	return p
}

func fingerprint[T any](value T) string {
	encoded, _ := json.Marshal(value) //nolint:errchkjson // our own plain structs
	return string(encoded)
}

type builder struct {
	*Policy
	// starts are the values that PCR 4 may have before the first loader.
	starts []boot.Register
	// combined holds each set of loaders with each image that it has been given, so
	// that loaders which many images share are combined once.
	combined map[[2]string]bool
}

func (b builder) combine(l v1alpha1.Loaders, of *Image, with ...*Image) {
	// Only a GRUB that is shipped with a UKI may start one, so that a fleet of UKIs is not opened to another image's.
	chainloads := len(of.Measurements.UKIs) > 0
	set := fmt.Sprint(fingerprint(l), chainloads)
	// Every sequence begins with the loaders, so they are hashed once.
	loaders, loaded := boot.Digests(boot.LoaderEvents(l)), make([]boot.Register, len(b.starts))
	for i, start := range b.starts {
		loaded[i] = start.Extend(loaders...)
		if pcr4 := start.Extend(l.Shim, l.GRUB); l.GRUB != "" && b.kernelless[pcr4] == nil {
			b.kernelless[pcr4], b.kernelless[pcr4.Extend(boot.OSSeparator)] = of, of
		}
	}
	for _, kernel := range with {
		key := [2]string{set, kernel.Stamp}
		if b.combined[key] {
			continue
		}
		b.combined[key] = true
		for _, route := range boot.RoutesFrom(l, kernel.Measurements) {
			if route.Chainloads() && !chainloads {
				continue
			}
			c := &candidate{Route: route, loaders: of, kernel: kernel, set: set}
			b.candidates = append(b.candidates, c)
			for _, sequence := range route.Sequences() {
				rest := boot.Digests(sequence[len(loaders):])
				for _, at := range loaded {
					b.index(at.Extend(rest...), c)
				}
			}
		}
	}
}

func (b builder) index(pcr4 boot.Register, c *candidate) {
	for _, value := range []boot.Register{pcr4, pcr4.Extend(boot.OSSeparator)} {
		b.byPCR4[value] = append(b.byPCR4[value], c)
	}
}
