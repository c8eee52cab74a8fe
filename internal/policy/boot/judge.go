package boot

import (
	"cmp"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Verdict is the answer for one boot.
type Verdict struct {
	// Loaders and Kernel are the approvals that the boot rests on, if it is allowed.
	Loaders, Kernel *Image
	// Traits of a refused boot serve only to list what else differs. They are zero unless Compared.
	Traits   Traits
	Compared bool
	// Differences explain a refusal.
	Differences Differences

	// nearest is the approved boot that this one is, or is most like. It may be nil.
	nearest *candidate
}

// Traits are what an approved boot has proven. Package release compares them with what its Machine must prove.
type Traits struct {
	EventLog, SecureBoot, UKI bool
	// Initramfs is true if an image vouches for the initramfs. Otherwise TrustLabel is that image's.
	Initramfs, TrustLabel bool
	// UnknownFiles are some of the files that GRUB read first, if they could be another kernel and initramfs.
	UnknownFiles []boot.Digest
	Signers      map[boot.Digest]Voucher
	// Root is what an approved command line holds the root to, or "".
	Root v1alpha1.VerifiedRoot
	// Alike names the images that the boot may be of, if there are several.
	Alike []string
	// AnyTCB is true of an SEV-SNP guest if the policy sets no minimum for its host.
	AnyTCB bool
	// FirstBoot is true if its command line has Ignition run.
	FirstBoot bool
	ID        v1alpha1.BootID
}

// Voucher says on whose word a Secure Boot signer is accepted.
type Voucher int

// The vouchers. With none, only a Machine's own record can accept the signer.
const (
	Nobody Voucher = iota
	ByImage
	ByPolicy
)

// Allowed reports whether the boot is approved.
func (v Verdict) Allowed() bool { return v.Kernel != nil && len(v.Differences) == 0 }

const approveOrRollBack = "Approve the image that this node booted, or roll it back."

// Judge says whether a boot is approved. It believes the record, so that a stored boot or an
// unverified log can be explained. No key follows from that: package release takes no Verdict and
// no record, only an attest.Proof, which it has judged itself.
func (p *Policy) Judge(record *v1alpha1.BootRecord) Verdict {
	v := p.judgeGuest(seen{record})
	if d := p.vms.check(record.ConfidentialVM); d != nil {
		v.Differences = append(Differences{d}, v.Differences...)
	}
	return v
}

// judgeGuest judges all but a confidential VM's launch.
func (p *Policy) judgeGuest(s seen) Verdict {
	if d := p.checkEvidence(s); d != nil {
		return Verdict{Differences: Differences{d}}
	}
	matches := p.matchPCR4(s)
	if len(matches) == 0 || p.kernelless[boot.RegisterAt(s.value(4))] != nil {
		return p.diagnose(s)
	}
	// Several approvals may share PCR 4, such as one kernel with two initramfs images.
	// The one that proves most counts, and a refusal is that of the one that differs least.
	var refused, unproven Verdict
	for _, c := range matches {
		j := &judgement{rules: p.rules, seen: s, candidate: c}
		switch j.run(); {
		case j.found != nil:
			if refused.Differences == nil || j.found.distance() < refused.Differences.distance() {
				refused = j.refusal()
			}
		case j.traits.Initramfs:
			return j.approval(matches)
		case !unproven.Allowed() || c.kernel.TrustLabel:
			unproven = j.approval(matches)
		}
	}
	if unproven.Allowed() {
		return unproven
	}
	return refused
}

func (p *Policy) checkEvidence(s seen) *Difference {
	switch {
	case len(p.images) == 0:
		return Differs(v1alpha1.ReasonNoApprovedImage,
			"No image is approved, so no node can boot; this one has PCR 4 %s. Approve the image that it booted.", s.value(4))
	case s.EventLogError != "":
		return Differs(v1alpha1.ReasonEventLogInvalid, "The event log cannot be read: %s.", s.EventLogError)
	case p.requireLog && !s.EventLog:
		return Differs(v1alpha1.ReasonEventLogRequired,
			"This node sent no event log, and spec.bootPolicy requires one. Put tec-agent in its initramfs, and check that Secure Boot is on.")
	}
	return s.explained(4, 7)
}

// matchPCR4 finds the approvals that account for the whole of PCR 4.
func (p *Policy) matchPCR4(s seen) []*candidate {
	value := boot.RegisterAt(s.value(4))
	if !s.EventLog {
		return p.bare()[value]
	}
	matches := slices.Clone(p.usual[value]) // a label that is taken verbatim has a preamble of its own
	// A loader may itself be listed as an application, so try each place to start.
	events, usual := s.events(4), boot.Replayed(boot.Digests(boot.Preamble)...)
	for i := 0; i < len(events) && (i == 0 || p.inPreamble(events[i-1])); i++ {
		programs := events[i:]
		found := p.usual[usual.Extend(programs...)]
		// The stub loads add-ons, so none comes before a UKI.
		if found == nil && slices.ContainsFunc(programs, p.extensions.Has) {
			without := slices.DeleteFunc(slices.Clone(programs), p.extensions.Has)
			found = slices.DeleteFunc(slices.Clone(p.usual[usual.Extend(without...)]), func(c *candidate) bool {
				return c.UKI == nil || slices.Index(programs, c.UKI.Digest) > slices.IndexFunc(programs, p.extensions.Has)
			})
		}
		for _, c := range found {
			if !slices.Contains(matches, c) {
				matches = append(matches, c)
			}
		}
	}
	return matches
}

// judgement checks the rest of a boot against one approval that matches its PCR 4.
type judgement struct {
	rules
	seen
	*candidate
	// traits are set by the checks that prove them.
	traits Traits
	// extended is true if the boot has taken more from outside its image than one command line.
	extended bool
	found    Differences
}

// approval is for a boot that has passed every check.
func (j *judgement) approval(matches []*candidate) Verdict {
	t := j.allTraits()
	t.Alike = j.alike(matches)
	return Verdict{Loaders: j.loaders, Kernel: j.kernel, Traits: t, Compared: true, nearest: j.candidate}
}

func (j *judgement) refusal() Verdict {
	return Verdict{Differences: j.found, Traits: j.allTraits(), Compared: true, nearest: j.candidate}
}

func (j *judgement) allTraits() Traits {
	t := j.traits
	t.EventLog, t.UKI, t.TrustLabel, t.Signers, t.ID = j.EventLog, j.isUKI(), j.kernel.TrustLabel, j.signers(), j.ID
	t.SecureBoot = len(j.platforms) > 0 || (j.EventLog && !j.secureBootOff())
	t.AnyTCB = j.ConfidentialVM != nil && j.ConfidentialVM.Kind == v1alpha1.AzureSNP && len(j.vms.SNP.MinimumTCB) == 0
	return t
}

func (c *candidate) isUKI() bool {
	return c.UKI != nil || (c.verbatim != nil && boot.VerbatimEvents(*c.verbatim, 11) != nil)
}

// signers says who vouches for each signer of the boot. An image does for those of its own programs,
// so that a new shim strands nobody. Someone who enrols such a certificate gains nothing without its key.
func (j *judgement) signers() map[boot.Digest]Voucher {
	own, signers := j.Loaders.Signers, make(map[boot.Digest]Voucher, len(j.Signers))
	// A label lists no signers, but the PCR 14 that it gives covers all of shim's.
	shimsCovered := len(own) == 0 && len(j.mok()) > 0
	if j.UKI != nil {
		own = slices.Concat(own, j.UKI.Signers)
	}
	for _, s := range j.Signers {
		switch {
		case slices.Contains(own, s.Key) || (s.Shim && shimsCovered):
			signers[s.Key] = ByImage
		case j.listedSigners.Has(s.Key):
			signers[s.Key] = ByPolicy
		default:
			signers[s.Key] = Nobody
		}
	}
	return signers
}

// run makes every check that the earlier ones leave a meaning to.
func (j *judgement) run() {
	j.found.add(j.checkSecureBoot(), j.checkChain(), j.checkPlatform(), j.checkMOK())
	switch {
	case j.verbatim != nil:
		j.runVerbatim()
	case j.UKI != nil:
		j.found.add(j.checkChainloading(), j.checkSections())
		j.runUKIExtras()
		j.found.add(j.checkUKIInitramfs(), j.checkDrivers())
	default:
		if j.EventLog && j.runGRUBCommands() && j.found.add(j.checkKernelFile()) {
			j.found.add(j.checkGRUBFiles(), j.checkInitramfs())
		}
		j.found.add(j.checkPhase())
	}
	// An argument that is refused may be the very digest, and a wrong initramfs is cause enough.
	if !j.found.Has(v1alpha1.ReasonCommandLineNotAllowed) && (j.found == nil || j.traits.Initramfs) {
		j.found.add(j.checkRoot())
	}
}

func secureBootOff(loaders *Image) *Difference {
	return Differs(v1alpha1.ReasonSecureBootOff,
		"Secure Boot is off: shim and GRUB match %s, but without it they measure no kernel into PCR 4, so any could be running. "+
			"Turn Secure Boot on in this node's firmware.", loaders.Name)
}

// measuresKernel reports whether a label's PCR 4 has a program beyond shim and GRUB.
func measuresKernel(label v1alpha1.VerbatimBoot) bool {
	const shimAndGRUB = 2
	programs := slices.DeleteFunc(slices.Clone(boot.VerbatimEvents(label, 4)), boot.IsMarker)
	return len(programs) > shimAndGRUB
}

func (j *judgement) checkSecureBoot() *Difference {
	ranGRUB := j.Loaders.GRUB != "" || (j.verbatim != nil && j.value(8) != boot.Zero)
	switch {
	case ranGRUB && j.verbatim != nil && !measuresKernel(*j.verbatim):
		return secureBootOff(j.loaders)
	case !j.EventLog && j.requireSecureBoot && len(j.platforms) == 0:
		return Differs(v1alpha1.ReasonSecureBootUnproven,
			"spec.bootPolicy requires Secure Boot, and nothing proves that it is on: this node sent no event log, and no platform is pinned. "+
				"Put tec-agent in its initramfs, or pin its platform with \"tec approve --platform\".")
	case !j.EventLog || !j.secureBootOff():
		return nil
	case ranGRUB:
		return secureBootOff(j.loaders)
	case j.requireSecureBoot || len(j.platforms) > 0:
		return Differs(v1alpha1.ReasonSecureBootOff,
			"Secure Boot is off, and spec.bootPolicy requires it. Turn it on in this node's firmware.")
	}
	return nil
}

func (j *judgement) checkChain() *Difference {
	if j.requireUKI && !j.isUKI() {
		return Differs(v1alpha1.ReasonUKIRequired,
			"This node booted the bare kernel of %s, and spec.bootPolicy requires a UKI. Restore its boot entry, or give it an image that has one.", j.kernel.Name)
	}
	return nil
}

func (c *candidate) mok() []boot.Digest {
	if c.verbatim != nil {
		return boot.VerbatimEvents(*c.verbatim, 14)
	}
	return c.Loaders.MOK
}

func (j *judgement) checkMOK() *Difference {
	value := j.value(14)
	if len(j.mok()) == 0 || j.holds(14, j.mok()...) || j.isAny(14, j.pcr14) {
		return j.explained(14)
	}
	d := Differs(v1alpha1.ReasonMOKNotApproved,
		"shim's machine owner keys are not those of %s: PCR 14 is %s, not %s. "+
			"Remove any that were enrolled on this node, or add that value to spec.bootPolicy.pcr14.",
		j.loaders.Name, value, boot.Replay(j.mok()...))
	return cmp.Or(j.explained(14), d.Allowing(PCR14, value))
}

// checkPhase accepts PCR 11 with these events in it, and then at most the phase
// that starts the initramfs.
func (j *judgement) checkPhase(events ...boot.Digest) *Difference {
	switch phase, found := boot.PhaseOf(boot.Replayed(events...), j.value(11)); {
	case !found:
		return Differs(v1alpha1.ReasonBootNotApproved, "PCR 4 matches %s, but PCR 11 is %s, not %s with any boot phase. %s",
			j.kernel.Name, j.value(11), boot.Replay(events...), approveOrRollBack)
	case !phase.InInitramfs():
		return Differs(v1alpha1.ReasonBootPhase,
			"This node booted %s, but PCR 11 shows the boot phase %s, and a key goes only to the initramfs. Reboot the node.", j.kernel.Name, phase)
	}
	return j.explained(11)
}

// runVerbatim is for an image whose label matches no boot chain that we know. It compares the registers with
// the label, and applies the rules that need nothing from the image.
func (j *judgement) runVerbatim() {
	events := boot.VerbatimEvents(*j.verbatim, 11)
	if j.found.add(j.checkPhase(events...)); events == nil && j.EventLog && j.value(8) != boot.Zero {
		j.runGRUBCommands()
	} else {
		j.runUKIExtras()
		j.found.add(j.checkDrivers())
	}
	j.found.add(j.unprovable("its initramfs"))
}

// unprovable is for a part of the boot that the image gives nothing to compare with.
func (j *judgement) unprovable(what string) *Difference {
	switch {
	case j.kernel.Reading && j.EventLog:
		return Differs(v1alpha1.ReasonInitramfsNotApproved,
			"This node booted %s, whose layers are still being read, so %s cannot be judged yet. Try again.", j.kernel.Name, what)
	case j.requireLog:
		return Differs(v1alpha1.ReasonInitramfsNotApproved,
			"This node booted %s, which gives nothing to prove %s by, and spec.bootPolicy.requireEventLog asks for that proof. "+
				"The image's Committed condition says what it lacks.", j.kernel.Name, what)
	}
	return nil
}
