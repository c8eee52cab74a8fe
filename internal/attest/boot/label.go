package boot

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// LabelName is the image label that holds predicted measurements.
const LabelName = "org.coreos.pcrs"

// Limits on a label.
const (
	maxLabelSize   = 1 << 20
	maxLabelEvents = 256 // in one register
)

// Label is the value of the org.coreos.pcrs label.
type Label struct {
	// PCRs is the most usual boot, with each register once.
	PCRs []PCR `json:"pcrs"`
	// Alternatives are the other values that a register may take.
	Alternatives []PCR `json:"alternatives,omitempty"`
	// Initramfs lists the SHA-256 of each initramfs.
	Initramfs []Digest `json:"initramfs,omitempty"`
}

// NewLabel writes chains as a label.
func NewLabel(chains []Chain) Label {
	label := Label{PCRs: []PCR{}}
	for i, chain := range chains {
		for _, pcr := range chain.PCRs {
			same := func(p PCR) bool { return p.ID == pcr.ID && p.Value == pcr.Value }
			if i == 0 && pcr.Chain == "" {
				label.PCRs = append(label.PCRs, pcr)
			} else if !slices.ContainsFunc(label.PCRs, same) && !slices.ContainsFunc(label.Alternatives, same) {
				pcr.Chain = strings.TrimSuffix(chain.Name+"; "+pcr.Chain, "; ")
				label.Alternatives = append(label.Alternatives, pcr)
			}
		}
		if chain.Initramfs != "" {
			label.Initramfs = appendNew(label.Initramfs, chain.Initramfs)
		}
	}
	return label
}

// labelPCR is a register as labels spell it: older ones say "parts" for "events".
type labelPCR struct {
	ID     *int32       `json:"id"`
	Value  string       `json:"value"`
	Events []labelEvent `json:"events"`
	Parts  []labelEvent `json:"parts"`
}

type labelEvent struct {
	PCR  *int32 `json:"pcr"`
	Hash string `json:"hash"`
}

// ParseLabel reads a label, or an entry of image-pcrs, and checks that each register's events give its value.
// It keeps PCR 4, 11, 12 and 14: the others depend on the platform, which a label cannot know.
func ParseLabel(label []byte) (*v1alpha1.Measurements, error) {
	if len(label) > maxLabelSize {
		return nil, fmt.Errorf("it has %d bytes; the limit is %d", len(label), maxLabelSize)
	}
	var parsed struct {
		PCRs []labelPCR `json:"pcrs"`
	}
	if err := json.Unmarshal(label, &parsed); err != nil {
		return nil, fmt.Errorf("it is not the expected JSON: %w", err)
	}
	registers := map[int32][]Digest{}
	for _, pcr := range parsed.PCRs {
		if pcr.ID == nil || *pcr.ID < 0 || *pcr.ID > 23 {
			return nil, errors.New(`each of its "pcrs" needs an "id" from 0 to 23`)
		}
		if registers[*pcr.ID] != nil {
			return nil, fmt.Errorf("PCR %d is listed twice", *pcr.ID)
		}
		digests, err := pcr.digests()
		if err != nil {
			return nil, fmt.Errorf("PCR %d: %w", *pcr.ID, err)
		}
		registers[*pcr.ID] = digests
	}
	if registers[4] == nil {
		return nil, errors.New("it has no PCR 4, which is what identifies the boot loaders and the kernel")
	}
	return fromRegisters(registers), nil
}

func (p labelPCR) digests() ([]Digest, error) {
	events := p.Events
	if len(events) == 0 {
		events = p.Parts
	}
	if len(events) == 0 || len(events) > maxLabelEvents {
		return nil, fmt.Errorf(`it has %d "events" or "parts"; it needs 1 to %d`, len(events), maxLabelEvents)
	}
	digests := make([]Digest, len(events))
	for i, event := range events {
		var err error
		if digests[i], err = ParseDigest(event.Hash); err != nil {
			return nil, fmt.Errorf("event %d: %w", i+1, err)
		}
		if event.PCR != nil && *event.PCR != *p.ID {
			return nil, fmt.Errorf("event %d says that it belongs to PCR %d", i+1, *event.PCR)
		}
	}
	value, err := ParseDigest(p.Value)
	if err != nil {
		return nil, fmt.Errorf("value: %w", err)
	}
	if replayed := Replay(digests...); replayed != value {
		return nil, fmt.Errorf("its events give %s, but its value is %s", replayed, value)
	}
	return digests, nil
}

// fromRegisters recognises shim, GRUB and a kernel by position, so that they can
// be combined with other images' parts.
func fromRegisters(registers map[int32][]Digest) *v1alpha1.Measurements {
	if programs := slices.DeleteFunc(slices.Clone(registers[4]), IsMarker); len(programs) >= 2 && registers[11] == nil {
		loaders := v1alpha1.Loaders{Shim: programs[0], GRUB: programs[1], MOK: registers[14]}
		m := &v1alpha1.Measurements{Loaders: []v1alpha1.Loaders{loaders}}
		// With no kernel this is a boot with Secure Boot off, which could start
		// anything. It approves the loaders and no more.
		if len(programs) == 2 {
			return m
		}
		kernel := v1alpha1.Kernel{Digest: programs[2]}
		for _, sequence := range (Route{Loaders: loaders, Kernel: &kernel}).Sequences() {
			if slices.Equal(registers[4], Digests(slices.Concat(Preamble, sequence))) {
				m.Kernels = []v1alpha1.Kernel{kernel}
				return m
			}
		}
	}
	var verbatim v1alpha1.VerbatimBoot
	for _, id := range []int32{4, 11, 12, 14} {
		if events := registers[id]; events != nil {
			verbatim.PCRs = append(verbatim.PCRs, v1alpha1.PCREvents{PCR: id, Events: events})
		}
	}
	return &v1alpha1.Measurements{Verbatim: []v1alpha1.VerbatimBoot{verbatim}}
}
