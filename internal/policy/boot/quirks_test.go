package boot_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestGRUBMayHashEachCommandWithItsNUL(t *testing.T) {
	withNUL := func(l fixture.Log, end string) fixture.Log {
		l = slices.Clone(l)
		for i, e := range l {
			if text, isCommand := strings.CutPrefix(e.Data, "grub_cmd: "); isCommand {
				l[i].Digest, l[i].Data = fixture.Sum(text), "grub_cmd "+text+end
			}
		}
		return l
	}
	a := fixture.RecordedLog("A")
	checkLogs(t, approving(defaults, grubImage("A")), []logCase{
		{"an honest boot", withNUL(a, ""), "A+A"},
		{"a shell", withNUL(a.WithArguments("rd.break"), ""), "CommandLineNotAllowed"},
		{"a command whose NUL is passed off as part of its name", withNUL(a.Insert(8, 4, command("fakebios")), "\x00"), "GRUBConfigNotAllowed fakebios"},
	})
}

func TestFirmwareMayMeasureNoMarker(t *testing.T) {
	a, p := fixture.RecordedLog("A").Set(4, 0).Set(4, 0), approving(defaults, grubImage("A"))
	checkBoth(t, "shim first", p, a, "A+A", "A+A")
	checkBoth(t, "another program first", p, a.Insert(4, 0, at(4, foreign)), "FirmwareApplicationNotAllowed", "BootNotApproved")
	checkBoth(t, "Secure Boot off", p, fixture.RecordedLog("B-linuxefi").Set(4, 0).Set(4, 0), "SecureBootOff", "SecureBootOff")
}

func TestAGRUBThatMeasuresNothingIsNamedAsTheCause(t *testing.T) {
	silent := slices.DeleteFunc(fixture.RecordedLog("A"), func(e fixture.Event) bool { return e.PCR == 8 || e.PCR == 9 })
	found := approving(defaults, grubImage("A")).Judge(logged(silent)).Differences
	if message := found.Message("m"); len(found) != 1 || !strings.Contains(message, "cannot prove a command line") || strings.Contains(message, "Restore") {
		t.Error(message)
	}
}

func TestAPinnedPlatformAllowsForModesAndDMAProtection(t *testing.T) {
	const global, shim = "61dfe48bca93d211aa0d00e098032b8c", "50ab5d6046e00043abb63dd810dd8b23"
	audit, deployed := fixture.VariableOf(global, "AuditMode", "\x00"), fixture.VariableOf(global, "DeployedMode", "\x00")
	dma, trusted := at(7, fixture.Sum("DMA Protection Disabled")), fixture.VariableOf(shim, "MokListTrusted", "\x01")
	a, p := fixture.RecordedLog("A"), approving(v1alpha1.BootPolicy{Platforms: []v1alpha1.Platform{pinned("A")}}, grubImage("A"))
	for name, log := range map[string]fixture.Log{
		"MokListTrusted": a.Insert(7, 8, trusted), "modes": a.Insert(7, 5, audit, deployed), "modes after the separator": a.Insert(7, 6, deployed, audit),
		"DMA protection": a.Insert(7, 5, dma), "all": a.Insert(7, 8, trusted).Insert(7, 5, deployed, audit, dma),
	} {
		checkBoth(t, name, p, log, "A+A", "A+A")
		checkBoth(t, name+", with another db", p, log.Set(7, 3, at(7, foreign)), "PlatformNotApproved in db.", "PlatformNotApproved")
		own := approving(v1alpha1.BootPolicy{Platforms: []v1alpha1.Platform{fixture.Must(bootpolicy.PlatformOf("own", logged(log)))}}, grubImage("A"))
		checkBoth(t, name+", pinned from its boot", own, log, "A+A", "A+A")
	}
	checkBoth(t, "audit mode on", p, a.Insert(7, 5, fixture.VariableOf(global, "AuditMode", "\x01"), deployed), "PlatformNotApproved", "PlatformNotApproved")
}

func TestASecondInitramfsIsAllowedByItsDigest(t *testing.T) {
	a := fixture.RecordedLog("A")
	etc, two := fixture.Sum("etc"), a.Set(8, -2, command("initrd /initrd /etc.img"))
	checkLogs(t, approving(defaults, grubImage("A")), []logCase{{"not listed", two.Then(at(9, etc)), "InitramfsNotApproved " + etc.String()}})
	checkLogs(t, approving(v1alpha1.BootPolicy{ExtraGRUBFiles: typed(etc)}, grubImage("A")), []logCase{
		{"after the image's", two.Then(at(9, etc)), "A+A"},
		{"before it, as microcode is", two.Insert(9, 2, at(9, etc)), "A+A"},
		{"a node that has none", a, "A+A"},
		{"in its place", a.Set(9, 2, at(9, etc)), "InitramfsNotApproved not the kernel's own"},
		{"and a third", two.Then(at(9, etc), at(9, foreign)), "InitramfsNotApproved " + foreign.String()},
		{"another, which then adds the listed digest", two.Then(at(9, foreign), at(9, etc)), "InitramfsNotApproved " + foreign.String()},
	})
}

