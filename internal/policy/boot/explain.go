package boot

import (
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Explanation is a verdict, with what was seen beside what the nearest approved
// boot would have measured.
type Explanation struct {
	Allowed bool `json:"allowed"`
	// Reason and Message sum up the Differences, if there are any.
	Reason      v1alpha1.Reason `json:"reason,omitempty"`
	Message     string          `json:"message"`
	Differences Differences     `json:"differences,omitempty"`
	// Image and LoaderImage are the approvals that the boot is compared with.
	Image       string       `json:"image,omitempty"`
	LoaderImage string       `json:"loaderImage,omitempty"`
	EventLog    bool         `json:"eventLog"`
	CommandLine string       `json:"commandLine,omitempty"`
	PCRs        []Comparison `json:"pcrs"`
	// Unjudged says what could not be judged, if anything.
	Unjudged string `json:"unjudged,omitempty"`
}

// Comparison is one register.
type Comparison struct {
	PCR   int32       `json:"pcr"`
	Value boot.Digest `json:"value"`
	// Events has the expected ones alone if no log explains the register.
	Events []Row `json:"events"`
}

// Row is one event.
type Row struct {
	What     string      `json:"what"`
	Seen     boot.Digest `json:"seen,omitempty"`
	Expected boot.Digest `json:"expected,omitempty"`
	Result   Result      `json:"result"`
}

// Result says how an event compares.
type Result string

// The results.
const (
	Match      Result = "match"
	Different  Result = "differs"
	Missing    Result = "missing"
	Unexpected Result = "unexpected"
	// Permitted is an event that no image predicts, and that the policy allows or does not judge.
	Permitted Result = "allowed"
	// Unknown is an expected event in a register that differs, with no log to say where.
	Unknown Result = "unknown"
)

// Explain sets out the verdict that this policy has given a boot.
func (p *Policy) Explain(record *v1alpha1.BootRecord, v Verdict) Explanation {
	s, c := seen{record}, v.nearest
	if c == nil {
		c = p.nearest(s)
	}
	e := Explanation{Allowed: v.Allowed(), Reason: v.Differences.Reason(), Message: v.Differences.Message(""), Differences: v.Differences, EventLog: s.EventLog, PCRs: []Comparison{}}
	if e.CommandLine = strings.Join(slices.Compact(slices.Clone(s.LoadOptions)), " "); s.GRUB != nil && !s.GRUB.Chainloaded {
		e.CommandLine = s.GRUB.CommandLine
	}
	if c != nil {
		e.Image, e.LoaderImage = c.kernel.Name, c.loaders.Name
	}
	if e.Allowed {
		e.Message = "The boot is approved: it matches " + e.Image + "."
		if e.LoaderImage != e.Image {
			e.Message = "The boot is approved: the kernel matches " + e.Image + ", and the loaders " + e.LoaderImage + "."
		}
	}
	for _, index := range []int32{2, 4, 7, 9, 11, 12, 13, 14} {
		if index == 2 && (!s.EventLog || !s.secureBootOff() || c == nil || c.Kernel != nil) {
			continue
		}
		if x := p.expect(s, c, index); len(x.events) > 0 || !s.holds(index) {
			e.PCRs = append(e.PCRs, Comparison{PCR: index, Value: s.value(index), Events: x.compare(s, index)})
		}
	}
	return e
}

// expectation is what one register should hold.
type expectation struct {
	events []boot.Event
	// permitted names an event that may stand among them, or gives "".
	permitted func(boot.Digest) string
}

func named(what string, ok func(boot.Digest) bool) func(boot.Digest) string {
	return func(d boot.Digest) string {
		if ok(d) {
			return what
		}
		return ""
	}
}

func notJudged(boot.Digest) string { return "not judged" }

func (p *Policy) expect(s seen, c *candidate, index int32) expectation {
	x := expectation{permitted: func(boot.Digest) string { return "" }}
	switch {
	case index == 7:
		return p.expectPlatform(s, c)
	case c == nil:
	case index == 2:
		own := s.events(2)[:slices.Index(s.events(2), boot.Separator)+1]
		x.permitted = named("the firmware's", func(d boot.Digest) bool { return slices.Contains(own, d) || slices.Contains(p.applications, d) })
	case index == 4:
		return p.expectPrograms(s, c)
	case index == 14 && len(c.mok()) > 0 && !s.isAny(14, p.pcr14):
		x.events = boot.MOKEvents(c.mok())
	case index == 11 && c.verbatim != nil:
		x.events = boot.LabelledEvents(v1alpha1.PCREvents{PCR: 11, Events: boot.VerbatimEvents(*c.verbatim, 11)})
	case index == 11 && c.UKI != nil:
		x.events = boot.SectionEvents(c.UKI.Sections)
	case index == 9 && c.Kernel != nil && c.Kernel.Initramfs != "" && s.EventLog:
		return p.expectFiles(s, c.Kernel)
	case (index == 12 || index == 13) && c.isUKI():
		x.permitted = named("command line or extension", func(d boot.Digest) bool {
			return (&judgement{rules: p.rules, seen: s, candidate: c}).checkExtra(index, d) == nil
		})
	default:
		x.permitted = notJudged
	}
	return x
}

func (p *Policy) expectPrograms(s seen, c *candidate) expectation {
	x := expectation{permitted: named("allowed by the policy", func(d boot.Digest) bool {
		return p.inPreamble(d) || (c.UKI != nil && p.extensions.Has(d) && slices.Index(s.events(4), d) > slices.Index(s.events(4), c.UKI.Digest))
	})}
	if c.verbatim != nil {
		x.events = boot.LabelledEvents(v1alpha1.PCREvents{PCR: 4, Events: boot.VerbatimEvents(*c.verbatim, 4)})
		return x
	}
	// Of the forms that this boot may take, show the one that is most like the node's.
	preamble := slices.DeleteFunc(slices.Clone(boot.Preamble), func(e boot.Event) bool { return s.EventLog && !slices.Contains(s.events(4), e.Hash) })
	count := len(slices.DeleteFunc(slices.Clone(s.events(4)), func(d boot.Digest) bool { return x.permitted(d) != "" }))
	for _, sequence := range c.Sequences() {
		events := slices.Concat(preamble, sequence)
		if s.holds(4, boot.Digests(events)...) {
			return expectation{events, x.permitted}
		} else if x.events == nil || len(sequence) == count {
			x.events = events
		}
	}
	return x
}

func (p *Policy) expectPlatform(s seen, c *candidate) expectation {
	x := expectation{permitted: notJudged}
	byValue := slices.ContainsFunc(p.platforms, func(pinned *platform) bool { return s.isAny(7, pinned.values) })
	if nearest := p.nearestPlatform(s); nearest != nil && !byValue {
		x.events = nearest.early
		x.permitted = named("a signer or a setting", func(d boot.Digest) bool { return !slices.Contains(s.keyEvents(), d) })
	} else if s.EventLog && (!s.secureBootOff() || p.requireSecureBoot || (c != nil && c.Loaders.GRUB != "")) {
		x.events = []boot.Event{{Hash: boot.SecureBootOn, What: "SecureBoot is on"}}
		x.permitted = named("not judged", func(d boot.Digest) bool { return !slices.Contains(boot.SecureBootOff, d) })
	}
	return x
}

func (p *Policy) expectFiles(s seen, k *v1alpha1.Kernel) expectation {
	before, _, found := s.filesAround(k)
	if !found {
		before = before[:max(len(before)-2, 0)]
	}
	return expectation{
		events: []boot.Event{{Hash: k.File, What: "the kernel's file"}, {Hash: k.Initramfs, What: "initramfs"}},
		permitted: func(d boot.Digest) string {
			switch {
			case p.extraGRUBFiles.Has(d):
				return "allowed by the policy"
			case slices.Contains(before, d) && (p.grubFiles.Len() == 0 || p.grubFiles.Has(d)):
				return "GRUB's configuration"
			case slices.Contains(s.kernelOptions(), d) || d == k.Initramfs:
				return "measured again by the kernel"
			}
			return ""
		},
	}
}

// compare lines the register's events up with the expected ones.
func (x expectation) compare(s seen, index int32) []Row {
	rows := []Row{}
	got, want := s.events(index), x.events
	if !s.EventLog || s.register(index).Unexplained {
		result := Unknown
		if _, phased := boot.PhaseOf(boot.Replayed(boot.Digests(want)...), s.value(index)); phased || s.holds(index, boot.Digests(want)...) {
			result = Match
		}
		for _, event := range want {
			rows = append(rows, Row{What: event.What, Expected: event.Hash, Result: result})
		}
		return rows
	}
	for len(got) > 0 || len(want) > 0 {
		var row Row
		switch {
		case len(got) > 0 && len(want) > 0 && got[0] == want[0].Hash:
			row = Row{want[0].What, got[0], want[0].Hash, Match}
		case len(got) > 0 && x.permitted(got[0]) != "":
			row = Row{What: x.permitted(got[0]), Seen: got[0], Result: Permitted}
		case len(want) == 0 || (len(got) > len(want) && slices.Contains(got, want[0].Hash)):
			row = Row{Seen: got[0], Result: Unexpected}
		case len(got) == 0 || (len(got) < len(want) && slices.Contains(boot.Digests(want), got[0])):
			row = Row{What: want[0].What, Expected: want[0].Hash, Result: Missing}
		default:
			row = Row{want[0].What, got[0], want[0].Hash, Different}
		}
		if rows = append(rows, row); row.Seen != "" {
			got = got[1:]
		}
		if row.Result != Permitted && row.Result != Unexpected {
			want = want[1:]
		}
	}
	return rows
}
