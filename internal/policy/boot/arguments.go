package boot

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/cmdline"
)

// DefaultKernelArguments run no code, open no shell and weaken nothing, so whoever can write a boot entry gains
// nothing by one, but to make the node slow or stop it. They leave out any root= that the kernel can mount by itself,
// since a boot could then do without the initramfs.
var DefaultKernelArguments = []v1alpha1.ArgumentPattern{
	// Consoles and messages. Options for another kind of console, or a wildcard in earlyprintk=, could name an address in memory.
	"quiet", "rhgb", "splash", "nomodeset", "loglevel=*", "panic=*", "console=*", "console=tty*,*", "console=hvc*,*", "consoleblank=*",
	"earlycon", "earlyprintk=ttyS0", "earlyprintk=ttyS0,115200", "vt.handoff=*", "i915.modeset=*", "printk.devkmsg=*", "systemd.show_status=*", "log_buf_len=*",
	// The root, which the initramfs checks.
	"ro", "rw", "root=UUID=*", "root=LABEL=*", "root=/dev/mapper/*", "root=/dev/disk/by-*", "rootflags=prjquota", "rootflags=subvol=*", "boot=UUID=*", "boot=local",
	"rootfstype=xfs", "rootfstype=ext4", "rootfstype=btrfs", "rootfstype=erofs", "rootwait", "rootdelay=*", "rd.timeout=*", "rd.retry=*",
	"ostree=/ostree/boot.*", "ignition.platform.id=*", FirstBootArgument, FirstBootArgument + "=1", "cros_efi",
	"rd.luks.uuid=*", "rd.luks.name=*=*", "rd.luks.options=_netdev", "rd.luks.options=discard", "rd.luks.options=_netdev,discard",
	"rd.lvm.lv=*", "rd.lvm.vg=*", "rd.md.uuid=*", "rd.lvm=0", "rd.md=0", "rd.dm=0", "rd.multipath=default",
	"rd.shell=0", "rd.emergency=halt", "rd.emergency=poweroff", "rd.emergency=reboot",
	"nvme_core.io_timeout=*", "nvme_core.max_retries=*", "nvme_core.multipath=*", "scsi_mod.use_blk_mq=*", "elevator=*",
	// The network, which is not trusted.
	"rd.neednet=1", "ip=*", "ip=*,*", "nameserver=*", "rd.route=*", "rd.peerdns=*", "rd.net.timeout.dhcp=*", "rd.net.timeout.carrier=*", "rd.net.dhcp.retry=*",
	"BOOTIF=*", "net.ifnames=*", "net.naming-scheme=*", "net.naming_scheme=*", "biosdevname=*", "ipv6.disable=*", "virtio_net.napi_tx=*",
	// Tuning.
	"hugepagesz=*", "default_hugepagesz=*", "transparent_hugepage=*", "numa=*", "numa_balancing=*", "nohz=*", "skew_tick=*", "no_timer_check", "tsc=*", "clocksource=*",
	"nmi_watchdog=*", "nosoftlockup", "idle=*", "intel_pstate=*", "amd_pstate=*", "processor.max_cstate=*", "intel_idle.max_cstate=*", "pci=realloc", "pcie_aspm=off",
	"psi=*", "systemd.unified_cgroup_hierarchy=*", "cgroup_no_v1=all", "cgroup_enable=*", "cgroup_memory=1", "swapaccount=*",
	"modprobe.blacklist=nouveau", "rd.driver.blacklist=nouveau", "nouveau.modeset=0", "kvm_intel.tdx=on", "kvm_amd.sev=1",
	// Protections, and only the value that turns each on.
	"mitigations=auto", "mitigations=auto,nosmt", "nosmt", "nosmt=force", "pti=on", "tsx=off", "vsyscall=none", "randomize_kstack_offset=on",
	"init_on_alloc=1", "init_on_free=1", "page_poison=1", "page_alloc.shuffle=1", "slab_nomerge", "mem_encrypt=on",
	"intel_iommu=on", "amd_iommu=on", "iommu=force", "iommu.strict=1", "iommu.passthrough=0", "noresume", "nohibernate",
	"selinux=1", "enforcing=1", "apparmor=1", "fips=1", "audit=1", "audit_backlog_limit=*", "module.sig_enforce=1", "lockdown=integrity", "lockdown=confidentiality",
}

