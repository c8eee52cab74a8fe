package boot

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/cmdline"
)

const (
	linuxSection     = ".linux"
	cmdlineSection   = ".cmdline"
	unameSection     = ".uname"
	dtbAutoSection   = ".dtbauto"
	stubMagicSection = ".sdmagic"

	// InitrdSection holds a UKI's initramfs.
	InitrdSection = ".initrd"
	// ProfileSection starts a profile, and names it.
	ProfileSection = ".profile"

	oldestStub = 252
	// maxBoots is in how many ways one UKI may boot. It keeps an image's status small.
	maxBoots = 128
)

type stubSection struct {
	name string
	// since is the first version of systemd-stub that measures it.
	since int32
}

// stubSections is in the order of measurement (systemd's uki.c), whatever the
// order in the file. .pcrsig is never measured.
var stubSections = []stubSection{
	{linuxSection, 252}, {".osrel", 252}, {cmdlineSection, 252}, {InitrdSection, 252}, {".ucode", 256},
	{".splash", 252}, {".dtb", 252}, {unameSection, 254}, {".sbat", 254}, {".pcrpkey", 252},
	{ProfileSection, 257}, {dtbAutoSection, 257}, {".hwids", 257}, {".efifw", 258},
}

var stubMagic = regexp.MustCompile(`systemd-stub v?(\d{3,4})`)

// IsUKI reports whether a file has a kernel inside. An add-on has none.
func (f File) IsUKI() bool { return f.pe != nil && f.pe.Section(linuxSection) != nil }

// stubHas takes a stub that does not give its version for the newest.
func stubHas(uki v1alpha1.UKI, since int32) bool { return uki.Stub == 0 || uki.Stub >= since }

// measureUKI lists each way in which a UKI boots, the plainest first.
func measureUKI(file File, addOns []File) (boots []v1alpha1.UKI, _ error) {
	pe, err := file.PE()
	if err != nil {
		return nil, err
	}
	uki := v1alpha1.UKI{Name: path.Base(file.Path), Digest: pe.Authenticode, Stub: stubVersion(pe), Signers: pe.signers()}
	if !stubHas(uki, oldestStub) {
		return nil, fmt.Errorf("%q has systemd-stub %d, which measures nothing into PCR 11; it needs %d or later", file.Path, uki.Stub, oldestStub)
	}
	all, err := profiles(pe, stubHas(uki, 257))
	if err == nil {
		boots, err = measureProfiles(uki, all, addOns)
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not a usable UKI: %w", file.Path, err)
	}
	return boots, nil
}

var errTooManyBoots = fmt.Errorf("its profiles, add-ons, and .dtbauto and .efifw sections combine in more than the limit of %d ways", maxBoots)

func measureProfiles(uki v1alpha1.UKI, all []profile, addOns []File) (boots []v1alpha1.UKI, _ error) {
	name := uki.Name
	for _, p := range all {
		plain, err := p.measure(uki)
		if err != nil {
			return nil, err
		}
		boots = append(boots, plain...)
		for i := 0; i < len(plain) && len(addOns) > 0 && stubHas(uki, addOnsSince); i++ {
			extended, err := withAddOns(plain[i], p, addOns)
			if err != nil {
				return nil, err
			}
			boots = append(boots, extended)
		}
		if len(boots) > maxBoots {
			return nil, errTooManyBoots
		}
		uki.Profile++
		uki.Name = fmt.Sprint(name, " @", uki.Profile)
	}
	return boots, nil
}

