package boot

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// PCR is a register's predicted value and the events that give it.
type PCR struct {
	ID     int32   `json:"id"`
	Value  Digest  `json:"value"`
	Events []Event `json:"events"`
	// Chain says in words which boot an alternative belongs to.
	Chain string `json:"chain,omitempty"`
}

// Chain is one way to boot, and the registers that it leaves.
type Chain struct {
	Name string
	// PCRs are in order of number. One that may take several values is there once
	// for each: first the usual one, and then the others, each with its Chain set.
	PCRs []PCR
	// Initramfs is the digest of the kernel's own, if that is known.
	Initramfs Digest
	// NoPCR7 says why PCR 7 is missing although the firmware was given.
	NoPCR7 error
}

func (c *Chain) add(when string, events ...[]Event) {
	all := slices.Concat(events...)
	if len(all) > 0 {
		c.PCRs = append(c.PCRs, PCR{ID: all[0].PCR, Value: Replay(Digests(all)...), Events: all, Chain: when})
	}
}

// Platform is the machine that a prediction is for.
type Platform struct {
	SecureBoot bool
	// Firmware, if set, adds PCR 7. That takes the image's Programs too.
	Firmware *Firmware
	Programs Programs
	// MOK, if set, replaces what shim measures with no owner's keys enrolled.
	MOK MOKVariables
}

// Chains lists every boot that the measurements allow, the most usual first.
func Chains(m *v1alpha1.Measurements, p Platform) []Chain {
	var chains []Chain
	for _, l := range m.Loaders {
		if l.GRUB != "" && !p.SecureBoot {
			loaders := LoaderEvents(l)
			c := Chain{Name: Describe(loaders) + "; Secure Boot off, so no kernel is measured, and the boot is refused"}
			c.add("", Preamble, loaders)
			p.addPCR7(&c, loaders)
			p.addPCR14(&c, l)
			chains = append(chains, c)
		}
	}
	for _, r := range Routes(m) {
		if r.Loaders.GRUB == "" || p.SecureBoot {
			chains = append(chains, p.chain(r))
		}
	}
	for _, v := range m.Verbatim {
		c := Chain{Name: "as labelled"}
		for _, r := range v.PCRs {
			c.add("", LabelledEvents(r))
			if r.PCR == 11 {
				c.add(afterEnterInitrd, LabelledEvents(r), enterInitrd)
			}
		}
		chains = append(chains, c)
	}
	return chains
}

const afterEnterInitrd = "after " + string(EnterInitrd)

var enterInitrd = []Event{{Name: ipl, PCR: 11, Hash: EnterInitrd.Digest(), ID: "Pcr11EnterInitrd", What: string(EnterInitrd)}}

func (p Platform) chain(r Route) Chain {
	programs := r.Programs()
	c := Chain{Name: Describe(programs)}
	// The stub has the firmware load its kernel, measuring it, until version 258.
	// Under Secure Boot it steps around the firmware's check, and so that measurement.
	innerKernel := r.UKI != nil && r.UKI.Kernel != "" && !p.SecureBoot && r.UKI.Stub != 0 && r.UKI.Stub < 258
	sequences := r.Sequences()
	if innerKernel {
		half := len(sequences) / 2
		sequences = slices.Concat(sequences[half:], sequences[:half])
	}
	c.add("", Preamble, sequences[0])
	for _, s := range sequences[1:] {
		c.add(variant(r, s), Preamble, s)
	}
	p.addPCR7(&c, programs)

	if r.UKI == nil {
		c.Initramfs = r.Kernel.Initramfs
	} else {
		c.Initramfs = SectionDigest(*r.UKI, InitrdSection)
		c.add("", SectionEvents(r.UKI.Sections))
		c.add(afterEnterInitrd, SectionEvents(r.UKI.Sections), enterInitrd)
		p.addPCR12(&c, r)
	}
	p.addPCR14(&c, r.Loaders)
	return c
}

// variant says how a sequence differs from the route's others.
func variant(r Route, sequence []Event) string {
	last := len(r.Programs()) - 1
	twice := len(sequence) > last+1 && sequence[last+1] == sequence[last]
	switch inner := sequence[len(sequence)-1].ID == "Pcr4Vmlinuz"; {
	case r.UKI == nil:
		return "kernel measured twice"
	case r.UKI.AddOns != nil && r.Loaders.Shim != "":
		return Describe(sequence[last:])
	case twice && inner:
		return "UKI measured twice, and its kernel"
	case twice:
		return "UKI measured twice"
	case inner:
		return "its kernel measured too"
	}
	return "its kernel not measured"
}

func (p Platform) addPCR7(c *Chain, programs []Event) {
	if p.Firmware == nil {
		return
	}
	rest, err := p.authorityEvents(programs)
	if c.NoPCR7 = err; err != nil {
		return
	}
	keys, none := p.Firmware.digests(), (&Firmware{}).digests()
	if p.SecureBoot {
		c.add("", FirmwareEvents(SecureBootOn, keys), rest)
		return
	}
	c.add("", FirmwareEvents(SecureBootOff[0], keys), rest)
	if keys != none {
		c.add("no keys enrolled", FirmwareEvents(SecureBootOff[0], none), rest)
	} else {
		c.add("firmware without Secure Boot", FirmwareEvents(SecureBootOff[1], none), rest)
	}
}

// addPCR12 adds a further profile and add-ons. Before version 254, systemd-boot hands the UKI its own
// command line and measures that. With Secure Boot off the stub takes it, and
// measures it again.
func (p Platform) addPCR12(c *Chain, r Route) {
	when := ""
	for _, form := range OwnEvents(*r.UKI) {
		var events []Event
		for _, digest := range form {
			events = append(events, Event{Name: ipl, PCR: 12, Hash: digest, ID: "Pcr12LoadOptions", What: "the UKI's profile or add-ons"})
		}
		c.add(when, events)
		when = "as systemd-boot or an older stub leaves it"
	}
	if r.Loaders.SystemdBoot == "" || len(r.UKI.LoadOptions) == 0 || r.UKI.Stub == 0 || r.UKI.Stub >= 254 {
		return
	}
	events := []Event{{Name: ipl, PCR: 12, Hash: r.UKI.LoadOptions[0], ID: "Pcr12LoadOptions", What: "the UKI's command line"}}
	if !p.SecureBoot {
		events = append(events, events...)
	}
	c.add("", events)
}

func (p Platform) addPCR14(c *Chain, l v1alpha1.Loaders) {
	if p.MOK != nil && l.Shim != "" {
		c.add("", p.MOK.events())
	} else {
		c.add("", MOKEvents(l.MOK))
	}
}

// LabelledEvents names a label's digests as well as their places allow.
func LabelledEvents(r v1alpha1.PCREvents) []Event {
	if sections := SectionsIn(r.Events); r.PCR == 11 && 2*len(sections) == len(r.Events) {
		return SectionEvents(sections)
	} else if r.PCR == 14 {
		return MOKEvents(r.Events)
	}
	events := make([]Event, len(r.Events))
	for i, digest := range r.Events {
		events[i] = Event{Name: ipl, PCR: r.PCR, Hash: digest, ID: "Pcr11LinuxContent", What: "as labelled"}
		if marker := slices.Index(Digests(Preamble), digest); r.PCR == 4 && marker >= 0 {
			events[i] = Preamble[marker]
		} else if r.PCR == 4 {
			events[i] = program("Pcr4Vmlinuz", "as labelled", digest)
		}
	}
	return events
}
