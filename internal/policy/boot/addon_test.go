package boot_test

import (
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func addOn(arguments string, more ...fixture.Section) []byte {
	return fixture.Program(append(more, fixture.Section{Name: ".cmdline", Data: arguments})...)
}

func loaded(addOn []byte) fixture.Event { return at(4, fixture.ProgramDigest(addOn)) }

func TestAnImagesOwnAddOnsAreApprovedWithItAllTogether(t *testing.T) {
	of := fixture.Sections
	sections := of("linux", "cmdline", "initrd", "uname")
	uki, late := fixture.UKI("257", sections...), fixture.Section{Name: ".ucode", Data: "later"}
	a, b, stale := addOn("site=north\n", of("initrd", "ucode", "uname")...), addOn("quiet", late), addOn("old", fixture.Section{Name: ".uname", Data: "5.10"})
	image, plain := imageOfUKI(uki, a, b, stale), logOfUKI(uki, sections...)
	all, line := plain.Then(loaded(a), loaded(b), loaded(stale)), fixture.LoadOptions(12, "site=north quiet")
	archives := []fixture.Event{at(12, fixture.Sum("later")), at(12, fixture.Sum("the ucode")), at(12, fixture.Sum("the initrd"))}
	whole, p := all.Then(line).Then(archives...), approving(defaults, image)
	for name, c := range map[string]struct {
		log              fixture.Log
		withLog, without string
	}{
		"all":                    {whole, "os+os", "os+os"},
		"as older stubs join":    {all.Then(fixture.LoadOptions(12, "site=north  quiet")).Then(archives...), "os+os", "os+os"},
		"none":                   {plain, "os+os", "os+os"},
		"one of them":            {plain.Then(loaded(b), fixture.LoadOptions(12, "quiet"), archives[0]), "ExtensionNotAllowed", "BootNotApproved"},
		"another order":          {plain.Then(loaded(b), loaded(a), loaded(stale), line).Then(archives...), "ExtensionNotAllowed", "BootNotApproved"},
		"one more":               {whole.Then(at(4, foreign)), "ExtensionNotAllowed", "BootNotApproved"},
		"a credential too":       {whole.Then(at(12, foreign)), "ExtensionNotAllowed " + foreign.String(), "ExtensionNotAllowed"},
		"their line for its own": {all.Then(line, line).Then(archives...), "CommandLineNotAllowed", "ExtensionNotAllowed"},
		"their line alone":       {plain.Then(line), "CommandLineNotAllowed", "ExtensionNotAllowed"},
	} {
		checkBoth(t, name, p, c.log, c.withLog, c.without)
	}
	checkExplanation(t, "all", p, logged(whole))
	checkLogs(t, approving(v1alpha1.BootPolicy{UKIExtensions: typed(foreign)}, image), []logCase{{"a listed credential", whole.Insert(12, 1, at(12, foreign)), "os+os"}})
	for _, pcr := range boot.Chains(image.Measurements, boot.Platform{SecureBoot: true})[1].PCRs {
		if pcr.Chain == "" && string(pcr.Value) != whole.Boot().PCR(int(pcr.ID)).String() {
			t.Errorf("PCR %d is predicted wrongly", pcr.ID)
		}
	}
}

func TestAnAddOnKeepsAVerifiedRootOnlyIfItIsKnownToBeHarmless(t *testing.T) {
	verity := "roothash=" + strings.Repeat("a", 64)
	for name, c := range map[string]struct {
		own, typed, added string
		archive           bool
		root              string
	}{
		"a console":                 {own: verity, added: "console=ttyS0", root: verity},
		"the digest itself":         {added: verity, root: verity},
		"that, after another root":  {typed: "root=UUID=1", added: verity},
		"a listed digest, undone":   {typed: verity, added: "systemd.verity=no"},
		"verity off":                {own: verity, added: "systemd.verity=no"},
		"another digest":            {own: verity, added: strings.Replace(verity, "aa", "bb", 1)},
		"an archive of its own too": {own: verity, added: "quiet", archive: true},
	} {
		sections := fixture.Sections("linux", "initrd")
		if c.own != "" {
			sections = []fixture.Section{sections[0], {Name: ".cmdline", Data: c.own}, sections[1]}
		}
		uki, program, events := fixture.UKI("257", sections...), addOn(c.added), fixture.Log{}
		if c.typed != "" {
			events = events.Then(fixture.LoadOptions(12, c.typed))
		}
		if events = events.Then(fixture.LoadOptions(12, c.added)); c.archive {
			program, events = addOn(c.added, fixture.Sections("initrd")...), events.Then(at(12, fixture.Sum("the initrd")))
		}
		p := approving(v1alpha1.BootPolicy{KernelArguments: []v1alpha1.ArgumentPattern{v1alpha1.ArgumentPattern(verity)}}, imageOfUKI(uki, program))
		if v := p.Judge(logged(logOfUKI(uki, sections...).Then(loaded(program)).Then(events...))); !v.Allowed() || string(v.Traits.Root) != c.root {
			t.Errorf("%s: got %q, %s", name, v.Traits.Root, v.Differences.Message(""))
		}
	}
}
