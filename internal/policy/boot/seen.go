package boot

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// seen reads a boot record.
type seen struct{ *v1alpha1.BootRecord }

func (s seen) register(index int32) v1alpha1.RecordedPCR {
	if i := slices.IndexFunc(s.PCRs, func(r v1alpha1.RecordedPCR) bool { return r.PCR == index }); i >= 0 {
		return s.PCRs[i]
	}
	return v1alpha1.RecordedPCR{PCR: index, Value: boot.Zero}
}

func (s seen) value(index int32) boot.Digest { return s.register(index).Value }

// events are to be believed only once explained has passed for the register.
func (s seen) events(index int32) []boot.Digest { return s.register(index).Events }

// holds reports whether a register has exactly these events in it.
func (s seen) holds(index int32, events ...boot.Digest) bool {
	return boot.Replayed(events...).Gives(s.value(index))
}

// isAny reports whether a register has one of these values.
func (s seen) isAny(index int32, values []boot.Digest) bool {
	return slices.ContainsFunc(values, func(d boot.Digest) bool { return d != "" && boot.RegisterAt(d).Gives(s.value(index)) })
}

// explained refuses a log that does not give the quoted values of these registers.
func (s seen) explained(indexes ...int32) *Difference {
	for _, index := range indexes {
		if r := s.register(index); r.Unexplained {
			return Differs(v1alpha1.ReasonEventLogInvalid,
				"The event log does not replay to the quote: PCR %d is %s, which its events do not give. "+
					"Either the log was changed, or something has extended that register since the boot.", index, r.Value)
		}
	}
	return nil
}

// beforePrograms is PCR 7 up to its first separator. The firmware measures that
// before it starts any program, so nothing that has booted can add to it.
func (s seen) beforePrograms() []boot.Digest {
	events := s.events(7)
	return events[:slices.Index(events, boot.Separator)+1]
}

// secureBootOff is true unless the log shows it on, and only on.
func (s seen) secureBootOff() bool {
	early := s.beforePrograms()
	return !slices.Contains(early, boot.SecureBootOn) ||
		slices.ContainsFunc(early, func(d boot.Digest) bool { return slices.Contains(boot.SecureBootOff, d) })
}
