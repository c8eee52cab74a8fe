package boot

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
