// Package boot judges a boot against the approved images and the boot policy. It does no I/O,
// so the broker and every explanation get their answer from the same call.
package boot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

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
	// usual has them by PCR 4 after the usual preamble, which an event log lets us put in place of any other. bare has
	// them after every preamble that we know. That takes far longer to build, so it waits for a node that sends no log.
	usual byPCR4
	bare  func() byPCR4
	// kernelless holds PCR 4 for approved loaders that measured no kernel.
	kernelless map[boot.Register]*Image
}

type byPCR4 map[boot.Register][]*candidate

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
		kernelless: map[boot.Register]*Image{},
	}
	slices.SortFunc(p.images, func(a, b *Image) int { return cmp.Compare(a.Name, b.Name) })

	b := builder{Policy: p, starts: p.preambles(), combined: map[[2]string]bool{}}
	for _, image := range p.images {
		image.Measurements = boot.Overruled(image.Measurements) // a status of format 1 may have more
		for _, l := range append(slices.Clip(image.Measurements.Loaders), v1alpha1.Loaders{}) {
			b.combine(l, image, image)
		}
		for i := range image.Measurements.Verbatim {
			p.candidates = append(p.candidates, &candidate{verbatim: &image.Measurements.Verbatim[i], loaders: image, kernel: image})
		}
	}
	for _, loaders := range p.images {
		for _, l := range loaders.Measurements.Loaders {
			b.combine(l, loaders, p.images...)
		}
	}
	p.usual, p.bare = p.index(b.starts[:1]), sync.OnceValue(func() byPCR4 { return p.index(p.preambles()) })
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
	for _, start := range b.starts {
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
			if !route.Chainloads() || chainloads {
				b.candidates = append(b.candidates, &candidate{Route: route, loaders: of, kernel: kernel, set: set})
			}
		}
	}
}

// index has each candidate under every value that it may leave after one of those starts.
func (p *Policy) index(starts []boot.Register) byPCR4 {
	index := byPCR4{}
	var loaders []boot.Digest
	loaded := make([]boot.Register, len(starts))
	for i, c := range p.candidates {
		add := func(pcr4 boot.Register) {
			for _, value := range []boot.Register{pcr4, pcr4.Extend(boot.OSSeparator)} {
				index[value] = append(index[value], c)
			}
		}
		if c.verbatim != nil {
			add(boot.Replayed(boot.VerbatimEvents(*c.verbatim, 4)...))
			continue
		}
		// Every sequence begins with the loaders, so they are hashed once.
		if i == 0 || c.set != p.candidates[i-1].set {
			loaders = boot.Digests(boot.LoaderEvents(c.Loaders))
			for j, start := range starts {
				loaded[j] = start.Extend(loaders...)
			}
		}
		for _, sequence := range c.Sequences() {
			rest := boot.Digests(sequence[len(loaders):])
			for _, at := range loaded {
				add(at.Extend(rest...))
			}
		}
	}
	return index
}
