package boot_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var (
	at      = fixture.Measured
	command = fixture.Command
	foreign = fixture.Sum("foreign")
)

func typed(digests ...fixture.Digest) (all []v1alpha1.TypedDigest) {
	for _, d := range digests {
		all = append(all, v1alpha1.TypedDigest(" sha256:"+strings.ToUpper(d.String())+" "))
	}
	return all
}

type logCase struct {
	name string
	log  fixture.Log
	want string
}

func checkLogs(t *testing.T, p *bootpolicy.Policy, cases []logCase) {
	t.Helper()
	for _, c := range cases {
		check(t, c.name, p.Judge(logged(c.log)), c.want)
		checkExplanation(t, c.name, p, logged(c.log))
	}
}

func relabelled(kind uint32, data string) func(fixture.Event) []fixture.Event {
	return func(e fixture.Event) []fixture.Event {
		return []fixture.Event{{PCR: e.PCR, Type: kind, Digest: e.Digest, Data: data}}
	}
}

func TestTheWholeSequenceIsJudged(t *testing.T) {
	a, bad, off := fixture.RecordedLog("A"), fixture.RecordedLog("E-initrd"), fixture.RecordedLog("B-linuxefi")
	good := a.Boot()
	kernel, kernelFile, initramfs := at(4, good[4][4]), at(9, good[9][1]), at(9, good[9][2])
	options := fixture.LoadOptions(9, "BOOT_IMAGE=/vmlinuz console=ttyS0 quiet panic=-1")
	cleanRun := []fixture.Event{command("linux /vmlinuz quiet"), fixture.CommandLine("/vmlinuz quiet"), command("initrd /initrd")}
	noBoot := func(l fixture.Log) fixture.Log { return l.Set(8, -1) }
	realConfig := a.Insert(8, 4, command("set pager=1"), command("menuentry x {\n linux /other init=/bin/sh\n}"), command("blscfg"), command("load_video")).
		Insert(9, 1, at(9, fixture.Sum("grubenv")), at(9, fixture.Sum("ostree-1.conf")))

	checkLogs(t, approving(defaults, grubImage("A")), []logCase{
		{"a menu and boot entries", noBoot(realConfig), "A+A"},
		{"a kernel that measures its own start", a.Then(options, initramfs), "A+A"},
		{"descriptions that say nothing", a.Splice(9, 2, relabelled(6, "?")).Splice(4, 3, relabelled(4, "")), "A+A"},

		{"a second initramfs after", a.Then(at(9, foreign)), "InitramfsNotApproved second initramfs"},
		{"a second initramfs before", a.Insert(9, 2, at(9, foreign)), "InitramfsNotApproved not the kernel's own"},
		{"two files in one command", a.Set(8, -2, command("initrd /initrd /initrd")).Then(initramfs), "InitramfsNotApproved second initramfs"},
		{"two initrd commands", a.Insert(8, -1, command("initrd /more")), "GRUBConfigNotAllowed replaces the initramfs"},
		{"the approved one wrapped in an archive", a.Set(8, -2, command("initrd newc:x:/initrd")), "GRUBConfigNotAllowed plain path"},
		{"the approved one read but not loaded", a.Set(8, -2, command("cat /initrd")), "InitramfsNotApproved no initramfs"},
		{"no initramfs", a.Set(9, 2), "InitramfsNotApproved no initramfs"},
		{"a foreign one passed off as the kernel's options", a.Then(at(9, foreign), initramfs), "InitramfsNotApproved"},

		{"an initramfs relabelled as config", bad.Splice(9, 2, relabelled(0xd, "/grub.cfg\x00")).Then(initramfs), "InitramfsNotApproved"},
		{"a command line relabelled as a command", fixture.RecordedLog("E").Splice(8, -3, relabelled(0xd, "grub_cmd: /vmlinuz console=ttyS0 quiet panic=-1 changed=1\x00")),
			"CommandLineNotAllowed changed=1"},
		{"a command line with another's text", a.WithArguments("rd.break").Splice(8, -3, relabelled(0xd, "kernel_cmdline: /vmlinuz quiet\x00")),
			"GRUBConfigNotAllowed not what its digest covers"},
		{"a linux command relabelled", noBoot(a.WithArguments("rd.break").Splice(8, -4, relabelled(0xd, "kernel_cmdline: linux /vmlinuz rd.break\x00"))).Then(cleanRun...),
			"GRUBConfigNotAllowed exactly one kernel"},

		{"approved files after a bad boot", bad.Then(kernelFile, initramfs), "InitramfsNotApproved"},
		{"approved commands after a bad boot", a.WithArguments("init=/bin/sh").Then(cleanRun...), "GRUBConfigNotAllowed goes on after"},
		{"the same with no boot command", noBoot(a.WithArguments("init=/bin/sh")).Then(cleanRun...), "GRUBConfigNotAllowed exactly one kernel"},
		{"the approved kernel after another", fixture.RecordedLog("D").Then(kernel, kernel), "KernelNotApproved"},
		{"a whole approved chain after another", fixture.RecordedLog("D").Then(at(4, good[4][2]), at(4, good[4][3]), kernel), "KernelNotApproved"},
		{"the kernel three times", a.Then(kernel), "BootNotApproved 7 events"},
		{"the kernel forged with Secure Boot off", off.Then(kernel, kernel), "SecureBootOff"},
		{"and Secure Boot forged too", off.Then(kernel, kernel, at(7, good[7][0]), at(7, good[7][5])), "SecureBootOff"},
		{"an altered kernel file", a.Set(9, 1, at(9, foreign)), "KernelNotApproved altered"},
		{"disguised in a real config, by a kernel that measures", realConfig.Insert(9, 3, at(9, foreign), options), "InitramfsNotApproved another initramfs has run"},

		{"a command that stops the measuring", a.Insert(8, 4, command("rmmod tpm")), "GRUBConfigNotAllowed rmmod"},
		{"a wrapped linux command", a.Insert(8, -1, command("! time linux /vmlinuz init=/bin/sh")), "GRUBConfigNotAllowed time linux"},
		{"a failed linux command that would hide the next", a.Set(8, -3, command("chainloader /x")), "GRUBConfigNotAllowed no command line"},
		{"no commands", slices.DeleteFunc(slices.Clone(a), func(e fixture.Event) bool { return e.PCR == 8 }), "GRUBConfigNotAllowed no commands"},
		{"another GRUB", a.Set(4, 3, at(4, foreign)), "LoaderNotApproved has its GRUB"},
		{"an enrolled key", a.Set(14, 0, at(14, foreign)), "MOKNotApproved"},
		{"a flood of events", a.Then(slices.Repeat([]fixture.Event{initramfs}, 300)...), "EventLogInvalid the limit is 256"},
	})

	pinned := approving(v1alpha1.BootPolicy{GRUBFiles: typed(good[9][0], fixture.Sum("grubenv"), fixture.Sum("ostree-1.conf")), PCR14: typed(a.Set(14, 0).Boot().PCR(14))}, grubImage("A"))
	checkLogs(t, pinned, []logCase{
		{"listed files", realConfig, "A+A"},
		{"a boot disguised in a real config", realConfig.Insert(9, 3, at(9, foreign)), "GRUBConfigNotAllowed " + foreign.String()},
		{"a listed PCR 14", a.Set(14, 0), "A+A"},
	})
}

