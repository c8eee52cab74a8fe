package boot_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestAUKIGetsItsKeyOnlyInTheInitramfs(t *testing.T) {
	log := fixture.RecordedLog("C-sb")
	for _, image := range []bootpolicy.Image{ukiImage("C-sb", false), labelled("C-sb", log.Boot())} {
		p, booted := approving(defaults, image), log.Boot()
		for _, step := range [][2]string{
			{"", "C-sb+C-sb"}, {"enter-initrd", "C-sb+C-sb"}, {"leave-initrd", "BootPhase leave-initrd"}, {"sysinit", "BootPhase sysinit"},
			{"ready", "BootPhase ready"}, {"enter-initrd", "BootNotApproved PCR 11"},
		} {
			if step[0] != "" {
				booted[11] = append(booted[11], fixture.Sum(step[0]))
			}
			// systemd does not write to the firmware's log.
			check(t, step[0], p.Judge(evidence.Record(registers(booted), log.Bytes())), step[1])
			check(t, step[0]+", with no log", p.Judge(bare(booted)), step[1])
		}
	}
}

func TestUKIRefusalsNameThePart(t *testing.T) {
	c, menu := fixture.RecordedLog("C-sb"), fixture.RecordedLog("C-sdboot")
	rebuilt := c.Set(4, 2, at(4, foreign))
	p := approving(defaults, grubImage("A"), ukiImage("C-sb", false), ukiImage("C-sdboot", true))
	for name, want := range map[string]struct {
		log              fixture.Log
		withLog, without string
	}{
		"another kernel":          {rebuilt.Set(11, 1, at(11, foreign)), "KernelNotApproved differ in .linux.", "BootNotApproved"},
		"another initramfs":       {rebuilt.Set(11, 7, at(11, foreign)), "InitramfsNotApproved differ in .initrd.", "BootNotApproved"},
		"another command line":    {rebuilt.Set(11, 5, at(11, foreign)), "CommandLineNotAllowed differ in .cmdline.", "BootNotApproved"},
		"another release":         {rebuilt.Set(11, 3, at(11, foreign)), "BootNotApproved in .osrel.", "BootNotApproved"},
		"signed anew":             {rebuilt, "BootNotApproved signed anew", "BootNotApproved content (PCR 11) matches"},
		"approved, then another":  {rebuilt.Then(at(4, c.Boot()[4][2])), "FirmwareApplicationNotAllowed", "BootNotApproved"},
		"another profile":         {c.Then(at(11, foreign)), "BootNotApproved PCR 11", "BootNotApproved PCR 11"},
		"another boot manager":    {menu.Set(4, 2, at(4, foreign)), "FirmwareApplicationNotAllowed", "BootNotApproved"},
		"another image's manager": {c.Insert(4, 2, at(4, menu.Boot()[4][2])), "C-sdboot+C-sb", "C-sdboot+C-sb"},
		"an edited command line": {menu.Set(12, 0, fixture.LoadOptions(12, "rd.break")).Set(12, 1, fixture.LoadOptions(12, "rd.break")),
			`CommandLineNotAllowed "rd.break"`, "ExtensionNotAllowed PCR 12"},
		"a driver, with Secure Boot off": {menu.Then(at(2, foreign)), "FirmwareApplicationNotAllowed PCR 2", "C-sdboot+C-sdboot"},
		"a shorter one":                  {c.Then(fixture.LoadOptions(12, "quiet")), "CommandLineNotAllowed not its own", "ExtensionNotAllowed"},
		"a credential":                   {c.Then(at(12, foreign)), "ExtensionNotAllowed " + foreign.String(), "ExtensionNotAllowed"},
		"a system extension":             {c.Then(at(13, foreign)), "ExtensionNotAllowed PCR 13", "ExtensionNotAllowed"},
		"an add-on":                      {c.Then(at(4, foreign)), "ExtensionNotAllowed PCR 4", "BootNotApproved"},
	} {
		checkBoth(t, name, p, want.log, want.withLog, want.without)
	}

	checkLogs(t, approving(v1alpha1.BootPolicy{UKIExtensions: typed(foreign)}, ukiImage("C-sb", false), grubImage("A")), []logCase{
		{"allowed extensions", c.Then(at(4, foreign), at(12, foreign), at(13, foreign)), "C-sb+C-sb"},
		{"an add-on before the UKI", c.Insert(4, 2, at(4, foreign)), "FirmwareApplicationNotAllowed"},
		{"an add-on with GRUB", fixture.RecordedLog("A").Then(at(4, foreign)), "BootNotApproved"},
	})

	only := approving(v1alpha1.BootPolicy{RequireUKI: true}, ukiImage("C-sb", false), grubImage("A"))
	checkBoth(t, "UKIs only", only, c, "C-sb+C-sb", "C-sb+C-sb")
	checkBoth(t, "UKIs only, and GRUB", only, fixture.RecordedLog("A"), "UKIRequired", "UKIRequired")

	open := ukiImage("C-sb", false)
	open.Measurements.UKIs[0].LoadOptions = nil
	credential := fixture.LoadOptions(12, "quiet")
	credential.Digest = foreign
	checkLogs(t, approving(defaults, open), []logCase{
		{"arguments for a UKI that has none", c.Then(fixture.LoadOptions(12, "quiet root=UUID=1")), "C-sb+C-sb"},
		{"forbidden ones", c.Then(fixture.LoadOptions(12, "quiet init=/bin/sh")), "CommandLineNotAllowed init="},
		{"a credential relabelled as arguments", c.Then(credential), "ExtensionNotAllowed"},
	})
}
