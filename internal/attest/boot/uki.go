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
	profileSection   = ".profile"
	stubMagicSection = ".sdmagic"

	// InitrdSection holds a UKI's initramfs.
	InitrdSection = ".initrd"

	oldestStub = 252
)

type stubSection struct {
	name string
	// since is the first version of systemd-stub that measures it.
	since int32
}

// stubSections is in the order of measurement (systemd's uki.c), whatever the
// order in the file. .pcrsig is never measured, and .dtbauto and .efifw only on
// hardware that they match.
var stubSections = []stubSection{
	{linuxSection, 252}, {".osrel", 252}, {cmdlineSection, 252}, {InitrdSection, 252}, {".ucode", 256},
	{".splash", 252}, {".dtb", 252}, {".uname", 254}, {".sbat", 254}, {".pcrpkey", 252},
	{profileSection, 257}, {".hwids", 257},
}

var stubMagic = regexp.MustCompile(`systemd-stub v?(\d{3,4})`)

// IsUKI reports whether a file has a kernel inside. An add-on has none.
func (f File) IsUKI() bool { return f.pe != nil && f.pe.Section(linuxSection) != nil }

func measureUKI(file File) (v1alpha1.UKI, error) {
	pe, err := file.PE()
	if err != nil {
		return v1alpha1.UKI{}, err
	}
	uki := v1alpha1.UKI{Name: path.Base(file.Path), Digest: pe.Authenticode, Stub: stubVersion(pe), Signers: pe.signers()}
	// A stub that does not give its version is taken for the newest.
	measures := func(since int32) bool { return uki.Stub == 0 || uki.Stub >= since }
	if !measures(oldestStub) {
		return uki, fmt.Errorf("%q has systemd-stub %d, which measures nothing into PCR 11; it needs %d or later", file.Path, uki.Stub, oldestStub)
	}
	sections, err := defaultProfile(pe, measures(257))
	if err != nil {
		return uki, fmt.Errorf("%q is not a usable UKI: %w", file.Path, err)
	}
	for _, known := range stubSections {
		section, ok := sections[known.name]
		if !ok || section.Size == 0 || !measures(known.since) {
			continue
		}
		content, kernel := section.loaded.digests()
		uki.Sections = append(uki.Sections, v1alpha1.UKISection{Name: known.name, Digest: content})
		switch known.name {
		case linuxSection:
			uki.Kernel = kernel
		case cmdlineSection:
			line := cString(section.Data)
			uki.LoadOptions, uki.VerifiedRoot = passedOn(line), v1alpha1.VerifiedRoot(cmdline.VerifiedRoot(line).String())
		}
	}
	if SectionDigest(uki, linuxSection) == "" {
		return uki, fmt.Errorf("%q is not a usable UKI: it has no kernel in a %s section", file.Path, linuxSection)
	}
	return uki, nil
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

// defaultProfile gives the sections of a boot that selects no profile: the common
// ones, overridden by those after the first .profile.
func defaultProfile(pe *PE, hasProfiles bool) (map[string]Section, error) {
	sections, own := map[string]Section{}, map[string]bool{}
	for _, section := range pe.Sections {
		if section.loaded == nil {
			continue
		}
		if section.Name == profileSection && hasProfiles {
			if own[profileSection] {
				break
			}
			clear(own)
		}
		if own[section.Name] {
			return nil, fmt.Errorf("it has two %s sections, and versions of the stub differ on which counts", section.Name)
		}
		sections[section.Name], own[section.Name] = section, true
	}
	return sections, nil
}

// passedOn gives the digests of a .cmdline as systemd-boot hands it to the stub:
// less a last newline up to version 252, and later with control characters as
// spaces and none at either end.
func passedOn(line string) []Digest {
	mangled := strings.Trim(strings.Map(func(r rune) rune {
		if r < ' ' || r == 0x7f {
			return ' '
		}
		return r
	}, line), " ")
	return slices.Compact([]Digest{LoadOptions(strings.TrimSuffix(line, "\n")), LoadOptions(mangled)})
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
