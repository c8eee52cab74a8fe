package boot

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/cmdline"
)

// DefaultKernelArguments run no code and open no shell. They leave out any root= that
// the kernel can mount by itself, since a boot could then do without the initramfs.
var DefaultKernelArguments = []v1alpha1.ArgumentPattern{
	"ro", "rw", "quiet", "rhgb", "splash", "nomodeset", "no_timer_check", "loglevel=*", "panic=*", "console=*", "console=*,*", "consoleblank=*",
	"root=UUID=*", "root=LABEL=*", "root=/dev/mapper/*", "root=/dev/disk/by-*", "rootflags=prjquota", "rootflags=subvol=*", "boot=UUID=*",
	"rootfstype=xfs", "rootfstype=ext4", "rootfstype=btrfs", "rootfstype=erofs",
	"ostree=/ostree/boot.*", "ignition.platform.id=*", FirstBootArgument, FirstBootArgument + "=1",
	"rd.luks.uuid=*", "rd.luks.name=*=*", "rd.luks.options=_netdev", "rd.luks.options=discard", "rd.luks.options=_netdev,discard",
	"rd.lvm.lv=*", "rd.md.uuid=*", "rd.neednet=1", "rd.shell=0", "rd.emergency=halt", "rd.emergency=poweroff", "rd.emergency=reboot",
	"ip=*", "nameserver=*", "net.ifnames=*", "biosdevname=*",
	"mitigations=auto", "mitigations=auto,nosmt", "crashkernel=*", "crashkernel=*,*", "crashkernel=*,*,*", "selinux=1", "enforcing=1", "fips=1", "audit=1", "psi=*",
	"systemd.unified_cgroup_hierarchy=*", "cgroup_no_v1=all", "nvme_core.io_timeout=*",
}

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
	patterns := spec.KernelArguments
	if !spec.OmitDefaultKernelArguments {
		patterns = slices.Concat(patterns, DefaultKernelArguments)
	}
	a := arguments{}
	for _, typed := range patterns {
		pattern := strings.TrimSpace(string(typed))
		name, _, _ := strings.Cut(pattern, "=")
		// The initramfs starts any root that has such a digest, so whoever could choose it could have the open disk.
		if kind := cmdline.Kind(name); (kind == cmdline.RootHash || kind == cmdline.UsrHash) && strings.Contains(pattern, "*") {
			continue
		}
		value := strings.ReplaceAll(regexp.QuoteMeta(pattern[len(name):]), `\*`, wildcard)
		if compiled, err := regexp.Compile("^" + value + "$"); err == nil { // only text that is not UTF-8 fails
			a[name] = append(a[name], compiled)
		}
	}
	return a
}

// check gives the first argument that is not allowed, or "". It splits at spaces
// alone, so one with any other white space in it matches nothing.
func (a arguments) check(commandLine string) (refused string, firstBoot bool) {
	for argument := range strings.SplitSeq(commandLine, " ") {
		name, _, _ := strings.Cut(argument, "=")
		allowed := slices.ContainsFunc(a[name], func(value *regexp.Regexp) bool { return value.MatchString(argument[len(name):]) })
		if argument != "" && (!allowed || loadsFile.MatchString(argument[len(name):])) {
			return argument, false
		}
		firstBoot = firstBoot || name == FirstBootArgument
	}
	return "", firstBoot
}
