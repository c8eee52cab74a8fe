package boot_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// imageOfUKI measures a UKI and its add-ons, as the image "os".
func imageOfUKI(uki []byte, addOns ...[]byte) bootpolicy.Image {
	scan := func(content []byte) boot.File {
		return boot.File{Path: "os.efi", Content: fixture.Must(boot.Scan(bytes.NewReader(content), int64(len(content))))}
	}
	files := boot.Files{UKIs: []boot.File{scan(uki)}, AddOns: map[string][]boot.File{}}
	for _, addOn := range addOns {
		files.AddOns["os.efi"] = append(files.AddOns["os.efi"], scan(addOn))
	}
	return bootpolicy.Image{Name: "os", Measurements: fixture.Must(boot.Measure(files))}
}

// logOfUKI is a boot under Secure Boot in which the stub has measured those sections.
func logOfUKI(uki []byte, sections ...fixture.Section) fixture.Log {
	return fixture.RecordedLog("C-sb").With(fixture.UKIBoot(uki, sections...))
}

func TestAUKIBootsWithWhicheverOfItsSectionsFitTheHardware(t *testing.T) {
	of, second := fixture.Sections, fixture.Section{Name: ".dtbauto", Data: "another board"}
	uki := fixture.UKI("258", append(of("linux", "initrd", "efifw", "hwids", "dtbauto"), second)...)
	p := approving(defaults, imageOfUKI(uki))
	for name, c := range map[string]struct {
		sections []fixture.Section
		want     string
	}{
		"none":            {of("hwids"), "os+os"},
		"the first tree":  {of("dtbauto", "hwids"), "os+os"},
		"firmware":        {of("hwids", "efifw"), "os+os"},
		"one of each":     {append([]fixture.Section{second}, of("hwids", "efifw")...), "os+os"},
		"a foreign tree":  {append([]fixture.Section{{Name: ".dtbauto", Data: "foreign"}}, of("hwids")...), "BootNotApproved"},
		"two of its tree": {append([]fixture.Section{second}, of("dtbauto", "hwids")...), "BootNotApproved"},
	} {
		checkBoth(t, name, p, logOfUKI(uki, append(of("linux", "initrd"), c.sections...)...), c.want, c.want)
	}
}

func TestAFurtherProfileBootsOnlyIfThePolicyNamesIt(t *testing.T) {
	of := fixture.Sections
	name, arguments := fixture.Section{Name: ".profile", Data: "ID=rescue\n"}, fixture.Section{Name: ".cmdline", Data: "rd.break"}
	uki := fixture.UKI("257", append(of("linux", "cmdline", "initrd", "profile"), name, arguments)...)
	first, rescue := logOfUKI(uki, of("linux", "cmdline", "initrd", "profile")...), logOfUKI(uki, slices.Concat(of("linux"), []fixture.Section{arguments}, of("initrd"), []fixture.Section{name})...)
	number, chosen := fixture.LoadOptions(12, "1"), fixture.LoadOptions(12, "@1")

	p := approving(defaults, imageOfUKI(uki))
	checkBoth(t, "the first", p, first, "os+os", "os+os")
	refusal := "ExtensionNotAllowed add sha256:" + fixture.Sum(name.Data).String()
	checkBoth(t, "the second", p, rescue.Then(number), refusal, refusal)
	for _, b := range p.Bare().Boots {
		if slices.Contains(b.Linked[11], v1alpha1.Digest(rescue.Boot().PCR(11).String())) {
			t.Error("Trustee would be given the second")
		}
	}

	p = approving(v1alpha1.BootPolicy{UKIExtensions: typed(fixture.Sum(name.Data))}, imageOfUKI(uki))
	checkBoth(t, "listed", p, rescue.Then(number), "os+os", "os+os")
	checkBoth(t, "chosen in systemd-boot", p, rescue.Then(chosen, number), "os+os", "os+os")
	checkExplanation(t, "listed", p, logged(rescue.Then(chosen, number)))
	for name, log := range map[string]fixture.Log{"runlevel 1": first.Then(number), "that, in the second": rescue.Then(number, number), "@1 as its arguments": rescue.Then(number, chosen)} {
		checkBoth(t, name, p, log, "CommandLineNotAllowed", "ExtensionNotAllowed")
	}
}
