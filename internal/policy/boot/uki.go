package boot

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

func (j *judgement) checkSections() *Difference {
	return j.checkPhase(boot.Digests(boot.SectionEvents(j.UKI.Sections))...)
}

// checkUKIInitramfs needs no log, since PCR 11 has the initramfs.
func (j *judgement) checkUKIInitramfs() *Difference {
	if j.traits.Initramfs = boot.SectionDigest(*j.UKI, boot.InitrdSection) != ""; !j.traits.Initramfs {
		return j.unprovable("its initramfs")
	}
	return nil
}

// ownOptions are the digests by which the UKI's own command line may be in PCR 12. has is false if it has none.
func (j *judgement) ownOptions() (own []boot.Digest, has bool) {
	if j.UKI != nil {
		return j.UKI.LoadOptions, len(j.UKI.LoadOptions) > 0
	}
	// A label has only the section's digest, which a text in the log may hash to.
	section := boot.SectionDigest(v1alpha1.UKI{Sections: boot.SectionsIn(boot.VerbatimEvents(*j.verbatim, 11))}, ".cmdline")
	own = slices.Clip(boot.VerbatimEvents(*j.verbatim, 12))
	for _, text := range j.LoadOptions {
		if slices.ContainsFunc([]string{"", "\n", "\x00"}, func(end string) bool { return boot.Sum([]byte(text+end)) == section }) {
			own = append(own, boot.LoadOptions(text))
		}
	}
	return own, section != ""
}

// uki is the zero value for a label.
func (j *judgement) uki() v1alpha1.UKI { return *cmp.Or(j.UKI, &v1alpha1.UKI{}) }

// onceOrTwice gives the values of a PCR 12 that has one of the events once or twice, or none, and then
// only what the UKI's profile and own add-ons put there.
func (j *judgement) onceOrTwice(events []boot.Digest) (values []boot.Digest) {
	for _, own := range boot.OwnEvents(j.uki()) {
		values = append(values, quoted(boot.Replayed(own...))...)
		for _, d := range events {
			values = slices.Concat(values, quoted(boot.Replayed(d).Extend(own...)), quoted(boot.Replayed(d, d).Extend(own...)))
		}
	}
	return values
}

// bareOptions are the values that PCR 12 may have with no log.
func (j *judgement) bareOptions() []boot.Digest {
	events, _ := j.ownOptions()
	if !j.requireVerifiedRoot {
		events = slices.Concat(events, sets.List(j.extensions))
	}
	if j.verbatim != nil {
		return append(j.onceOrTwice(events), quoted(boot.Replayed(boot.VerbatimEvents(*j.verbatim, 12)...))...)
	}
	return j.onceOrTwice(events)
}

// runUKIExtras judges what the stub took from outside the UKI: another command
// line, add-ons and credentials in PCR 12, and system extensions in PCR 13.
func (j *judgement) runUKIExtras() {
	if !j.found.add(j.explained(12, 13)) {
		return
	}
	// Whoever writes the boot partition chooses the profile, and further ones are often for rescue or a factory reset.
	if name := boot.SectionDigest(j.uki(), boot.ProfileSection); j.uki().Profile > 0 && !j.extensions.Has(name) {
		j.found.add(Differs(v1alpha1.ReasonExtensionNotAllowed,
			"The UKI matches %s, but it booted its profile %d, and only the first is approved with an image. "+
				"Boot that one, or add sha256:%s to spec.bootPolicy.ukiExtensions.", j.kernel.Name, j.UKI.Profile, name).Allowing(UKIExtensions, name))
	}
	if !j.EventLog && (!j.holds(13) || !slices.Contains(j.bareOptions(), j.value(12))) {
		j.found.add(Differs(v1alpha1.ReasonExtensionNotAllowed,
			"The UKI matches %s, but it was given a command line, a credential or an extension from outside: PCR 12 is %s and PCR 13 is %s. "+
				"Remove that from this node's boot partition, or put tec-agent in the UKI, whose event log would name it.",
			j.kernel.Name, j.value(12), j.value(13)))
	}
	options, hasOwn := j.ownOptions()
	if !hasOwn && len(j.LoadOptions) > 0 && j.uki().AddOns == nil { // no root was worked out for both together
		options = []boot.Digest{boot.LoadOptions(j.LoadOptions[0])}
	}
	j.extended = !j.holds(13) || !slices.Contains(j.onceOrTwice(options), j.value(12))
	for _, index := range []int32{12, 13} {
		for _, event := range distinct(j.events(index), func(boot.Digest) bool { return true }) {
			j.found.add(j.checkExtra(index, event))
		}
	}
}

// checkDrivers is for Secure Boot off, where systemd-boot loads any driver that it
// finds. The firmware measures those into PCR 2, after its own and the separator.
func (j *judgement) checkDrivers() *Difference {
	if !j.EventLog || !j.secureBootOff() {
		return nil
	}
	events := j.events(2)
	drivers := distinct(events[slices.Index(events, boot.Separator)+1:], func(d boot.Digest) bool { return !slices.Contains(j.applications, d) })
	if d := j.explained(2); d != nil || drivers == nil {
		return d
	}
	return Differs(v1alpha1.ReasonApplicationNotAllowed,
		"Secure Boot is off, and PCR 2 has the driver %s, which was loaded after the firmware's own. "+
			"Remove it from this node's boot partition, or add it to spec.bootPolicy.firmwareApplications.", Spell(drivers)).Allowing(Applications, drivers...)
}

func (j *judgement) checkExtra(index int32, event boot.Digest) *Difference {
	own, hasOwn := j.ownOptions()
	if j.extensions.Has(event) || (index == 12 && (slices.Contains(own, event) || boot.IsOwnEvent(j.uki(), j.events(12), event))) {
		return nil
	}
	at := slices.IndexFunc(j.LoadOptions, func(text string) bool { return boot.LoadOptions(text) == event })
	switch {
	case index != 12 || at < 0:
		return extensionNotAllowed(index, event, j.kernel)
	case !hasOwn:
		return j.checkArguments(j.LoadOptions[at])
	}
	// Even harmless arguments would replace the UKI's own, which may be there for safety.
	return Differs(v1alpha1.ReasonCommandLineNotAllowed,
		"The UKI matches %s, but it was given the kernel command line %.200q, which is not its own. "+
			"Remove that from this node's boot entry, or add sha256:%s to spec.bootPolicy.ukiExtensions.", j.kernel.Name, j.LoadOptions[at], event).
		Allowing(UKIExtensions, event)
}

func extensionNotAllowed(index int32, event boot.Digest, image *Image) *Difference {
	return Differs(v1alpha1.ReasonExtensionNotAllowed,
		"The UKI matches %s, but PCR %d also has sha256:%s: an add-on, a credential or an extension. "+
			"Remove it from this node's boot partition, or add that digest to spec.bootPolicy.ukiExtensions.", image.Name, index, event).Allowing(UKIExtensions, event)
}
