package boot

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Bare spells out what Judge allows of a node that sends no event log, for a
// verifier that can only compare registers.
type Bare struct {
	Boots []BareBoot
	// PCR7 holds the values of the pinned platforms, which differ from one shim to the next.
	PCR7 map[ShimKeys][]boot.Digest
}

// ShimKeys stands for what one shim may add to PCR 7.
type ShimKeys string

// BareBoot is one value of PCR 4, with what the other registers must hold beside it.
type BareBoot struct {
	PCR4 boot.Digest
	// Linked lists the values that a register may have. Any other is not judged.
	Linked map[int32][]boot.Digest
	// Pinned, unless empty, says which of Bare.PCR7 must have its PCR 7.
	Pinned ShimKeys
}

// NeedsLog names the setting by which a node cannot prove that much without an event log, or is "".
func NeedsLog(required v1alpha1.Required, spec v1alpha1.BootPolicy) string {
	switch {
	case required.EventLog:
		return "spec.bootPolicy.requireEventLog"
	case required.SecureBoot && len(spec.Platforms) == 0:
		return "spec.bootPolicy.requireSecureBoot, with no platform pinned,"
	}
	return ""
}

// Bare lists those boots, in no order.
func (p *Policy) Bare() Bare {
	bare := Bare{PCR7: map[ShimKeys][]boot.Digest{}}
	for pcr4, candidates := range p.bare() {
		for _, c := range candidates {
			b := BareBoot{PCR4: boot.FromBytes(pcr4), Linked: p.linked(c)}
			// The judgement has the last word, so that what it refuses outright is never listed.
			if !p.allows(c, p.example(b, boot.Zero)) {
				continue
			}
			// PCR 8 says whether GRUB has run, which some labels cannot account for.
			if !p.allows(c, p.example(b, boot.Separator)) {
				b.Linked[8] = []boot.Digest{boot.Zero}
			}
			if len(p.platforms) > 0 {
				b.Pinned = ShimKeys(boot.Sum([]byte(fingerprint([2][]boot.Digest{c.Loaders.VendorKeys, c.Loaders.SBATLevels})))[:16])
				if bare.PCR7[b.Pinned] == nil {
					bare.PCR7[b.Pinned] = p.barePCR7(c.Loaders)
				}
			}
			bare.Boots = append(bare.Boots, b)
		}
	}
	return bare
}

func (p *Policy) allows(c *candidate, record *v1alpha1.BootRecord) bool {
	j := &judgement{rules: p.rules, seen: seen{record}, candidate: c}
	j.run()
	return j.found == nil && p.Judge(record).Allowed()
}

func (p *Policy) linked(c *candidate) map[int32][]boot.Digest {
	linked := map[int32][]boot.Digest{}
	if mok := c.mok(); len(mok) > 0 {
		linked[14] = append(quoted(boot.Replayed(mok...)), quotedValues(p.pcr14)...)
	}
	var sections []boot.Digest
	if c.verbatim != nil {
		sections = boot.VerbatimEvents(*c.verbatim, 11)
	} else if c.UKI != nil {
		sections = boot.Digests(boot.SectionEvents(c.UKI.Sections))
	}
	at := boot.Replayed(sections...)
	if linked[11] = []boot.Digest{boot.FromBytes(at), boot.FromBytes(at.Extend(boot.EnterInitrd.Digest()))}; c.Kernel == nil {
		linked[12], linked[13] = (&judgement{rules: p.rules, seen: seen{&v1alpha1.BootRecord{}}, candidate: c}).bareOptions(), quoted(boot.Register{})
	}
	return linked
}

// barePCR7 walks the search of platform.reaches to its end.
func (p *Policy) barePCR7(l v1alpha1.Loaders) []boot.Digest {
	values := sets.New[boot.Digest]()
	for _, platform := range p.platforms {
		values.Insert(quotedValues(platform.values)...)
		if platform.early == nil {
			continue
		}
		// Only the usual start, since each other would add as many values again to a Trustee's policy.
		platform.search(platform.starts[:1], l, func(at boot.Register) bool {
			values.Insert(quoted(at)...)
			return false
		})
	}
	return values.UnsortedList()
}

// example is a record of one boot that b stands for.
func (p *Policy) example(b BareBoot, pcr8 boot.Digest) *v1alpha1.BootRecord {
	record := &v1alpha1.BootRecord{PCRs: []v1alpha1.RecordedPCR{{PCR: 4, Value: b.PCR4}, {PCR: 8, Value: pcr8}}}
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
