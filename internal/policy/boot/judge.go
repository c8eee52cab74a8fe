package boot

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Verdict is the answer for one boot.
type Verdict struct {
	// Loaders and Kernel are the approvals that the boot rests on. Both are nil in
	// a refusal.
	Loaders, Kernel *Image
	Traits          Traits
	// Reason and Message explain a refusal.
	Reason  v1alpha1.Reason
	Message string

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
func (v Verdict) Allowed() bool { return v.Kernel != nil }

// refusal is one check's failure.
type refusal struct {
	reason  v1alpha1.Reason
	message string
}

const approveOrRollBack = "Approve the image that this node booted, or roll it back."

func refuse(reason v1alpha1.Reason, format string, args ...any) *refusal {
	return &refusal{reason, fmt.Sprintf(format, args...)}
}

func (r *refusal) near(c *candidate) Verdict {
	return Verdict{Reason: r.reason, Message: r.message, nearest: c}
}

// Judge says whether a boot is approved. It believes the record, so that a stored boot or an
// unverified log can be explained. No key follows from that: package release takes no Verdict and
// no record, only an attest.Proof, which it has judged itself.
func (p *Policy) Judge(record *v1alpha1.BootRecord) Verdict {
	s := seen{record}
	if r := cmp.Or(p.vms.check(record.ConfidentialVM), p.checkEvidence(s)); r != nil {
		return r.near(nil)
	}
	matches := p.matchPCR4(s)
	if len(matches) == 0 || p.kernelless[boot.RegisterAt(s.value(4))] != nil {
		return p.diagnose(s)
	}
	// Several approvals may share PCR 4, such as one kernel with two initramfs images.
	// The one that proves most counts, and a refusal is that of the one that came furthest.
	var refused, unproven Verdict
	furthest := -1
	for _, c := range matches {
		j := &judgement{rules: p.rules, seen: s, candidate: c}
		switch passed, r := j.run(); {
		case r == nil && j.traits.Initramfs:
			return j.verdict(matches)
		case r == nil && (!unproven.Allowed() || c.kernel.TrustLabel):
			unproven = j.verdict(matches)
		case r != nil && passed > furthest:
			furthest, refused = passed, r.near(c)
		}
	}
	if unproven.Allowed() {
		return unproven
	}
	return refused
}

func (p *Policy) checkEvidence(s seen) *refusal {
	switch {
	case len(p.images) == 0:
		return refuse(v1alpha1.ReasonNoApprovedImage,
			"No image is approved, so no node can boot; this one has PCR 4 %s. Approve the image that it booted.", s.value(4))
	case s.EventLogError != "":
		return refuse(v1alpha1.ReasonEventLogInvalid, "The event log cannot be read: %s.", s.EventLogError)
	case p.requireLog && !s.EventLog:
		return refuse(v1alpha1.ReasonEventLogRequired,
			"This node sent no event log, and spec.bootPolicy requires one. Put tec-agent in its initramfs, and check that Secure Boot is on.")
	}
	return s.explained(4, 7)
}

// matchPCR4 finds the approvals that account for the whole of PCR 4.
func (p *Policy) matchPCR4(s seen) []*candidate {
	if matches := p.byPCR4[boot.RegisterAt(s.value(4))]; len(matches) > 0 {
		return matches
	}
	// A log lets us put the usual preamble in place of the firmware's own. A loader
	// may itself be listed as an application, so try each place to start.
	events, usual := s.events(4), boot.Replayed(boot.Digests(boot.Preamble)...)
	for i := 0; i < len(events) && p.inPreamble(events[i]); i++ {
		programs := events[i+1:]
		if matches := p.byPCR4[usual.Extend(programs...)]; len(matches) > 0 {
			return matches
		}
		// The stub loads add-ons, so none comes before a UKI.
		without := slices.DeleteFunc(slices.Clone(programs), p.extensions.Has)
		if len(without) == len(programs) {
			continue
		}
		matches := slices.DeleteFunc(slices.Clone(p.byPCR4[usual.Extend(without...)]), func(c *candidate) bool {
			return c.UKI == nil || slices.Index(programs, c.UKI.Digest) > slices.IndexFunc(programs, p.extensions.Has)
		})
		if len(matches) > 0 {
			return matches
		}
	}
	return nil
}

// judgement checks the rest of a boot against one approval that matches its PCR 4.
type judgement struct {
	rules
	seen
	*candidate
	// traits are set by the checks that prove them.
	traits Traits
	// extended is true if a UKI has taken more from outside than one command line.
	extended bool
}

// verdict is for a boot that has passed every check.
func (j *judgement) verdict(matches []*candidate) Verdict {
	t := j.traits
	t.Alike = j.alike(matches)
	t.EventLog, t.UKI, t.TrustLabel, t.Signers, t.ID = j.EventLog, j.isUKI(), j.kernel.TrustLabel, j.signers(), j.ID
	t.SecureBoot = len(j.platforms) > 0 || (j.EventLog && !j.secureBootOff())
	t.AnyTCB = j.ConfidentialVM != nil && j.ConfidentialVM.Kind == v1alpha1.AzureSNP && len(j.vms.SNP.MinimumTCB) == 0
	return Verdict{Loaders: j.loaders, Kernel: j.kernel, Traits: t, nearest: j.candidate}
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

// run gives the first refusal, and how many checks passed before it.
func (j *judgement) run() (int, *refusal) {
	checks := []func() *refusal{j.checkSecureBoot, j.checkChain, j.checkPlatform, j.checkMOK}
	switch {
	case j.verbatim != nil:
		checks = append(checks, j.checkVerbatim)
	case j.UKI != nil:
		checks = append(checks, j.checkSections, j.checkUKIExtras, j.checkUKIInitramfs, j.checkDrivers)
	case j.EventLog:
		checks = append(checks, j.checkGRUBCommands, j.checkCommandLine, j.checkGRUBFiles, j.checkInitramfs, j.checkGRUBPhase)
	default:
		checks = append(checks, j.checkGRUBPhase)
	}
	checks = append(checks, j.checkRoot)
	for passed, check := range checks {
		if r := check(); r != nil {
			return passed, r
		}
	}
	return len(checks), nil
}

func secureBootOff(loaders *Image) *refusal {
	return refuse(v1alpha1.ReasonSecureBootOff,
		"Secure Boot is off: shim and GRUB match %s, but without it they measure no kernel into PCR 4, so any could be running. "+
			"Turn Secure Boot on in this node's firmware.", loaders.Name)
}

// measuresKernel reports whether a label's PCR 4 has a program beyond shim and GRUB.
func measuresKernel(label v1alpha1.VerbatimBoot) bool {
	const shimAndGRUB = 2
	programs := slices.DeleteFunc(slices.Clone(boot.VerbatimEvents(label, 4)), boot.IsMarker)
	return len(programs) > shimAndGRUB
}

func (j *judgement) checkSecureBoot() *refusal {
	ranGRUB := j.Kernel != nil || (j.verbatim != nil && j.value(8) != boot.Zero)
	switch {
	case ranGRUB && j.verbatim != nil && !measuresKernel(*j.verbatim):
		return secureBootOff(j.loaders)
	case !j.EventLog && j.requireSecureBoot && len(j.platforms) == 0:
		return refuse(v1alpha1.ReasonSecureBootUnproven,
			"spec.bootPolicy requires Secure Boot, and nothing proves that it is on: this node sent no event log, and no platform is pinned. "+
				"Put tec-agent in its initramfs, or pin its platform with \"tec approve --platform\".")
	case !j.EventLog || !j.secureBootOff():
		return nil
	case ranGRUB:
		return secureBootOff(j.loaders)
	case j.requireSecureBoot || len(j.platforms) > 0:
		return refuse(v1alpha1.ReasonSecureBootOff,
			"Secure Boot is off, and spec.bootPolicy requires it; the boot matches %s. Turn Secure Boot on in this node's firmware.", j.kernel.Name)
	}
	return nil
}

func (j *judgement) checkChain() *refusal {
	if j.requireUKI && !j.isUKI() {
		return refuse(v1alpha1.ReasonUKIRequired,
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

func (j *judgement) checkMOK() *refusal {
	value := j.value(14)
	if len(j.mok()) == 0 || j.holds(14, j.mok()...) || j.isAny(14, j.pcr14) {
		return j.explained(14)
	}
	return refuse(v1alpha1.ReasonMOKNotApproved,
		"shim's machine owner keys are not those of %s: PCR 14 is %s, not %s; the loaders and the kernel match. "+
			"Remove the keys that were enrolled on this node, or add that value to spec.bootPolicy.pcr14.",
		j.loaders.Name, value, boot.Replay(j.mok()...))
}

// checkPhase accepts PCR 11 with these events in it, and then at most the phase
// that starts the initramfs.
func (j *judgement) checkPhase(events ...boot.Digest) *refusal {
	switch phase, found := boot.PhaseOf(boot.Replayed(events...), j.value(11)); {
	case !found:
		return refuse(v1alpha1.ReasonBootNotApproved, "PCR 4 matches %s, but PCR 11 is %s, not %s with any boot phase. %s",
			j.kernel.Name, j.value(11), boot.Replay(events...), approveOrRollBack)
	case !phase.InInitramfs():
		return refuse(v1alpha1.ReasonBootPhase,
			"This node booted %s, but PCR 11 shows the boot phase %s, and a key goes only to the initramfs. Reboot the node.", j.kernel.Name, phase)
	}
	return j.explained(11)
}

// checkVerbatim is for an image whose label matches no boot chain that we know. It compares the registers with
// the label, and applies the rules that need nothing from the image.
func (j *judgement) checkVerbatim() *refusal {
	events := boot.VerbatimEvents(*j.verbatim, 11)
	if events == nil && j.EventLog && j.value(8) != boot.Zero {
		if r := j.checkGRUBCommands(); r != nil {
			return r
		}
		return cmp.Or(j.checkCommandLine(), j.checkGRUBPhase(), j.unprovable("its initramfs"))
	}
	return cmp.Or(j.checkPhase(events...), j.checkUKIExtras(), j.checkDrivers(), j.unprovable("its initramfs"))
}

// unprovable is for a part of the boot that the image gives nothing to compare with.
func (j *judgement) unprovable(what string) *refusal {
	switch {
	case j.kernel.Reading && j.EventLog:
		return refuse(v1alpha1.ReasonInitramfsNotApproved,
			"This node booted %s, whose layers are still being read, so %s cannot be judged yet. Try again.", j.kernel.Name, what)
	case j.requireLog:
		return refuse(v1alpha1.ReasonInitramfsNotApproved,
			"This node booted %s, which gives nothing to prove %s by, and spec.bootPolicy.requireEventLog asks for that proof. "+
				"The image's Committed condition says what it lacks.", j.kernel.Name, what)
	}
	return nil
}

func (j *judgement) checkArguments(commandLine string) *refusal {
	refused, firstBoot := j.arguments.check(commandLine)
	if refused != "" {
		return refuse(v1alpha1.ReasonCommandLineNotAllowed,
			"The kernel command line has %.200q, which is not an allowed argument; the kernel matches %s. "+
				"Remove it from this node's boot entry, or add it to spec.bootPolicy.kernelArguments.", refused, j.kernel.Name)
	}
	j.traits.FirstBoot, j.traits.Root = j.traits.FirstBoot || firstBoot, j.listedRoot(commandLine)
	return nil
}
