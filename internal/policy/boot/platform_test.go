package boot_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func pinned(recorded string) v1alpha1.Platform {
	variables := fixture.Must(image.ReadEFIVars(fixture.Testdata("boots", recorded, "efivars")))
	return v1alpha1.Platform{Name: "ovmf-" + recorded, Variables: fixture.Must(variables.Firmware.Pin())}
}

// checkBoth judges a boot with its log, and as a stock node.
func checkBoth(t *testing.T, name string, p *bootpolicy.Policy, log fixture.Log, withLog, without string) {
	t.Helper()
	checkLogs(t, p, []logCase{{name, log, withLog}})
	check(t, name+", with no log", p.Judge(bare(log.Boot())), without)
}

func TestTwoPlatformsShareAnApprovalAndSecureBootOffIsRefused(t *testing.T) {
	a, p := fixture.RecordedLog("A"), approving(defaults, grubImage("A"))
	checkBoth(t, "one", p, a, "A+A", "A+A")
	checkBoth(t, "another", p, a.Set(7, 3, at(7, fixture.Sum("db"))).Set(7, 4, at(7, fixture.Sum("dbx"))), "A+A", "A+A")
	checkBoth(t, "off", p, fixture.RecordedLog("B-linuxefi"), "SecureBootOff Secure Boot is off", "SecureBootOff Secure Boot is off")
}

func TestPinnedPlatforms(t *testing.T) {
	a, uki := fixture.RecordedLog("A"), fixture.RecordedLog("C-sb")
	kernel := at(4, a.Boot()[4][4])
	forged := fixture.RecordedLog("B-linuxefi").Then(kernel, kernel)
	images := []bootpolicy.Image{grubImage("A"), ukiImage("C-sb", false), ukiImage("C", false)}
	p := approving(v1alpha1.BootPolicy{Platforms: []v1alpha1.Platform{pinned("C-sb"), pinned("A")}}, images...)
	checkBoth(t, "GRUB", p, a, "A+A", "A+A")
	checkBoth(t, "a UKI", p, uki, "C-sb+C-sb", "C-sb+C-sb")
	checkBoth(t, "a dbx update", p, a.Set(7, 4, at(7, foreign)), "PlatformNotApproved differs from ovmf-A in dbx.", "PlatformNotApproved PCR 7")
	checkBoth(t, "a debug mode", p, a.Insert(7, 5, at(7, foreign)), "PlatformNotApproved 6 events", "PlatformNotApproved")
	checkBoth(t, "a forged kernel", p, forged, "SecureBootOff", "PlatformNotApproved Secure Boot is off")
	checkBoth(t, "a UKI with Secure Boot off", p, fixture.RecordedLog("C"), "SecureBootOff", "PlatformNotApproved")

	required := approving(v1alpha1.BootPolicy{RequireSecureBoot: new(true)}, images...)
	checkBoth(t, "required", required, a, "A+A", "SecureBootUnproven")
	checkBoth(t, "required of a UKI", required, fixture.RecordedLog("C"), "SecureBootOff", "SecureBootUnproven")

	for name, record := range map[string]*v1alpha1.BootRecord{"a log": logged(a), "a value": bare(a.Boot())} {
		taken := approving(v1alpha1.BootPolicy{RequireSecureBoot: new(true), Platforms: []v1alpha1.Platform{fixture.Must(bootpolicy.PlatformOf("p", record))}}, images...)
		checkBoth(t, "pinned from "+name, taken, a, "A+A", "A+A")
		checkBoth(t, "not pinned from "+name, taken, uki, "PlatformNotApproved", "PlatformNotApproved")
	}
	if _, err := bootpolicy.PlatformOf("p", logged(forged)); err == nil {
		t.Error("a boot with Secure Boot off stands for a platform")
	}
}

func TestOtherFirmwareRegistersHaveNoEffect(t *testing.T) {
	p := approving(v1alpha1.BootPolicy{Platforms: []v1alpha1.Platform{pinned("A")}}, grubImage("A"))
	checkBoth(t, "new firmware", p, fixture.RecordedLog("A").Set(0, 1, at(0, foreign)).Then(at(1, foreign), at(1, foreign)), "A+A", "A+A")
}

func TestFirmwareMayOmitTheBootOptionAndRunAnAllowedApplication(t *testing.T) {
	a, p := fixture.RecordedLog("A"), approving(defaults, grubImage("A"), ukiImage("C-sb", false))
	application := at(4, foreign)
	returned := a.Insert(4, 2, application, at(4, fixture.Sum("Returning from EFI Application from Boot Option")), at(4, a.Boot()[4][0]))
	checkBoth(t, "omitted", p, a.Set(4, 0), "A+A", "A+A")
	checkBoth(t, "a boot option that failed", p, returned.Set(4, 2), "A+A", "A+A")
	allowing := approving(v1alpha1.BootPolicy{FirmwareApplications: typed(fixture.Sum("unused"), foreign)}, grubImage("A"), ukiImage("C-sb", false))
	for name, log := range map[string]fixture.Log{"first": a.Insert(4, 0, application), "before shim": a.Insert(4, 2, application), "returning": returned} {
		checkBoth(t, name, p, log, "FirmwareApplicationNotAllowed "+foreign.String(), "BootNotApproved")
		checkBoth(t, name+", allowed", allowing, log, "A+A", "A+A")
	}
	uki := fixture.RecordedLog("C-sb").Insert(4, 2, application)
	checkBoth(t, "before a UKI", p, uki, "FirmwareApplicationNotAllowed "+foreign.String(), "BootNotApproved")
	checkBoth(t, "before a UKI, allowed", allowing, uki, "C-sb+C-sb", "C-sb+C-sb")
	checkLogs(t, allowing, []logCase{{"twice, which only a log can show", returned.Insert(4, 0, application), "A+A"}})
	checkBoth(t, "after GRUB", allowing, a.Insert(4, 4, application), "BootNotApproved", "BootNotApproved")
}
