package boot

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// diagnose words the refusal of a boot whose PCR 4 matches nothing: which components
// differ, what was seen, the nearest approved image, and what to do. Nothing here
// can allow a boot.
func (p *Policy) diagnose(s seen) Verdict {
	c := p.nearest(s)
	if !s.EventLog || c == nil || c.verbatim != nil {
		d := p.diagnoseValues(s, c)
		if image := p.kernelless[boot.RegisterAt(s.value(4))]; image != nil {
			d = secureBootOff(image)
		}
		return Verdict{Differences: Differences{d}, nearest: c}
	}
	j := &judgement{rules: p.rules, seen: s, candidate: c}
	programs := slices.DeleteFunc(slices.Clone(s.events(4)), boot.IsMarker)
	var found Differences
	var loadersKnown, kernelKnown bool
	if c.UKI != nil {
		loadersKnown, kernelKnown = p.diagnoseUKI(s, programs, c, &found)
	} else {
		loadersKnown, kernelKnown = p.diagnoseKernel(s, programs, c, &found)
	}
	if found == nil {
		found.add(surplus(s, c))
	}
	// The other registers are compared with the nearest image as far as the boot is that image's.
	if kernelKnown {
		j.run()
	} else if j.found.add(j.checkSecureBoot(), j.checkPlatform(), j.checkMOK()); c.UKI == nil && loadersKnown {
		j.runGRUBCommands()
	}
	j.found = append(found, slices.DeleteFunc(j.found, func(d *Difference) bool {
		return (d.Reason == v1alpha1.ReasonSecureBootOff && found.Has(d.Reason)) || (d.Reason == v1alpha1.ReasonMOKNotApproved && !loadersKnown)
	})...)
	v := j.refusal()
	v.Compared = loadersKnown && kernelKnown
	return v
}

// nearest is the approved boot that has most in common with this one, or nil if there is none.
func (p *Policy) nearest(s seen) (nearest *candidate) {
	present := map[boot.Digest]bool{}
	for _, r := range s.PCRs {
		for _, event := range r.Events {
			present[event] = true
		}
	}
	best, isUKI := -1<<30, len(boot.SectionsIn(s.events(11))) > 0
	var score, ofLoaders int
	count := func(weight int, shared bool) {
		if shared {
			score += weight
		}
	}
	for i, c := range p.candidates {
		// Each set of loaders comes with every image's kernels, and a whole fleet may be refused at once.
		if i == 0 || c.set == "" || c.set != p.candidates[i-1].set {
			score = 0
			count(2, len(c.mok()) > 0 && s.holds(14, c.mok()...))
			for _, loader := range boot.LoaderEvents(c.Loaders) {
				count(9, present[loader.Hash])
				score--
			}
			ofLoaders = score
		}
		score = ofLoaders
		count(100, s.EventLog && c.verbatim == nil && isUKI == (c.UKI != nil))
		if c.UKI != nil {
			count(32, present[c.UKI.Digest])
			count(16, s.inUKI(c.UKI))
			for _, section := range c.UKI.Sections {
				count(1, present[section.Digest])
			}
		} else if c.Kernel != nil {
			count(4, present[c.Kernel.Digest])
			count(1, present[c.Kernel.Initramfs])
		}
		if score > best {
			best, nearest = score, c
		}
	}
	return nearest
}

// inUKI reports whether PCR 11 is that UKI's, as it is in the initramfs.
func (s seen) inUKI(uki *v1alpha1.UKI) bool {
	base, value := boot.Replayed(boot.Digests(boot.SectionEvents(uki.Sections))...), boot.RegisterAt(s.value(11))
	return base == value || base.Extend(boot.EnterInitrd.Digest()) == value
}

// diagnoseValues says as much as bare register values can.
func (p *Policy) diagnoseValues(s seen, c *candidate) *Difference {
	const reason = v1alpha1.ReasonBootNotApproved
	if c != nil && c.UKI != nil && s.inUKI(c.UKI) {
		return Differs(reason, "The UKI's content (PCR 11) matches %s, but its file or a program before it is in no approved image: PCR 4 is %s. %s",
			c.kernel.Name, s.value(4), approveOrRollBack)
	}
	if c != nil && len(c.mok()) > 0 && s.holds(14, c.mok()...) {
		return Differs(reason, "The kernel or a boot loader is in no approved image: PCR 4 is %s; shim's keys (PCR 14) match %s. %s",
			s.value(4), c.loaders.Name, approveOrRollBack)
	}
	return Differs(reason, "The boot loaders and kernel match no approved image, such as %s: PCR 4 is %s, PCR 11 is %s and PCR 14 is %s. %s",
		p.images[0].Name, s.value(4), s.value(11), s.value(14), approveOrRollBack)
}

// indexOfRun finds the place in programs where want stands whole, or -1.
func indexOfRun(programs, want []boot.Digest) int {
	for i := 0; i+len(want) <= len(programs); i++ {
		if slices.Equal(programs[i:i+len(want)], want) {
			return i
		}
	}
	return -1
}

// checkFirstPrograms is for what ran before the loaders.
func (p *Policy) checkFirstPrograms(programs []boot.Digest) *Difference {
	unlisted := distinct(programs, func(d boot.Digest) bool { return !p.inPreamble(d) })
	if unlisted == nil {
		return nil
	} else if i := slices.IndexFunc(p.candidates, func(c *candidate) bool { return slices.Contains(unlisted, c.Loaders.GRUB) }); i >= 0 {
		return Differs(v1alpha1.ReasonLoaderNotApproved,
			"The GRUB of %s started another program, and may start only a kernel, or a UKI if its own image has one. Restore this node's boot partition.", p.candidates[i].loaders.Name)
	}
	return Differs(v1alpha1.ReasonApplicationNotAllowed,
		"The program %s ran first, and is no approved image's boot loader. If it is the firmware's own, as on some Dell and Lenovo machines, "+
			"add it to spec.bootPolicy.firmwareApplications. If it is a boot loader, approve its image.", Spell(unlisted)).Allowing(Applications, unlisted...)
}

