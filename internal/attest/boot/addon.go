package boot

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// addOnsSince is the first version of systemd-stub that loads add-ons.
const addOnsSince = 254

// addOnSections are what the stub takes from add-ons beside their arguments, in the order of measurement.
var addOnSections = []stubSection{{".dtb", 255}, {".ucode", 257}, {InitrdSection, 257}}

// withAddOns gives the boot in which the stub has loaded all of the image's add-ons, as its stub.c does.
//
// Someone who writes the boot partition gains nothing by that approval. It is the boot that the image
// describes: every add-on, by its digest, in the stub's order. A part of them, or another order, is not approved.
// Without any, the UKI is what it would be in an image that had none.
func withAddOns(uki v1alpha1.UKI, own profile, files []File) (v1alpha1.UKI, error) {
	added := &v1alpha1.AddOns{}
	var lines, mangled []string
	parts := map[string][]Digest{}
	for _, file := range files {
		pe, err := file.PE()
		if err != nil {
			return uki, err
		}
		added.Programs, uki.Signers = append(added.Programs, pe.Authenticode), appendNew(slices.Clip(uki.Signers), pe.signers()...)
		if file.IsUKI() || !own.fits(pe) {
			continue // it is loaded, and then ignored
		} else if pe.Section(dtbAutoSection) != nil {
			return uki, fmt.Errorf("the add-on %q has a %s section, which cannot be predicted; put that in the UKI", file.Path, dtbAutoSection)
		}
		if section := pe.Section(cmdlineSection); section != nil {
			lines, mangled = append(lines, cString(section.Data)), append(mangled, mangle(cString(section.Data)))
		}
		for _, known := range addOnSections {
			if section := pe.Section(known.name); section != nil && section.Size > 0 && section.loaded != nil && stubHas(uki, known.since) {
				content, _ := section.loaded.digests()
				parts[known.name] = append(parts[known.name], content)
			}
		}
	}
	slices.Reverse(parts[".ucode"]) // the kernel takes the first that it finds
	for _, known := range addOnSections {
		added.Sections = append(added.Sections, parts[known.name]...)
	}
	// They are measured as one line. Newer stubs tidy each before they join them.
	arguments := mangle(strings.Join(mangled, " "))
	if arguments != "" {
		added.LoadOptions = slices.Compact([]Digest{LoadOptions(arguments), LoadOptions(mangle(strings.Join(lines, " ")))})
	}
	uki.Name, uki.AddOns, uki.VerifiedRoot = uki.Name+" with its add-ons", added, ""
	// Arguments can be read, so the whole line decides. An archive could replace the programs that check the root.
	if len(added.Sections) == 0 {
		uki.VerifiedRoot = verifiedRoot(own.text(cmdlineSection) + " " + arguments)
	}
	return uki, nil
}

// fits is false for an add-on that names another kernel version.
func (p profile) fits(addOn *PE) bool {
	wanted := addOn.Section(unameSection)
	if wanted == nil || p.text(unameSection) == "" {
		return true
	}
	name, _, whole := strings.Cut(string(wanted.Data), "\x00")
	return p.text(unameSection) == name || (!whole && strings.HasPrefix(p.text(unameSection), name))
}

// profileEvents are the ways in which PCR 12 starts: with the number of any profile but the first, and before
// that with systemd-boot's argument that chose it.
func profileEvents(uki v1alpha1.UKI) [][]Digest {
	if uki.Profile == 0 {
		return [][]Digest{nil}
	}
	number := strconv.Itoa(int(uki.Profile))
	return [][]Digest{{LoadOptions(number)}, {LoadOptions("@" + number), LoadOptions(number)}}
}

// OwnEvents lists what a UKI's profile and add-ons may make of PCR 12, the most usual first. There is at least one form.
func OwnEvents(uki v1alpha1.UKI) (forms [][]Digest) {
	if uki.AddOns == nil {
		return profileEvents(uki)
	}
	for _, start := range profileEvents(uki) {
		for _, arguments := range uki.AddOns.LoadOptions {
			forms = append(forms, slices.Concat(start, []Digest{arguments}, uki.AddOns.Sections))
		}
		if len(uki.AddOns.LoadOptions) == 0 {
			forms = append(forms, slices.Concat(start, uki.AddOns.Sections))
		}
	}
	return forms
}

// IsOwnEvent reports whether a UKI's OwnEvents account for an event among those of PCR 12. They must all
// be there, in their order, and each counts once: a second would be a command line from outside.
func IsOwnEvent(uki v1alpha1.UKI, events []Digest, event Digest) bool {
	return slices.ContainsFunc(OwnEvents(uki), func(own []Digest) bool {
		missing := own
		for _, e := range events {
			if len(missing) > 0 && e == missing[0] {
				missing = missing[1:]
			} else if e == event {
				return false
			}
		}
		return len(missing) == 0 && slices.Contains(own, event)
	})
}

// thenAddOns continues each sequence of PCR 4 with the UKI's add-ons, which shim may measure twice like any program.
func (r Route) thenAddOns(sequences [][]Event) (all [][]Event) {
	if r.UKI == nil || r.UKI.AddOns == nil {
		return sequences
	}
	var once, twice []Event
	for _, digest := range r.UKI.AddOns.Programs {
		event := program("Pcr4Addon", "add-on", digest)
		once, twice = append(once, event), append(twice, event, event)
	}
	for _, s := range sequences {
		if all = append(all, slices.Concat(s, once)); r.Loaders.Shim != "" {
			all = append(all, slices.Concat(s, twice))
		}
	}
	return all
}
