// Package policy judges verified facts against the approved images. It does no
// I/O, so the broker and every explanation get their answer from the same call.
package policy

import (
	"cmp"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/boot"
)

// Image is one approval.
type Image struct {
	// Name is the ApprovedImage's, and UID tells it from a later one of that name.
	Name, UID    string
	Measurements *v1alpha1.Measurements
}

// Registers are a node's PCR values. The broker passes a verified quote.
type Registers interface {
	PCR(index int32) v1alpha1.Digest
}

// Verdict is the answer for one boot.
type Verdict struct {
	// Loaders and Kernel are the approvals that the boot rests on. Both are nil in
	// a refusal.
	Loaders, Kernel *Image
	// Reason and Message explain a refusal.
	Reason  v1alpha1.Reason
	Message string
}

// Allowed reports whether the boot is approved.
func (v Verdict) Allowed() bool { return v.Kernel != nil }

// Policy is a set of approvals, prepared so that judging a boot costs one look-up
// however many there are. It never changes.
type Policy struct {
	images []*Image
	byPCR4 map[boot.Digest][]candidate
	// unproven holds PCR 4 for approved loaders that measured no kernel.
	unproven map[boot.Digest]*Image
}

// candidate is an approved way to reach one value of PCR 4.
type candidate struct {
	loaders, kernel *Image
	// others are the registers that must go with it.
	others []register
}

type register struct {
	index int32
	value boot.Digest
}

// New prepares a policy.
func New(images []Image) *Policy {
	p := &Policy{byPCR4: map[boot.Digest][]candidate{}, unproven: map[boot.Digest]*Image{}}
	for _, image := range images {
		p.images = append(p.images, &image)
	}
	slices.SortFunc(p.images, func(a, b *Image) int { return cmp.Compare(a.Name, b.Name) })

	// An image's own combinations come first, so that a node is said to run one
	// image whenever that is true.
	for _, image := range p.images {
		p.combine(image, image)
		for _, verbatim := range image.Measurements.Verbatim {
			p.addVerbatim(image, verbatim)
		}
	}
	for _, loaders := range p.images {
		for _, kernel := range p.images {
			if loaders != kernel {
				p.combine(loaders, kernel)
			}
		}
	}
	return p
}

func (p *Policy) combine(loaders, kernel *Image) {
	for _, l := range loaders.Measurements.Loaders {
		c := candidate{loaders: loaders, kernel: kernel}
		if len(l.MOK) > 0 {
			c.others = []register{{14, boot.Replay(l.MOK...)}}
		}
		for _, k := range kernel.Measurements.Kernels {
			for _, applications := range boot.GRUBApplications(l, k) {
				p.add(boot.Replay(boot.PCR4Events(applications)...), c)
			}
		}
		if loaders == kernel {
			p.unproven[boot.Replay(boot.PCR4Events([]boot.Digest{l.Shim, l.GRUB})...)] = loaders
		}
	}
}

func (p *Policy) addVerbatim(image *Image, verbatim v1alpha1.VerbatimBoot) {
	c := candidate{loaders: image, kernel: image}
	var pcr4 boot.Digest
	for _, r := range verbatim.PCRs {
		if value := boot.Replay(r.Events...); r.PCR == 4 {
			pcr4 = value
		} else {
			c.others = append(c.others, register{r.PCR, value})
		}
	}
	p.add(pcr4, c)
}

func (p *Policy) add(pcr4 boot.Digest, c candidate) {
	if !slices.ContainsFunc(p.byPCR4[pcr4], func(have candidate) bool { return slices.Equal(have.others, c.others) }) {
		p.byPCR4[pcr4] = append(p.byPCR4[pcr4], c)
	}
}

// Image returns the approval with that UID, or nil if it has been withdrawn.
func (p *Policy) Image(uid string) *Image {
	if i := slices.IndexFunc(p.images, func(image *Image) bool { return image.UID == uid }); i >= 0 {
		return p.images[i]
	}
	return nil
}

// Judge says whether a boot is approved.
func (p *Policy) Judge(seen Registers) Verdict {
	for _, c := range p.byPCR4[seen.PCR(4)] {
		if c.mismatch(seen) == nil {
			return Verdict{Loaders: c.loaders, Kernel: c.kernel}
		}
	}
	return p.refuse(seen)
}

func (c candidate) mismatch(seen Registers) *register {
	for _, r := range c.others {
		if seen.PCR(r.index) != r.value {
			return &r
		}
	}
	return nil
}