// diagnoseKernel also reports which parts are those of c.
func (p *Policy) diagnoseKernel(s seen, programs []boot.Digest, c *candidate, found *Differences) (loadersKnown, kernelKnown bool) {
	loaders := boot.LoaderEvents(c.Loaders)
	at := indexOfRun(programs, boot.Digests(loaders))
	if at < 0 {
		at = max(slices.Index(programs, c.Loaders.Shim), 0)
		found.add(p.diagnoseLoaders(s, slices.DeleteFunc(slices.Clone(programs[at:]), p.inPreamble), c), p.checkFirstPrograms(programs[:at]))
		return false, slices.Contains(programs, c.Kernel.Digest)
	}
	rest := slices.DeleteFunc(slices.Clone(programs[at+len(loaders):]), p.inPreamble)
	switch {
	case s.secureBootOff() || len(rest) == 0:
		found.add(secureBootOff(c.loaders))
	case !slices.ContainsFunc(p.candidates, func(c *candidate) bool { return c.Kernel != nil && c.Kernel.Digest == rest[0] }):
		found.add(Differs(v1alpha1.ReasonKernelNotApproved, "The kernel %s is in no approved image; shim and GRUB match %s. %s",
			boot.Short(rest[0]), c.loaders.Name, approveOrRollBack))
	}
	found.add(p.checkFirstPrograms(programs[:at]))
	return true, len(rest) > 0 && rest[0] == c.Kernel.Digest
}

func (p *Policy) diagnoseLoaders(s seen, programs []boot.Digest, c *candidate) *Difference {
	for i, want := range boot.LoaderEvents(c.Loaders) {
		if i < len(programs) && programs[i] != want.Hash {
			return Differs(v1alpha1.ReasonLoaderNotApproved, "The boot loader %s stands where %s has its %s, %s; no approved image has these loaders as a pair. %s",
				boot.Short(programs[i]), c.loaders.Name, want.What, boot.Short(want.Hash), approveOrRollBack)
		}
	}
	return p.diagnoseValues(s, c)
}

func surplus(s seen, c *candidate) *Difference {
	events := s.events(4)
	return Differs(v1alpha1.ReasonBootNotApproved, "PCR 4 has the programs of %s, but not as one boot would leave them: it has %d events, and ends in %s. %s",
		c.kernel.Name, len(events), boot.Short(events[len(events)-1]), approveOrRollBack)
}

// sectionReasons gives the parts of a UKI that have a reason of their own, and their names.
var sectionReasons = []struct {
	section, what string
	reason        v1alpha1.Reason
}{
	{".linux", "kernel", v1alpha1.ReasonKernelNotApproved},
	{boot.InitrdSection, "initramfs", v1alpha1.ReasonInitramfsNotApproved},
	{".cmdline", "kernel command line", v1alpha1.ReasonCommandLineNotAllowed},
}

// diagnoseUKI also reports which parts are those of c.
func (p *Policy) diagnoseUKI(s seen, programs []boot.Digest, c *candidate, found *Differences) (loadersKnown, kernelKnown bool) {
	at, loaders := slices.Index(programs, c.UKI.Digest), boot.Digests(boot.LoaderEvents(c.Loaders))
	first := indexOfRun(programs, loaders)
	if at < 0 {
		found.add(cmp.Or(s.explained(11), p.diagnoseSections(s, c)), p.checkFirstPrograms(programs[:max(first, 0)]))
		return first >= 0, false
	}
	found.add(p.checkFirstPrograms(distinct(programs[:at], func(d boot.Digest) bool { return !slices.Contains(loaders, d) })))
	for _, program := range distinct(programs[at:], func(d boot.Digest) bool { return d != c.UKI.Digest && d != c.UKI.Kernel && !p.extensions.Has(d) }) {
		found.add(extensionNotAllowed(4, program, c.kernel))
	}
	return first >= 0, true
}

func (p *Policy) diagnoseSections(s seen, c *candidate) *Difference {
	booted := v1alpha1.UKI{Sections: boot.SectionsIn(s.events(11))}
	if len(booted.Sections) == 0 {
		return p.diagnoseValues(s, c)
	}
	var differing []string
	for _, section := range slices.Concat(booted.Sections, c.UKI.Sections) {
		if boot.SectionDigest(booted, section.Name) != boot.SectionDigest(*c.UKI, section.Name) && !slices.Contains(differing, section.Name) {
			differing = append(differing, section.Name)
		}
	}
	if len(differing) == 0 {
		return Differs(v1alpha1.ReasonBootNotApproved, "The UKI is in no approved image: it has the sections of %s's, but was built or signed anew. %s",
			c.kernel.Name, approveOrRollBack)
	}
	list := strings.Join(differing, ", ")
	for _, part := range sectionReasons {
		if slices.Contains(differing, part.section) {
			return Differs(part.reason, "The UKI is in no approved image: its %s is %s, and the nearest, in %s, has %s; they differ in %s. %s",
				part.what, shortOrNone(boot.SectionDigest(booted, part.section)), c.kernel.Name,
				shortOrNone(boot.SectionDigest(*c.UKI, part.section)), list, approveOrRollBack)
		}
	}
	return Differs(v1alpha1.ReasonBootNotApproved, "The UKI is in no approved image: it differs from the nearest, in %s, in %s. %s", c.kernel.Name, list, approveOrRollBack)
}

func shortOrNone(d boot.Digest) string {
	if d == "" {
		return "none"
	}
	return boot.Short(d)
}
