package release

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// maxSigners bounds a Machine's record. An image still vouches for a signer that does not fit.
const maxSigners = 64

// CheckHistory refuses an approved boot that proves less than its Machine must. One that has had its key
// must prove as much as it ever has. A new one must prove ofNew, which then becomes its record.
func CheckHistory(m *v1alpha1.Machine, ofNew v1alpha1.Required, boot bootpolicy.Traits) *Refusal {
	state, about := m.State(), []*v1alpha1.Machine{m}
	was := *cmp.Or(state.Proven, &v1alpha1.Proven{})
	if m.HadKey() {
		ofNew = v1alpha1.Required{}
	}
	const stock = "For nodes that cannot, set spec.profile to Stock."
	switch unknown := unknownSigner(was, boot); {
	case !boot.EventLog && state.EventLogSince != nil:
		return deny(v1alpha1.ReasonEventLogRequired, about,
			"This node has attested with an event log before, and now sends none, so its initramfs and command line are hidden. "+
				"If you took tec-agent out of its image, run: tec reset --event-log %s", m.Name)
	case !boot.EventLog && ofNew.EventLog:
		return deny(v1alpha1.ReasonEventLogRequired, about,
			"This node sent no event log, and a new node must. Put tec-agent in its initramfs, and check that Secure Boot is on. "+stock)
	case !boot.SecureBoot && was.SecureBoot:
		return deny(v1alpha1.ReasonSecureBootOff, about,
			"Secure Boot is off, and this node has booted with it on. Turn it on again or, if you turned it off, run: tec reset --event-log %s", m.Name)
	case !boot.SecureBoot && ofNew.SecureBoot && boot.EventLog:
		return deny(v1alpha1.ReasonSecureBootOff, about, "Secure Boot is off, and a new node must have it on. Turn it on in this node's firmware.")
	case !boot.SecureBoot && ofNew.SecureBoot:
		return deny(v1alpha1.ReasonSecureBootUnproven, about, "A new node must prove that Secure Boot is on, by an event log or a pinned platform. "+stock)
	case !boot.UKI && was.UKI:
		return deny(v1alpha1.ReasonUKIRequired, about,
			"This node has booted a UKI before, and now boots a bare kernel. Restore its boot entry or, if you changed it, run: tec reset --boot %s", m.Name)
	case !boot.Initramfs && was.Initramfs:
		return deny(v1alpha1.ReasonInitramfsNotApproved, about,
			"No approved image vouches for this initramfs, and this node has proven its initramfs before. Restore its boot partition or, "+
				"if you moved it to an image that cannot vouch for one, run: tec reset --boot %s", m.Name)
	case !boot.Initramfs && ofNew.EventLog && !boot.TrustLabel:
		return deny(v1alpha1.ReasonInitramfsNotApproved, about,
			"No approved image vouches for this initramfs, and a new node must prove it. Approve an image that has it, or set spec.trustLabel on the one that has its kernel.")
	case boot.Root == "" && was.VerifiedRoot:
		return deny(v1alpha1.ReasonRootNotVerified, about,
			"Nothing holds this boot's root to a digest, and this node has booted a verified root before. Restore its boot entry or, if you changed it, run: tec reset --boot %s", m.Name)
	case len(boot.UnknownFiles) > 0 && (was.GRUBFiles || ofNew.EventLog):
		return deny(v1alpha1.ReasonGRUBConfigNotAllowed, about,
			"GRUB read files that the node has not shown to be text or fonts, and which could be another kernel and initramfs; the last are %v. "+
				"Restore its boot partition, update tec-agent, or list every file that GRUB reads in spec.bootPolicy.grubFiles. "+
				"If you rolled it back to an older tec-agent, run: tec reset --boot %s", boot.UnknownFiles, m.Name)
	case unknown != "":
		return deny(v1alpha1.ReasonSignerNotApproved, about,
			"Secure Boot has let code run on the word of the signer sha256:%s, which is not its image's, and which this node has not used before. "+
				"Remove that key from its firmware or, if you trust it, run: tec approve --signer sha256:%[1]s", unknown)
	case boot.AnyTCB && !m.HadKey():
		return deny(v1alpha1.ReasonTCBTooOld, about,
			"A new node's host may not run firmware of any age. Set spec.bootPolicy.confidentialVMs.snp.minimumTCB.")
	case boot.FirstBoot && state.EventLogSince != nil && (was.FirstBoot == "" || was.FirstBoot != boot.ID):
		return deny(v1alpha1.ReasonCommandLineNotAllowed, about,
			"The kernel command line has %q on a node that is already installed, and Ignition's config is not measured. "+
				"If you are installing it again, run: tec reset --event-log %s", bootpolicy.FirstBootArgument, m.Name)
	}
	return nil
}

// unknownSigner gives one that neither the record, the image nor the policy accepts, or "".
func unknownSigner(was v1alpha1.Proven, boot bootpolicy.Traits) (unknown v1alpha1.Digest) {
	for key, voucher := range boot.Signers {
		if voucher == bootpolicy.Nobody && was.Signers != nil && !slices.Contains(was.Signers, key) {
			unknown = max(unknown, key)
		}
	}
	return unknown
}

// raised is the state once this boot has got the key.
func raised(state v1alpha1.MachineState, boot bootpolicy.Traits, now time.Time) v1alpha1.MachineState {
	p := *cmp.Or(state.Proven, &v1alpha1.Proven{})
	// A pinned platform proves Secure Boot only for as long as it is pinned, so that is not recorded.
	p.SecureBoot = p.SecureBoot || (boot.SecureBoot && boot.EventLog)
	p.UKI, p.Initramfs = p.UKI || boot.UKI, p.Initramfs || boot.Initramfs
	p.VerifiedRoot = p.VerifiedRoot || boot.Root != ""
	p.GRUBFiles = p.GRUBFiles || (boot.Initramfs && len(boot.UnknownFiles) == 0)
	if first := p.Signers == nil; boot.SecureBoot && boot.EventLog {
		p.Signers = append([]v1alpha1.Digest{}, p.Signers...)
		for _, key := range slices.Sorted(maps.Keys(boot.Signers)) {
			// One that only the policy accepts is left out, so that taking it off that list bites.
			if (first || boot.Signers[key] == bootpolicy.ByImage) && !slices.Contains(p.Signers, key) && len(p.Signers) < maxSigners {
				p.Signers = append(p.Signers, key)
			}
		}
	}
	if p.FirstBoot = ""; boot.FirstBoot {
		p.FirstBoot = boot.ID
	}
	if boot.EventLog && state.EventLogSince == nil {
		state.EventLogSince = new(metav1.NewTime(now))
	}
	state.New, state.Ignition, state.Proven = false, false, &p
	return state
}

// Inherited is the record of a Machine that got its key on this boot before there were records, or nil if the
// boot is no longer approved. Such a boot was stored without its signers.
func Inherited(last bootpolicy.Verdict) *v1alpha1.Proven {
	if !last.Allowed() {
		return nil
	}
	p := raised(v1alpha1.MachineState{}, last.Traits, time.Time{}).Proven
	p.Signers = nil
	return p
}
