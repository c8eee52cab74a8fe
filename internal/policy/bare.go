package policy

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/boot"
)

// Bare spells out what Judge allows of a node that sends no event log, for a
// verifier that can only compare registers.
type Bare struct {
	Boots []BareBoot
	// PCR7 holds the values of the pinned platforms.
	PCR7 []boot.Digest
}

// BareBoot is one value of PCR 4, with what the other registers must hold beside it.
type BareBoot struct {
	PCR4 boot.Digest
	// Linked lists the values that a register may have. Any other is not judged.
	Linked map[int32][]boot.Digest
	// Pinned says that PCR 7 must be one of Bare.PCR7.
	Pinned bool
}

// NeedsLog names the setting by which no node can boot without an event log, or is "".
func NeedsLog(spec v1alpha1.BootPolicy) string {
	switch {
	case spec.RequireEventLog:
		return "spec.bootPolicy.requireEventLog"
	case spec.RequireSecureBoot && len(spec.Platforms) == 0:
		return "spec.bootPolicy.requireSecureBoot, with no platform pinned,"
	}
	return ""
}

// Bare lists those boots, in no order.
func (p *Policy) Bare() Bare {
	bare := Bare{PCR7: p.barePCR7()}
	for pcr4, candidates := range p.byPCR4 {
		for _, c := range candidates {
			b := BareBoot{PCR4: boot.FromBytes(pcr4), Linked: p.linked(c), Pinned: len(p.platforms) > 0}
			// Judge has the last word, so that what it refuses outright is never listed.
			if p.Judge(p.example(b)).Allowed() {
				bare.Boots = append(bare.Boots, b)
			}
		}
	}
	return bare
}

func (p *Policy) linked(c *candidate) map[int32][]boot.Digest {
	linked := map[int32][]boot.Digest{}
	if mok := c.mok(); len(mok) > 0 {
		linked[14] = append(quoted(boot.Replayed(mok...)), quotedValues(p.pcr14)...)
	}
	inInitramfs := func(events []boot.Digest) []boot.Digest {
		at := boot.Replayed(events...)
		return []boot.Digest{boot.FromBytes(at), boot.FromBytes(at.Extend(boot.EnterInitrd.Digest()))}
	}
	switch {
	case c.verbatim != nil:
		if events := boot.VerbatimEvents(*c.verbatim, 11); events != nil {
			linked[11] = inInitramfs(events)
		}
	case c.UKI != nil:
		linked[11] = inInitramfs(boot.Digests(boot.SectionEvents(c.UKI.Sections)))
		linked[12], linked[13] = quoted(boot.Register{}), quoted(boot.Register{})
		for _, own := range c.UKI.LoadOptions {
			linked[12] = slices.Concat(linked[12], quoted(boot.Replayed(own)), quoted(boot.Replayed(own, own)))
		}
	}
	return linked
}

// barePCR7 walks the search of platform.reaches to its end.
func (p *Policy) barePCR7() []boot.Digest {
	loaders := map[string]v1alpha1.Loaders{}
	for _, c := range p.candidates {
		signers := v1alpha1.Loaders{VendorKeys: c.Loaders.VendorKeys, SBATLevels: c.Loaders.SBATLevels}
		loaders[fingerprint(signers)] = signers
	}
	values := sets.New[boot.Digest]()
	for _, platform := range p.platforms {
		values.Insert(quotedValues(platform.values)...)
		if platform.early == nil {
			continue
		}
		for l := range maps.Values(loaders) {
			platform.search(l, func(at boot.Register) bool {
				values.Insert(quoted(at)...)
				return false
			})
		}
	}
	return values.UnsortedList()
}

// example is a record of one boot that b stands for.
func (p *Policy) example(b BareBoot) *v1alpha1.BootRecord {
	record := &v1alpha1.BootRecord{PCRs: []v1alpha1.RecordedPCR{{PCR: 4, Value: b.PCR4}}}
	for index, values := range b.Linked {
		record.PCRs = append(record.PCRs, v1alpha1.RecordedPCR{PCR: index, Value: values[0]})
	}
	for _, platform := range p.platforms {
		values := quotedValues(platform.values)
		if platform.early != nil {
			values = quoted(boot.Replayed(boot.Digests(platform.early)...))
		}
		if len(values) > 0 {
			record.PCRs = append(record.PCRs, v1alpha1.RecordedPCR{PCR: 7, Value: values[0]})
			break
		}
	}
	return record
}

// quoted lists the values that the register Gives.
func quoted(r boot.Register) []boot.Digest {
	return []boot.Digest{boot.FromBytes(r), boot.FromBytes(r.Extend(boot.OSSeparator))}
}

func quotedValues(typed []boot.Digest) (values []boot.Digest) {
	for _, d := range typed {
		if d != "" {
			values = append(values, quoted(boot.RegisterAt(d))...)
		}
	}
	return values
}
