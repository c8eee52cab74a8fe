package boot

import (
	"fmt"
	"maps"
	"slices"
)

// picked are the sections of which a UKI may have many, and the stub takes the one that fits the hardware, if any.
var picked = []string{dtbAutoSection, ".efifw"}

// profile holds the sections of one of a UKI's profiles by name. Only those that are picked have more than one.
type profile map[string][]Section

func (p profile) text(name string) string {
	if len(p[name]) == 0 {
		return ""
	}
	return cString(p[name][0].Data)
}

// profiles lists a UKI's, of which there is at least one. Each has the common sections, overridden by those after its .profile.
func profiles(pe *PE, stubHasProfiles bool) ([]profile, error) {
	groups := []profile{{}}
	for _, section := range pe.Sections {
		if section.loaded == nil {
			continue
		}
		if section.Name == ProfileSection && stubHasProfiles {
			groups = append(groups, profile{})
		}
		group := groups[len(groups)-1]
		if len(group[section.Name]) > 0 && !slices.Contains(picked, section.Name) {
			return nil, fmt.Errorf("it has two %s sections, and versions of the stub differ on which counts", section.Name)
		}
		group[section.Name] = append(group[section.Name], section)
	}
	if len(groups) == 1 {
		return groups, nil
	}
	for i, own := range groups[1:] {
		all := maps.Clone(groups[0])
		maps.Copy(all, own)
		for _, name := range picked {
			all[name] = slices.Concat(groups[0][name], own[name])
		}
		groups[1+i] = all
	}
	return groups[1:], nil
}
