package attest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const volumePCR = 15

// Running is what a quote proves of a node that has left its initramfs, beside its boot.
type Running struct {
	// Machine and CSR are the node's request.
	Machine string
	CSR     []byte
	// Volume is the first event in PCR 15, or "" if the node's list does not give that register, or has kbs.NoVolume.
	Volume     boot.Digest
	ResetCount uint32
}

// Running reads the request that the quote covers.
func (p *Proof) Running() (Running, error) {
	var req kbs.NodeRequest
	if err := json.Unmarshal([]byte(p.additional), &req); err != nil || req.Machine == "" {
		return Running{}, errors.New("the quote does not cover a running node's request")
	} else if len(req.CSR) > kbs.MaxCSR || len(req.VolumeEvents) > kbs.MaxVolumeEvents {
		return Running{}, fmt.Errorf("the limits are %d bytes of CSR and %d events in PCR 15", kbs.MaxCSR, kbs.MaxVolumeEvents)
	}
	events := make([]boot.Digest, len(req.VolumeEvents))
	for i, typed := range req.VolumeEvents {
		var err error
		if events[i], err = boot.ParseDigest(typed); err != nil {
			return Running{}, err
		}
	}
	r := Running{Machine: req.Machine, CSR: req.CSR, ResetCount: p.quote.ResetCount()}
	if len(events) > 0 && boot.Replay(events...) == p.quote.PCR(volumePCR) && !slices.Contains(events, boot.FromBytes(kbs.NoVolume)) {
		r.Volume = events[0]
	}
	return r, nil
}