func TestGRUBMayChainloadAUKIAndDoNothingElse(t *testing.T) {
	a, uki := fixture.RecordedLog("A"), fixture.RecordedLog("C-sb").Boot()
	image := ukiImage("C-sb", false)
	image.Measurements.Loaders = grubImage("A").Measurements.Loaders
	silent := slices.DeleteFunc(a.Set(4, -1).Set(4, -1, at(4, uki[4][2])).With(fixture.Boot{11: uki[11]}), func(e fixture.Event) bool { return e.PCR == 8 })
	chainloader, linux := command("chainloader /EFI/Linux/a.efi"), []fixture.Event{command("linux /a.efi"), fixture.CommandLine("/a.efi")}
	good, p := silent.Then(command("insmod chain"), chainloader), approving(defaults, image)
	checkBoth(t, "as bootc installs it", p, good, "C-sb+C-sb", "EventLogRequired")
	checkLogs(t, p, []logCase{
		{"verified twice", good.Then(at(4, uki[4][2])), "C-sb+C-sb"},
		{"with another command line", good.Then(fixture.LoadOptions(12, "rd.break")), "CommandLineNotAllowed"},
		{"with another initramfs inside", good.Set(11, -1, at(11, foreign)), "BootNotApproved PCR 11"},
		{"started by linux", silent.Then(linux...).Then(command("initrd /mine")), "GRUBConfigNotAllowed ran linux"},
		{"loaded, and then a kernel", good.Then(linux...), "GRUBConfigNotAllowed exactly one"},
		{"loaded, and then another program", good.Then(command("chainloader /vmlinuz initrd=/mine")), "GRUBConfigNotAllowed exactly one"},
		{"measured by another command", silent.Then(command("file --is-x86-linux /a.efi"), chainloader), "GRUBConfigNotAllowed file --is"},
		{"measured, and then its kernel chainloaded", good.Then(at(4, a.Boot()[4][4])), "BootNotApproved"},
		{"with an initrd command", good.Then(command("initrd /mine")), "GRUBConfigNotAllowed"},
		{"with a device tree", silent.Then(command("devicetree /mine"), chainloader), "GRUBConfigNotAllowed devicetree"},
		{"with Secure Boot off", good.With(fixture.Boot{7: fixture.RecordedLog("B-linuxefi").Boot()[7]}), "SecureBootOff"},
	})
	checkLogs(t, approving(defaults, grubImage("A"), ukiImage("C-sb", false)), []logCase{
		{"by the GRUB of an image that has no UKI", good, "LoaderNotApproved The GRUB of A"},
		{"a bare kernel", slices.DeleteFunc(slices.Clone(a), func(e fixture.Event) bool { return e.PCR == 8 }).Then(command("chainloader /vmlinuz init=/bin/sh")),
			"GRUBConfigNotAllowed ran chainloader"},
	})
	listed := approving(v1alpha1.BootPolicy{FirmwareApplications: typed(a.Boot()[4][2:4]...)}, ukiImage("C-sb", false))
	checkLogs(t, listed, []logCase{
		{"by a GRUB that is listed as the firmware's", good, "C-sb+C-sb"},
		{"by its linux command", silent.Then(linux...).Then(command("initrd /mine")), "GRUBConfigNotAllowed ran linux"},
	})
}

func TestARefusalListsEverythingThatDiffers(t *testing.T) {
	spoil := func(l fixture.Log) fixture.Log {
		return l.WithArguments("resume=/dev/sda3 quiet rd.break iommu=pt").Insert(4, 0, at(4, foreign)).Set(14, 0, at(14, foreign)).Set(7, 4, at(7, foreign))
	}
	p := approving(v1alpha1.BootPolicy{Platforms: []v1alpha1.Platform{pinned("A")}}, grubImage("A"))
	const rest = "FirmwareApplicationNotAllowed PlatformNotApproved MOKNotApproved CommandLineNotAllowed"
	for recorded, want := range map[string]string{"A": rest, "E-initrd": rest + " InitramfsNotApproved", "D": "KernelNotApproved " + rest} {
		found := p.Judge(logged(spoil(fixture.RecordedLog(recorded)))).Differences
		var reasons []string
		for _, d := range found {
			reasons = append(reasons, string(d.Reason))
		}
		message := found.Message("m")
		if got := strings.Join(reasons, " "); got != want || strings.HasSuffix(message, "tec approve --boot m") != (recorded == "A") {
			t.Errorf("%s: got %s: %s", recorded, got, message)
		}
		for _, words := range []string{`"resume=/dev/sda3": Unless the kernel is locked down`, `"rd.break": DANGER: it gives a shell`, `"iommu=pt": It can let devices`} {
			if !strings.Contains(message, words) {
				t.Errorf("%s lacks %s", message, words)
			}
		}
	}
}

func TestArgumentsThatGiveAShellAreFlagged(t *testing.T) {
	dangerous := []v1alpha1.ArgumentPattern{"init=*", "rd.break", "rd.shell=1", "rdbreak", "rd.cmdline=ask", "systemd.debug-shell", "rd.systemd.unit=rescue.target", "1", "--", "root=*", "root=/dev/sda2"}
	harmless := []v1alpha1.ArgumentPattern{"site=*", "rd.shell=0", "root=UUID=*", "resume=*"}
	if got := bootpolicy.Dangerous(v1alpha1.BootPolicy{KernelArguments: slices.Concat(dangerous, harmless)}); fmt.Sprint(got) != fmt.Sprint(dangerous) {
		t.Error(got)
	}
}
