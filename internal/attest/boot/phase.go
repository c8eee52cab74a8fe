package boot

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Phase is a stage of the boot that systemd, or tec-agent, records in PCR 11.
type Phase string

// The phases in which a node may ask for its key.
const (
	NoPhase     Phase = ""
	EnterInitrd Phase = "enter-initrd"
)

// phases are in the order of a boot. Any may be missing. A node leaves the
// initramfs twice if it goes on from an emergency shell.
var phases = []Phase{EnterInitrd, "leave-initrd", "leave-initrd", "sysinit", "ready", "shutdown", "final"}

// Digest is the phase's event.
func (p Phase) Digest() Digest { return Sum([]byte(p)) }

// InInitramfs reports whether only the approved initramfs has run so far.
func (p Phase) InInitramfs() bool { return p == NoPhase || p == EnterInitrd }

// PhaseOf finds the last phase, if phases alone lead from the register to the value.
func PhaseOf(from Register, value Digest) (last Phase, found bool) {
	return searchPhases(from, RegisterAt(value), NoPhase, phases)
}

func searchPhases(at, goal Register, last Phase, rest []Phase) (Phase, bool) {
	if at == goal {
		return last, true
	}
	for i, next := range rest {
		if phase, found := searchPhases(at.Extend(next.Digest()), goal, next, rest[i+1:]); found {
			return phase, true
		}
	}
	return NoPhase, false
}

// Running reports whether the node has left its initramfs, and has not begun to shut down. What follows a
// shutdown without a reset, as a soft reboot does, is software that no register names.
func (p Phase) Running() bool { return !p.InInitramfs() && p != "shutdown" && p != "final" }

// Rewound gives a boot as it was before any phase, and the phase that it has reached. Without an event log that
// explains PCR 11, it gives the boot as it is, and NoPhase.
func Rewound(record *v1alpha1.BootRecord) (*v1alpha1.BootRecord, Phase) {
	at := slices.IndexFunc(record.PCRs, func(r v1alpha1.RecordedPCR) bool { return r.PCR == 11 })
	if at < 0 || !record.EventLog {
		return record, NoPhase
	}
	phase, found := PhaseOf(Replayed(record.PCRs[at].Events...), record.PCRs[at].Value)
	if !found {
		return record, NoPhase
	}
	early := *record
	early.PCRs = slices.Clone(record.PCRs)
	if early.PCRs[at].Value = Replay(early.PCRs[at].Events...); early.PCRs[at].Value == Zero {
		early.PCRs = slices.Delete(early.PCRs, at, at+1)
	}
	return &early, phase
}
