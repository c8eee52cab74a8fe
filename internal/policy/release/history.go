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

// HoldTo adds to a verdict whatever the boot proves less than its Machine must.
func HoldTo(m *v1alpha1.Machine, ofNew v1alpha1.Required, v bootpolicy.Verdict) bootpolicy.Verdict {
	if !v.Compared {
		return v
	}
	// The checks that prove these may not have been reached.
	unreached := []v1alpha1.Reason{v1alpha1.ReasonInitramfsNotApproved, v1alpha1.ReasonRootNotVerified}
	// The policy may ask for these too.
	shared := []v1alpha1.Reason{v1alpha1.ReasonSecureBootOff, v1alpha1.ReasonSecureBootUnproven, v1alpha1.ReasonUKIRequired, v1alpha1.ReasonEventLogRequired}
	v.Differences = slices.Concat(v.Differences, slices.DeleteFunc(shortfalls(m, ofNew, v.Traits), func(d *bootpolicy.Difference) bool {
		return !v.Allowed() && (slices.Contains(unreached, d.Reason) || (slices.Contains(shared, d.Reason) && v.Differences.Has(d.Reason)))
	}))
	return v
}

// refusal is nil if nothing differs.
func refusal(found bootpolicy.Differences, about ...*v1alpha1.Machine) *Refusal {
	if len(found) == 0 {
		return nil
	}
	name := ""
	if len(about) == 1 {
		name = about[0].Name
	}
	return deny(found.Reason(), about, "%s", found.Message(name))
}

// shortfalls lists what a boot proves less than its Machine must. One that has had its key
// must prove as much as it ever has. A new one must prove ofNew, which then becomes its record.
func shortfalls(m *v1alpha1.Machine, ofNew v1alpha1.Required, boot bootpolicy.Traits) (found bootpolicy.Differences) {
	state := m.State()
	was := *cmp.Or(state.Proven, &v1alpha1.Proven{})
	if m.HadKey() {
		ofNew = v1alpha1.Required{}
	}
	add := func(reason v1alpha1.Reason, format string, args ...any) *bootpolicy.Difference {
		found = append(found, bootpolicy.Differs(reason, format, args...))
		return found[len(found)-1]
	}
	const stock = "For nodes that cannot, set spec.profile to Stock."
	switch {
	case !boot.EventLog && state.EventLogSince != nil:
		add(v1alpha1.ReasonEventLogRequired,
			"This node has attested with an event log before, and now sends none, so its initramfs and command line are hidden. "+
				"If you took tec-agent out of its image, run: tec reset --event-log %s", m.Name)
		return found // nothing else can be told without one
	case !boot.EventLog && ofNew.EventLog:
		add(v1alpha1.ReasonEventLogRequired, "This node sent no event log, and a new node must. Put tec-agent in its initramfs, and check that Secure Boot is on. "+stock)
		return found
	case !boot.SecureBoot && was.SecureBoot:
		add(v1alpha1.ReasonSecureBootOff,
			"Secure Boot is off, and this node has booted with it on. Turn it on again or, if you turned it off, run: tec reset --event-log %s", m.Name)
	case !boot.SecureBoot && ofNew.SecureBoot && boot.EventLog:
		add(v1alpha1.ReasonSecureBootOff, "Secure Boot is off, and a new node must have it on. Turn it on in this node's firmware.")
	case !boot.SecureBoot && ofNew.SecureBoot:
		add(v1alpha1.ReasonSecureBootUnproven, "A new node must prove that Secure Boot is on, by an event log or a pinned platform. "+stock)
	}
	switch {
	case !boot.UKI && was.UKI:
		add(v1alpha1.ReasonUKIRequired,
			"This node has booted a UKI before, and now boots a bare kernel. Restore its boot entry or, if you changed it, run: tec reset --boot %s", m.Name)
	case !boot.Initramfs && was.Initramfs:
		add(v1alpha1.ReasonInitramfsNotApproved,
			"No approved image vouches for this initramfs, and this node has proven its initramfs before. Restore its boot partition or, "+
				"if you moved it to an image that cannot vouch for one, run: tec reset --boot %s", m.Name)
	case !boot.Initramfs && ofNew.EventLog && !boot.TrustLabel:
		add(v1alpha1.ReasonInitramfsNotApproved,
			"No approved image vouches for this initramfs, and a new node must prove it. Approve an image that has it, or set spec.trustLabel on the one that has its kernel.")
	case boot.Root == "" && was.VerifiedRoot:
		add(v1alpha1.ReasonRootNotVerified,
			"Nothing holds this boot's root to a digest, and this node has booted a verified root before. Restore its boot entry or, if you changed it, run: tec reset --boot %s", m.Name)
	}
	if len(boot.UnknownFiles) > 0 && (was.GRUBFiles || ofNew.EventLog) {
		add(v1alpha1.ReasonGRUBConfigNotAllowed,
			"GRUB read files that the node has not shown to be text or fonts, and which could be another kernel and initramfs; the last are %s. "+
				"Restore its boot partition, update tec-agent, or list them in spec.bootPolicy.extraGRUBFiles. "+
											"If you rolled it back to an older tec-agent, run: tec reset --boot %s", bootpolicy.Spell(boot.UnknownFiles), m.Name).
			Allowing(bootpolicy.ExtraGRUBFiles, boot.UnknownFiles[1:]...) // one may stay unexplained
	}
	for _, key := range slices.Sorted(maps.Keys(boot.Signers)) {
		if boot.Signers[key] == bootpolicy.Nobody && was.Signers != nil && !slices.Contains(was.Signers, key) {
			add(v1alpha1.ReasonSignerNotApproved,
				"Secure Boot has let code run on the word of the signer sha256:%s, which is not its image's, and which this node has not used before. "+
					"Remove that key from its firmware or, if you trust it, add it to spec.bootPolicy.signers.", key).Allowing(bootpolicy.Signers, key)
		}
	}
	if boot.AnyTCB && !m.HadKey() {
		add(v1alpha1.ReasonTCBTooOld, "A new node's host may not run firmware of any age. Set spec.bootPolicy.confidentialVMs.snp.minimumTCB.")
	}
	if boot.FirstBoot && state.EventLogSince != nil && (was.FirstBoot == "" || was.FirstBoot != boot.ID) {
		add(v1alpha1.ReasonCommandLineNotAllowed,
			"The kernel command line has %q on a node that is already installed, and Ignition's config is not measured. "+
				"If you are installing it again, run: tec reset --event-log %s", bootpolicy.FirstBootArgument, m.Name)
	}
	return found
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