// measure gives a profile's boot with none of the sections that are picked, and then with each choice of them.
// Someone who writes the boot partition gains nothing by those: all are inside the approved file, and the hardware chooses.
func (p profile) measure(uki v1alpha1.UKI) ([]v1alpha1.UKI, error) {
	if len(p[linuxSection]) == 0 || p[linuxSection][0].Size == 0 {
		return nil, fmt.Errorf("it has no kernel in a %s section", linuxSection)
	} else if uki.Profile > 0 && p[ProfileSection][0].Size == 0 {
		return nil, fmt.Errorf("its profile %d has an empty %s section", uki.Profile, ProfileSection)
	}
	_, uki.Kernel = p[linuxSection][0].loaded.digests()
	if own := p[cmdlineSection]; len(own) > 0 && own[0].Size > 0 {
		uki.LoadOptions, uki.VerifiedRoot = passedOn(p.text(cmdlineSection)), verifiedRoot(p.text(cmdlineSection))
	}
	boots := []v1alpha1.UKI{uki}
	for _, known := range stubSections {
		without := boots
		for i, section := range p[known.name] {
			if section.Size == 0 || !stubHas(uki, known.since) {
				continue
			}
			content, _ := section.loaded.digests()
			for at, b := range without {
				b.Sections = append(slices.Clip(b.Sections), v1alpha1.UKISection{Name: known.name, Digest: content})
				if slices.Contains(picked, known.name) {
					b.Name = fmt.Sprintf("%s (%s %d)", b.Name, known.name, i+1)
					boots = append(boots, b)
				} else {
					boots[at] = b
				}
			}
			if len(boots) > maxBoots {
				return nil, errTooManyBoots
			}
		}
	}
	return boots, nil
}

func verifiedRoot(line string) v1alpha1.VerifiedRoot {
	return v1alpha1.VerifiedRoot(cmdline.VerifiedRoot(line).String())
}

func stubVersion(pe *PE) int32 {
	if section := pe.Section(stubMagicSection); section != nil {
		if found := stubMagic.FindSubmatch(section.Data); found != nil {
			version, _ := strconv.ParseInt(string(found[1]), 10, 32) // the pattern admits only digits
			return int32(version)
		}
	}
	return 0
}

// passedOn gives the digests of a .cmdline as systemd-boot hands it to the stub:
// less a last newline up to version 252, and later mangled.
func passedOn(line string) []Digest {
	return slices.Compact([]Digest{LoadOptions(strings.TrimSuffix(line, "\n")), LoadOptions(mangle(line))})
}

// mangle makes control characters spaces, and leaves none at either end.
func mangle(line string) string {
	return strings.Trim(strings.Map(func(r rune) rune {
		if r < ' ' || r == 0x7f {
			return ' '
		}
		return r
	}, line), " ")
}

// SectionDigest is the digest of a measured section, or "".
func SectionDigest(uki v1alpha1.UKI, name string) Digest {
	for _, section := range uki.Sections {
		if section.Name == name {
			return section.Digest
		}
	}
	return ""
}

// SectionEvents are the stub's events in PCR 11: each section's name, then its content.
func SectionEvents(sections []v1alpha1.UKISection) []Event {
	var events []Event
	for _, s := range sections {
		id := "Pcr11" + strings.ToUpper(s.Name[min(1, len(s.Name)):min(2, len(s.Name))]) + s.Name[min(2, len(s.Name)):]
		events = append(events,
			Event{Name: ipl, PCR: 11, Hash: sectionName(s.Name), ID: id, What: "the name " + s.Name},
			Event{Name: ipl, PCR: 11, Hash: s.Digest, ID: id + "Content", What: s.Name})
	}
	return events
}

func sectionName(name string) Digest { return Sum([]byte(name + "\x00")) }

// SectionsIn reads PCR 11's digests back into sections, as far as they are in the
// stub's form. The names come from digests, so they can be believed.
func SectionsIn(events []Digest) (sections []v1alpha1.UKISection) {
	for ; len(events) >= 2; events = events[2:] {
		i := slices.IndexFunc(stubSections, func(s stubSection) bool { return sectionName(s.name) == events[0] })
		if i < 0 {
			break
		}
		sections = append(sections, v1alpha1.UKISection{Name: stubSections[i].name, Digest: events[1]})
	}
	return sections
}
