package boot_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func lists(b bootpolicy.Bare, r registers) bool {
	return slices.ContainsFunc(b.Boots, func(listed bootpolicy.BareBoot) bool {
		for index, values := range listed.Linked {
			if !slices.Contains(values, r.PCR(index)) {
				return false
			}
		}
		return listed.PCR4 == r.PCR(4) && (listed.Pinned == "" || slices.Contains(b.PCR7[listed.Pinned], r.PCR(7)))
	})
}

// variations are the boots, and each with one register extended, emptied or taken from another.
func variations(boots []fixture.Boot) (all []fixture.Boot) {
	for _, b := range boots {
		all = append(all, b)
		for _, index := range []int{4, 7, 8, 11, 12, 13, 14} {
			registers := [][]fixture.Digest{nil, {foreign}}
			for _, event := range []string{"os-separator", "enter-initrd", "leave-initrd"} {
				registers = append(registers, append(slices.Clip(b[index]), fixture.Sum(event)))
			}
			for _, other := range boots {
				registers = append(registers, other[index])
			}
			for _, events := range registers {
				all = append(all, changed(maps.Clone(b), func(b fixture.Boot) { b[index] = events }))
			}
		}
	}
	return all
}

func TestBareListsExactlyWhatJudgeAllowsWithNoLog(t *testing.T) {
	odd := fixture.Boot{4: {fixture.Sum("x")}, 11: {fixture.Sum("y")}}
	boots := []fixture.Boot{odd, fixture.MadeUpBoot("a", "a"), fixture.MadeUpBoot("b", "a"), fixture.RecordedLog("A").Insert(4, 2, at(4, foreign)).Boot()}
	for _, name := range []string{"A", "B-linuxefi", "C", "C-sb", "C-sdboot"} {
		boots = append(boots, fixture.RecordedLog(name).Boot())
	}
	boots = variations(boots)
	images := []bootpolicy.Image{
		grubImage("A"), ukiImage("C", false), ukiImage("C-sb", false), ukiImage("C-sdboot", true),
		labelled("odd", odd), labelled("a", fixture.MadeUpBoot("a", "a")), labelled("b", fixture.MadeUpBoot("b", "b")),
	}
	byValue := fixture.Must(bootpolicy.PlatformOf("p", bare(fixture.RecordedLog("A").Boot())))
	for name, spec := range map[string]v1alpha1.BootPolicy{
		"defaults":           {},
		"extras":             {FirmwareApplications: typed(foreign), UKIExtensions: typed(foreign), PCR14: typed(fixture.Boot{14: {foreign}}.PCR(14))},
		"pinned by keys":     {RequireSecureBoot: new(true), Platforms: []v1alpha1.Platform{pinned("A"), pinned("C-sb")}},
		"pinned by value":    {Platforms: []v1alpha1.Platform{byValue}},
		"a UKI required":     {RequireUKI: true},
		"a log required":     {RequireEventLog: new(true)},
		"Secure Boot needed": {RequireSecureBoot: new(true)},
	} {
		p, allowed := approving(spec, images...), 0
		listed := p.Bare()
		for _, b := range boots {
			v := p.Judge(bare(b))
			if v.Allowed() {
				allowed++
			}
			if lists(listed, registers(b)) != v.Allowed() {
				t.Errorf("%s: Bare disagrees with the verdict %t %s on %v", name, v.Allowed(), v.Differences.Message(""), bare(b).PCRs)
			}
		}
		if (allowed == 0) != (bootpolicy.NeedsLog(spec.OfEveryMachine(), spec) != "") || allowed == len(boots) {
			t.Errorf("%s: %d of %d boots are allowed", name, allowed, len(boots))
		}
	}
}