func TestALogCountsOnlyIfItGivesTheQuote(t *testing.T) {
	p, a := approving(defaults, grubImage("A")), fixture.Recorded("A", "eventlog.bin")
	for quoted, want := range map[string]string{"E-initrd": "PCR 9", "E": "PCR 8", "D": "PCR 4", "B": "PCR 4"} {
		check(t, quoted, p.Judge(evidence.Record(recordedTPM(quoted), a)), "EventLogInvalid "+want)
	}
	check(t, "cut", p.Judge(evidence.Record(recordedTPM("A"), a[:5000])), "EventLogInvalid cut short")
	hidden := fixture.RecordedLog("A").Then(at(9, foreign))
	check(t, "an event passed off as not extended", p.Judge(evidence.Record(registers(hidden.Boot()), hidden.Splice(9, -1, relabelled(3, "")).Bytes())), "EventLogInvalid PCR 9")

	separated := fixture.RecordedLog("A").Boot()
	for _, index := range []int{4, 7, 9, 12, 13, 14} {
		separated[index] = append(separated[index], fixture.Sum("os-separator"))
	}
	check(t, "systemd's separator", p.Judge(evidence.Record(registers(separated), a)), "A+A")
	check(t, "systemd's separator, with no log", p.Judge(bare(separated)), "A+A")
	for phase, want := range map[string]string{"enter-initrd": "A+A", "leave-initrd": "BootPhase leave-initrd", "other": "BootNotApproved PCR 11"} {
		separated[11] = []fixture.Digest{fixture.Sum(phase)}
		check(t, phase, p.Judge(evidence.Record(registers(separated), a)), want)
	}
}

