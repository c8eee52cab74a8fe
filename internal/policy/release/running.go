package release

import (
	"cmp"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Heard is what a running node's quote has shown, to be recorded on its Machine whether or not it passes.
type Heard struct {
	Machine   *v1alpha1.Machine
	Heartbeat v1alpha1.Heartbeat
	// Boot is as quoted. Started is that boot as it began, or nil if it is not to be recorded.
	Boot, Started *v1alpha1.BootRecord
	// CSR is the request that the quote covers, if any.
	CSR []byte
}

// Hear judges a node that has left its initramfs. It gives no Session, so no key can follow. Attest takes only
// a boot that is still in its initramfs, so no quote passes both. Heard is nil unless the TPM is the Machine's own.
func Hear(in Input, proof *attest.Proof, running attest.Running, policy *bootpolicy.Policy) (*Heard, *Refusal) {
	if nonce, _ := proof.Answers(); nonce != in.Session.Nonce || proof.VM() != nil || running.Machine != in.ID {
		return nil, &Refusal{Kind: kbs.AttestationError, Message: "the evidence is not a TPM's answer to this challenge"}
	}
	own, refused := in.ownMachine(asker{AK: proof.Signer()})
	if refused != nil {
		refused.About = nil // those are for requests for a key
		return nil, refused
	}
	m := own.Machine
	h := &Heard{Machine: m, Boot: proof.Boot(), CSR: running.CSR, Heartbeat: v1alpha1.Heartbeat{Key: proof.Signer(), ResetCount: int64(running.ResetCount)}}
	started, phase := boot.Rewound(h.Boot)
	switch last := cmp.Or(m.Status.Heartbeat, &v1alpha1.Heartbeat{}); {
	case last.Key == h.Heartbeat.Key && int32(h.Heartbeat.ResetCount-last.ResetCount) < 0: //nolint:gosec // the count wraps
		h.Heartbeat.ResetCount = last.ResetCount
		refused = deny(v1alpha1.ReasonRolledBack, nil, "This TPM has been reset fewer times than it has shown before, so it was rolled back or has a copy. "+
			"If you restored it from a snapshot, run: tec reset --count %s", m.Name)
	case !h.Boot.EventLog:
		refused = deny(v1alpha1.ReasonEventLogRequired, nil, "A running node must send its event log.")
	case !phase.Running():
		refused = deny(v1alpha1.ReasonBootPhase, nil, "PCR 11 does not show a node that has left its initramfs, once, and is running. After a soft reboot, reboot it in full.")
	case m.State().Volume == "":
		refused = deny(v1alpha1.ReasonWrongVolume, nil, "%s has no volume on record. Its initramfs reports that, so reboot it.", m.Name)
	case running.Volume != m.State().Volume:
		refused = deny(v1alpha1.ReasonWrongVolume, nil, "PCR 15 does not begin with the volume of %s, so this node does not run from its own disk.", m.Name)
	}
	if refused != nil {
		h.Heartbeat.Reason, h.Heartbeat.Message = refused.Reason, refused.Message
		return h, refused
	}
	// Any other refusal follows from the boot, so it ends when the rules change, with no new heartbeat.
	if !sameStart(m.Status.LastBoot, started) {
		h.Started = started
	}
	refused = refusal(holdRunning(m, in.OfNew, policy.Judge(started)).Differences, m)
	if refused != nil {
		refused.About = nil
	}
	return h, refused
}

// holdRunning also wants the initramfs proven, whatever the key needs. Any other could put the volume's identity in PCR 15, and start another root.
func holdRunning(m *v1alpha1.Machine, ofNew v1alpha1.Required, v bootpolicy.Verdict) bootpolicy.Verdict {
	if v = HoldTo(m, ofNew, v); v.Allowed() && (!v.Traits.Initramfs || len(v.Traits.UnknownFiles) > 0) {
		v.Differences = append(v.Differences, bootpolicy.Differs(v1alpha1.ReasonInitramfsNotApproved,
			"This boot does not prove its initramfs, so nothing shows which root it runs. Boot an image that has its initramfs, with this release's tec-agent."))
	}
	return v
}

// sameStart reports whether the boot on record, which may be nil, began with the same registers.
func sameStart(last, started *v1alpha1.BootRecord) bool {
	if last == nil || !last.EventLog {
		return false
	}
	last, _ = boot.Rewound(last)
	return slices.Equal(last.PlainFiles, started.PlainFiles) &&
		slices.EqualFunc(last.PCRs, started.PCRs, func(a, b v1alpha1.RecordedPCR) bool {
			return a.PCR == b.PCR && a.Value == b.Value && a.Unexplained == b.Unexplained
		})
}

// Running is Hear's answer from what a Machine has on record, under today's rules. It names the image that the node
// runs, if only one has its boot files. The reason ReasonNoBootOnRecord means that nothing is known against it.
func (r *Rules) Running(m *v1alpha1.Machine) (image string, _ *Refusal) {
	if refused := r.forecastAsker(m); refused != nil {
		return "", refused
	} else if h := m.Status.Heartbeat; h != nil && h.Reason != "" {
		return "", deny(h.Reason, nil, "%s", h.Message)
	} else if m.Status.LastBoot == nil {
		return "", deny(v1alpha1.ReasonNoBootOnRecord, nil, "No broker of ours has seen this node boot.")
	}
	started, _ := boot.Rewound(m.Status.LastBoot)
	hold := holdRunning
	if m.Status.Heartbeat == nil { // it has no agent, and claims no volume
		hold = HoldTo
	}
	v := hold(m, r.spec.OfNewMachines(), r.policy.Judge(started))
	if v.Allowed() && len(v.Traits.Alike) == 0 {
		image = v.Kernel.Name
	}
	return image, refusal(v.Differences, m)
}
