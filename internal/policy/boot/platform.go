package boot

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/lru"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// maxSearches is well above the number of PCR 7 values in a fleet.
const maxSearches = 1024

// platform is a pinned one.
type platform struct {
	name   string
	values []boot.Digest
	// early is PCR 7 before any program, or nil if only values are pinned.
	early       []boot.Event
	authorities []boot.Digest
	// starts are the values that PCR 7 may have before its first signer, the usual one first.
	starts []boot.Register
	// searched remembers the outcome of each search, which takes milliseconds.
	searched *lru.Cache
}

func newPlatform(spec v1alpha1.Platform) *platform {
	p := &platform{name: spec.Name, values: digests(spec.PCR7...), searched: lru.New(maxSearches)}
	if v := spec.Variables; v != nil {
		p.early = boot.FirmwareEvents(boot.SecureBootOn, [4]boot.Digest(digests(v.PK, v.KEK, v.DB, v.DBX)))
		p.authorities = digests(v.Authorities...)
		keys := boot.Replayed(boot.Digests(p.early[:len(p.early)-1])...)
		for _, at := range []boot.Register{keys, keys.Extend(boot.NoDMAProtection)} {
			p.starts = append(p.starts, at.Extend(boot.Separator))
		}
		for _, deployed := range boot.DeployedMode {
			for _, modes := range [][]boot.Digest{{boot.AuditModeOff, deployed}, {deployed, boot.AuditModeOff}} {
				p.starts = append(p.starts, keys.Extend(modes...).Extend(boot.Separator), keys.Extend(modes...).Extend(boot.NoDMAProtection, boot.Separator),
					p.starts[0].Extend(modes...), p.starts[1].Extend(modes...))
			}
		}
	}
	return p
}

// keyEvents is PCR 7 before any program, less the events that a pinned platform allows for.
func (s seen) keyEvents() []boot.Digest {
	return slices.DeleteFunc(slices.Clone(s.beforePrograms()), func(d boot.Digest) bool {
		return d == boot.AuditModeOff || d == boot.NoDMAProtection || slices.Contains(boot.DeployedMode, d)
	})
}

// differences counts the early events that are not the platform's.
func (p *platform) differences(early []boot.Digest) (n int) {
	for i := range max(len(early), len(p.early)) {
		if i >= min(len(early), len(p.early)) || early[i] != p.early[i].Hash {
			n++
		}
	}
	return n
}

func (p *platform) matches(s seen, l v1alpha1.Loaders) bool {
	value := s.value(7)
	if s.isAny(7, p.values) {
		return true
	}
	if p.early == nil || s.EventLog {
		return p.early != nil && p.differences(s.keyEvents()) == 0
	}
	key := [2]boot.Digest{value, l.Shim}
	found, known := p.searched.Get(key)
	if !known {
		found = p.reaches(value, l)
		p.searched.Add(key, found)
	}
	return found == true
}

// reaches tests whether a PCR 7 with no log can follow from the platform's keys. Any sequence of later events
// that gives the value proves that, so it tries the likely ones: two entries of db at most, for an option ROM
// and the first loader; then shim's level, and two signers at most.
func (p *platform) reaches(value boot.Digest, l v1alpha1.Loaders) bool {
	return p.search(p.starts, l, func(at boot.Register) bool { return at.Gives(value) })
}

// search offers each of those values until found is true.
func (p *platform) search(starts []boot.Register, l v1alpha1.Loaders, found func(boot.Register) bool) bool {
	return slices.ContainsFunc(starts, func(start boot.Register) bool {
		return anyChoice(start, p.authorities, nil, func(at boot.Register, chosen []boot.Digest) bool {
			signed := func(at boot.Register) bool {
				return anyChoice(at, slices.Concat(l.VendorKeys, chosen), nil, func(at boot.Register, _ []boot.Digest) bool { return found(at) })
			}
			return signed(at) || slices.ContainsFunc(l.SBATLevels, func(level boot.Digest) bool {
				return signed(at.Extend(level)) || signed(at.Extend(level, boot.MOKListTrusted))
			})
		})
	})
}

// anyChoice extends a register with none, one or two different events, until ok is true.
func anyChoice(at boot.Register, from, chosen []boot.Digest, ok func(boot.Register, []boot.Digest) bool) bool {
	return ok(at, chosen) || (len(chosen) < 2 && slices.ContainsFunc(from, func(next boot.Digest) bool {
		return !slices.Contains(chosen, next) && anyChoice(at.Extend(next), from, append(slices.Clip(chosen), next), ok)
	}))
}

// nearestPlatform is the one whose keys are most like the log's, or nil.
func (r rules) nearestPlatform(s seen) (nearest *platform) {
	early := s.keyEvents()
	for _, p := range r.platforms {
		if s.EventLog && p.early != nil && (nearest == nil || p.differences(early) < nearest.differences(early)) {
			nearest = p
		}
	}
	return nearest
}

func (j *judgement) checkPlatform() *Difference {
	if len(j.platforms) == 0 || slices.ContainsFunc(j.platforms, func(p *platform) bool { return p.matches(j.seen, j.Loaders) }) {
		return nil
	}
	detail := "Secure Boot is off, or PK, KEK, db or dbx is not that of " + j.platforms[0].name
	if nearest, early := j.nearestPlatform(j.seen), j.keyEvents(); nearest != nil {
		detail = fmt.Sprintf("the firmware measured %d events before the separator, and %s has %d", len(early)-1, nearest.name, len(nearest.early)-1)
		if len(early) == len(nearest.early) {
			var changed []string
			for i, event := range nearest.early {
				if event.Hash != early[i] {
					changed = append(changed, event.What)
				}
			}
			detail = "it differs from " + nearest.name + " in " + strings.Join(changed, " and ")
		}
	}
	d := Differs(v1alpha1.ReasonPlatformNotApproved,
		"PCR 7 (%s) is that of no pinned platform: %s. "+
			"If you expected this, as after a dbx update, run \"tec approve --platform NAME --from-machine MACHINE\".", j.value(7), detail)
	// Without a log, nothing shows that Secure Boot was on.
	if own, err := PlatformOf("pcr7-"+string(j.value(7))[:12], j.BootRecord); err == nil && j.EventLog {
		d.Allowances = []Allowance{{List: Platforms, Value: own.Name, Platform: &own, Risk: listRisks[Platforms]}}
	}
	return d
}

// PlatformOf describes the platform of a recorded boot: by its keys if a log shows
// them, and otherwise by the bare value.
func PlatformOf(name string, record *v1alpha1.BootRecord) (v1alpha1.Platform, error) {
	s := seen{record}
	switch early := s.keyEvents(); {
	case s.EventLog && (s.EventLogError != "" || s.explained(7) != nil):
		return v1alpha1.Platform{}, errors.New("its event log does not explain PCR 7")
	case s.EventLog && s.secureBootOff():
		return v1alpha1.Platform{}, errors.New("it booted with Secure Boot off")
	case len(early) == 6 && early[0] == boot.SecureBootOn:
		return v1alpha1.Platform{Name: name, Variables: boot.PinVariables([4]boot.Digest(early[1:5]), s.events(7)[len(s.beforePrograms()):])}, nil
	}
	return v1alpha1.Platform{Name: name, PCR7: []v1alpha1.TypedDigest{v1alpha1.TypedDigest(s.value(7))}}, nil
}