func TestKernelArguments(t *testing.T) {
	a := fixture.RecordedLog("A")
	p := approving(v1alpha1.BootPolicy{KernelArguments: []v1alpha1.ArgumentPattern{" site=rack-*.example ", "a.b=(c)", "nosmt"}}, grubImage("A"))
	for _, arguments := range []string{
		"", "  quiet  ", "site=rack-7.example a.b=(c) nosmt",
		"ip=dhcp,dhcp6 bond=bond0:eno1,eno2:mode=802.3ad,miimon=100:9000 vlan=bond0.7:bond0 team=team0:em1,em2:activebackup ifname=net0:52:54:00:12:34:56",
		"rd.route=10.0.0.0/8:192.0.2.1:net0 intel_iommu=on hugepages=16 isolcpus=managed_irq,2-19,22-39 crashkernel=1G-4G:192M,4G-64G:256M,64G-:512M",
		"rw mitigations=auto,nosmt ostree=/ostree/boot.1/fedora-coreos/1f2e/0 ignition.platform.id=qemu console=tty0 console=ttyS0,115200n8 " +
			"rd.luks.name=7f6eca33-1a12-4efe-862b-268207a25b59=root rd.neednet=1 rd.luks.options=_netdev root=UUID=7f6eca33-1a12-4efe-862b-268207a25b59 rootflags=prjquota",
	} {
		check(t, arguments, p.Judge(logged(a.WithArguments(arguments))), "A+A")
	}
	for _, arguments := range []string{
		"init=/bin/sh", "rdinit=/bin/sh", "rd.break", "rd.break=pre-mount", "rd_break", "single", "1", "systemd.debug_shell", "rd.shell=1", "initrd=/x", "quiet -- sh",
		"root=/dev/sda1", "root=PARTUUID=1", "quiet=1", "Quiet", "axb=(c)", "a.b=c", "site=rack-7.example.org", "site=rack-7xexample", "ignition.config.url=http://x",
		"console=ttyS0\tinit=/bin/sh", "console=ttyS0\ninit=/bin/sh", "console=ttyS0\u00a0init=/bin/sh", "console=ttyS0\n", `"init=/bin/sh"`, `console="a init=/bin/sh"`,
		"resume=/dev/mapper/swap", "iommu=pt", "intel_iommu=off", "bond=b:e:../../../../proc/sys/kernel/modprobe=x", "bond=b:e:$(sh)", "bond", "hugepages=initrd=x",
		"earlyprintk=mmio32,0x1000", "earlyprintk=ttyS0mmio32,0x1000", "console=uart,0x1000", "console=uart,mmio,0x1000", "modprobe.blacklist=tpm_tis",
		"ip=dhcp;sh", "ip=$(sh)", "root=UUID=`sh`", "rootflags=subvol=x,x-systemd.requires=debug-shell.service", "console=initrd=/x", "rd.luks.name=initrd=/x", "rootfstype=virtiofs",
	} {
		check(t, arguments, p.Judge(logged(a.WithArguments(arguments))), "CommandLineNotAllowed kernelArguments")
	}
	check(t, "in the path", p.Judge(logged(a.Set(8, -3, fixture.CommandLine("/k\tinit=/bin/sh quiet")))), "CommandLineNotAllowed plain path")
	strict := approving(v1alpha1.BootPolicy{OmitDefaultKernelArguments: true, KernelArguments: []v1alpha1.ArgumentPattern{"console=*", "panic=*"}}, grubImage("A"))
	check(t, "no defaults", strict.Judge(logged(a)), `CommandLineNotAllowed "quiet"`)
	check(t, "nor Ignition", strict.Judge(logged(a.WithArguments("ignition.firstboot"))), "CommandLineNotAllowed")
}

