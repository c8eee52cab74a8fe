package fleet

import (
	"slices"
	"sync"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

const maxSharedEvents = 512

// SharedEvents saves memory where a whole fleet's boots are held, which differ in few registers.
// The zero value is ready, and safe for concurrent use.
type SharedEvents struct {
	mu sync.Mutex
	// lately holds the events that were last seen with each value of a register.
	lately map[v1alpha1.Digest][]v1alpha1.Digest
}

// Share gives an equal record, whose lists of events may be other records' too and must not be changed.
func (s *SharedEvents) Share(booted *v1alpha1.BootRecord) *v1alpha1.BootRecord {
	if booted == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lately == nil || len(s.lately) >= maxSharedEvents {
		s.lately = map[v1alpha1.Digest][]v1alpha1.Digest{}
	}
	shared := *booted
	shared.PCRs = slices.Clone(booted.PCRs)
	for i, pcr := range shared.PCRs {
		switch known := s.lately[pcr.Value]; {
		case len(pcr.Events) == 0:
		case slices.Equal(known, pcr.Events):
			shared.PCRs[i].Events = known
		default:
			s.lately[pcr.Value] = pcr.Events
		}
	}
	return &shared
}
