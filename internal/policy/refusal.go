package policy

import (
	"fmt"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/boot"
)

const approveOrRollBack = "Approve the image that this node booted, or roll it back."

func refusal(reason v1alpha1.Reason, format string, args ...any) Verdict {
	return Verdict{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// refuse says as much as bare register values can: which component differs, what
// was seen, the nearest approved image, and what to do.
func (p *Policy) refuse(seen Registers) Verdict {
	pcr4 := seen.PCR(4)
	if len(p.images) == 0 {
		return refusal(v1alpha1.ReasonNoApprovedImage,
			"No image is approved, so no node can boot; this one has PCR 4 %s. Approve the image that it booted.", pcr4)
	}
	if candidates := p.byPCR4[pcr4]; len(candidates) > 0 {
		c := candidates[0]
		want := c.mismatch(seen)
		if want.index == 14 {
			return refusal(v1alpha1.ReasonMOKNotApproved,
				"shim's machine owner keys are not those of %s: PCR 14 is %s, not %s; the loaders and the kernel match. "+
					"Remove the keys that were enrolled on this node, or approve an image whose label includes them.",
				c.loaders.Name, seen.PCR(14), want.value)
		}
		return refusal(v1alpha1.ReasonBootNotApproved, "PCR 4 matches %s, but PCR %d is %s, not %s. %s",
			c.kernel.Name, want.index, seen.PCR(want.index), want.value, approveOrRollBack)
	}
	if image := p.unproven[pcr4]; image != nil {
		return refusal(v1alpha1.ReasonSecureBootOff,
			"Secure Boot is off: shim and GRUB match %s, but PCR 4 (%s) holds no kernel, so any could be running. "+
				"Turn Secure Boot on in this node's firmware.", image.Name, pcr4)
	}
	for _, image := range p.images {
		for _, l := range image.Measurements.Loaders {
			if len(l.MOK) > 0 && boot.Replay(l.MOK...) == seen.PCR(14) {
				return refusal(v1alpha1.ReasonBootNotApproved,
					"The kernel or a boot loader is in no approved image: PCR 4 is %s; shim's keys (PCR 14) match %s. %s",
					pcr4, image.Name, approveOrRollBack)
			}
		}
	}
	return refusal(v1alpha1.ReasonBootNotApproved,
		"The boot loaders and kernel match no approved image, such as %s: PCR 4 is %s and PCR 14 is %s. %s",
		p.images[0].Name, pcr4, seen.PCR(14), approveOrRollBack)
}