func TestUpdatesKeepAKernelWithItsInitramfs(t *testing.T) {
	a, d := fixture.RecordedLog("A"), fixture.RecordedLog("D")
	next := grubImage("D")
	next.Measurements.Loaders[0].GRUB = boot.Digest(foreign.String())
	checkLogs(t, approving(defaults, grubImage("A"), next), []logCase{
		{"old loaders, new kernel", d, "A+D"},
		{"all new", d.Set(4, 3, at(4, foreign)), "D+D"},
		{"the other kernel's initramfs", d.Set(9, 2, at(9, a.Boot()[9][2])), "InitramfsNotApproved"},
		{"one kernel in PCR 4 and the other's files", d.With(fixture.Boot{9: a.Boot()[9]}), "KernelNotApproved"},
	})
	checkLogs(t, approving(defaults, grubImage("A"), grubImage("E-initrd")), []logCase{
		{"one kernel in two images", a, "A+A"},
		{"with the second's initramfs", fixture.RecordedLog("E-initrd"), "E-initrd+E-initrd"},
	})
}

func TestALabelAloneProvesNoInitramfs(t *testing.T) {
	label, bad := labelled("A", fixture.RecordedLog("A").Boot()), fixture.RecordedLog("E-initrd")
	checkLogs(t, approving(defaults, label), []logCase{{"any initramfs", bad, "A+A"}, {"but not any command line", fixture.RecordedLog("E"), "CommandLineNotAllowed"}})
	strict := approving(v1alpha1.BootPolicy{RequireEventLog: new(true)}, label)
	check(t, "proof required", strict.Judge(logged(bad)), "InitramfsNotApproved gives nothing to prove")
	check(t, "a log required", strict.Judge(bare(bad.Boot())), "EventLogRequired")
	label.Reading = true
	check(t, "layers on their way", approving(defaults, label).Judge(logged(bad)), "InitramfsNotApproved still being read")
	check(t, "a stock node meanwhile", approving(defaults, label).Judge(bare(bad.Boot())), "A+A")
}

func TestALabelOfNoKnownShapeIsStillHeldToTheRules(t *testing.T) {
	omitted := fixture.RecordedLog("A").Set(4, 0)
	checkLogs(t, approving(defaults, labelled("odd", omitted.Boot())), []logCase{
		{"as labelled", omitted, "odd+odd"}, {"with a shell", omitted.WithArguments("init=/bin/sh"), "CommandLineNotAllowed"},
	})
	off := fixture.RecordedLog("B-linuxefi").Then(at(11, foreign))
	checkBoth(t, "Secure Boot off, with a PCR 11", approving(defaults, labelled("odd", off.Boot())), off, "SecureBootOff", "SecureBootOff")
	uki := fixture.RecordedLog("C-sdboot")
	checkLogs(t, approving(v1alpha1.BootPolicy{OmitDefaultKernelArguments: true}, labelled("uki", uki.Boot())), []logCase{
		{"its own command line", uki, "uki+uki"}, {"another", uki.Then(fixture.LoadOptions(12, "rd.break")), "CommandLineNotAllowed"},
	})
}