// defaultLists are default arguments whose value is a list of interfaces, processors or sizes.
var defaultLists = []string{
	"bond", "bridge", "team", "vlan", "ifname", "crashkernel", "hugepages",
	"isolcpus", "nohz_full", "rcu_nocbs", "irqaffinity", "systemd.cpu_affinity", "tuned.non_isolcpus",
}

// listValue has no slash, since an initramfs may make a bond's option into the name of a file.
var listValue = regexp.MustCompile(`^=[A-Za-z0-9_.:,=+@-]*$`)

// FirstBootArgument has Ignition run, with a config that is not measured.
const FirstBootArgument = "ignition.firstboot"

// wildcard has no quote or backslash, which could change where the kernel splits
// arguments; no comma or equals sign, which would let one option bring another; and
// nothing that a shell in the initramfs would act on.
const wildcard = `[A-Za-z0-9_.:/+@\[\]-]*`

// loadsFile finds what the kernel's EFI stub acts on, even in the middle of an argument.
var loadsFile = regexp.MustCompile(`.(initrd|dtb)=`)

// kernelPath is what GRUB puts before the arguments.
var kernelPath = regexp.MustCompile(`^(\([A-Za-z0-9_.,:/-]+\))?/[A-Za-z0-9_.,:/+@~^-]*$`)

// arguments holds the patterns for each argument's name.
type arguments map[string][]*regexp.Regexp

func newArguments(spec v1alpha1.BootPolicy) arguments {
	a := arguments{}
	if !spec.OmitDefaultKernelArguments {
		a = maps.Clone(defaultArguments())
	}
	return a.with(spec.KernelArguments)
}

var defaultArguments = sync.OnceValue(func() arguments {
	a := arguments{}
	for _, name := range defaultLists {
		a[name] = []*regexp.Regexp{listValue}
	}
	return a.with(DefaultKernelArguments)
})

func (a arguments) with(patterns []v1alpha1.ArgumentPattern) arguments {
	for _, typed := range patterns {
		pattern := strings.TrimSpace(string(typed))
		name, _, _ := strings.Cut(pattern, "=")
		// The initramfs starts any root that has such a digest, so whoever could choose it could have the open disk.
		if kind := cmdline.Kind(name); (kind == cmdline.RootHash || kind == cmdline.UsrHash) && strings.Contains(pattern, "*") {
			continue
		}
		value := strings.ReplaceAll(regexp.QuoteMeta(pattern[len(name):]), `\*`, wildcard)
		if compiled, err := regexp.Compile("^" + value + "$"); err == nil { // only text that is not UTF-8 fails
			a[name] = append(slices.Clip(a[name]), compiled)
		}
	}
	return a
}

// check gives the arguments that are not allowed. It splits at spaces
// alone, so one with any other white space in it matches nothing.
func (a arguments) check(commandLine string) (refused []string, firstBoot bool) {
	for argument := range strings.SplitSeq(commandLine, " ") {
		name, _, _ := strings.Cut(argument, "=")
		allowed := slices.ContainsFunc(a[name], func(value *regexp.Regexp) bool { return value.MatchString(argument[len(name):]) })
		if argument != "" && (!allowed || loadsFile.MatchString(argument[len(name):])) {
			include(&refused, argument)
		}
		firstBoot = firstBoot || name == FirstBootArgument
	}
	return refused, firstBoot
}

// literal matches an argument that, as a pattern, would allow itself and nothing else.
var literal = regexp.MustCompile(`^[!-)+-<>-~]+(=[!-)+-~]*)?$`)

const maxPattern = 1024

func (j *judgement) checkArguments(commandLine string) *Difference {
	refused, firstBoot := j.arguments.check(commandLine)
	j.traits.FirstBoot, j.traits.Root = j.traits.FirstBoot || firstBoot, j.listedRoot(commandLine)
	if refused == nil {
		return nil
	}
	d := Differs(v1alpha1.ReasonCommandLineNotAllowed,
		"The kernel command line has arguments that are not allowed. Remove them from this node's boot entry, or add them to spec.bootPolicy.kernelArguments.%s", byRisk(refused))
	for _, argument := range refused {
		if _, value, _ := strings.Cut(argument, "="); !literal.MatchString(argument) || len(argument) > maxPattern || loadsFile.MatchString("="+value) {
			d.Allowances = nil
			break
		}
		d.Allowances = append(d.Allowances, Allowance{List: Arguments, Value: argument, Risk: riskOf(argument)})
	}
	return d
}
