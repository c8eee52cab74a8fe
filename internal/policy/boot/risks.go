package boot

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

const danger = "DANGER: "

// risks say what a kernel argument gives to whoever can write a node's boot entry. They decide nothing. Names are
// without "rd.", and with "_" for "-", as the kernel and systemd read them.
var risks = []struct {
	risk  string
	names []string
}{
	{danger + "it gives a shell, or runs a program of the disk holder's choice, on a boot that gets the key.", []string{
		"init", "rdinit", "rdbreak", "rdshell", "cmdline", "ignition.config.url", "ignition.config.data",
		"break", "shell", "emergency", "rescue", "single", "s", "S", "1", "_b", "_s", "__", "systemd.unit", "systemd.wants", "systemd.run",
		"systemd.debug_shell", "systemd.break", "systemd.setenv", "systemd.set_credential", "systemd.set_credential_binary", "systemd.mount_extra",
		"systemd.ssh_listen", "kgdboc", "kgdbwait", "boot", "LD_PRELOAD", "BASH_ENV", "SYSTEMD_SULOGIN_FORCE",
	}},
	{danger + "the kernel may mount such a root by itself, and so run the disk holder's system, with a shell, in place of the initramfs.", []string{
		"root", "rootfstype", "nfsroot", "noinitrd", "dm", "dm_mod.create", "md",
	}},
	{danger + "it loads a file that nothing checks, which can give a shell.", []string{"initrd", "dtb"}},
	{"Unless the kernel is locked down, it resumes from that device, and whoever can write there replaces the running kernel.", []string{"resume", "resume_offset"}},
	{"It takes configuration or code from a place that is not measured.", []string{
		"coreos.inst.ignition_url", "coreos.live.rootfs_url", "ds", "cc", "url", "imgurl", "inst.ks", "ks",
		"live.image", "netroot", "systemd.pull", "luks.key", "luks.options", "rootflags",
	}},
	{"It can print the disk key on the console.", []string{"debug", "rddebug", "rdinitdebug", "systemd.log_level", "systemd.journald.forward_to_console"}},
	{"It can let devices read and write memory.", []string{"iommu", "intel_iommu", "amd_iommu", "iommu.passthrough", "iommu.strict", "intremap", "iomem"}},
	{"It can have the kernel write its messages to any address in memory.", []string{"console", "earlycon", "earlyprintk"}},
	{"It can turn off one of the kernel's defences.", []string{
		"mitigations", "nokaslr", "nopti", "pti", "nosmap", "nosmep", "nospectre_v1", "nospectre_v2", "spectre_v2", "selinux", "enforcing", "apparmor", "security", "lsm",
		"lockdown", "module.sig_enforce", "audit", "fips", "ima_appraise", "loadpin.exclude", "vsyscall", "dm_verity.error_behavior", "systemd.verity", "sysrq_always_enabled",
	}},
	{"It chooses which drivers or services run, and so can stop one that guards the boot.", []string{
		"modprobe.blacklist", "module_blacklist", "driver.blacklist", "driver.pre", "modules_load", "initcall_blacklist", "systemd.mask",
	}},
	{"Any node may then start the system that has this digest.", []string{"roothash", "usrhash", "composefs"}},
}

func riskOf(argument string) string {
	name, _, _ := strings.Cut(strings.Trim(argument, `"`), "=")
	name = strings.TrimPrefix(strings.ReplaceAll(name, "-", "_"), "rd.")
	for _, r := range risks {
		if slices.Contains(r.names, name) {
			return r.risk
		}
	}
	return "Its effect is not known to tec: check that it runs no code and weakens nothing."
}

// byRisk lists arguments, each before its risk.
func byRisk(arguments []string) (list string) {
	var order []string
	quoted := map[string][]string{}
	for _, argument := range arguments {
		risk := riskOf(argument)
		include(&order, risk)
		quoted[risk] = append(quoted[risk], fmt.Sprintf("%.200q", argument))
	}
	for _, risk := range order {
		list += " " + strings.Join(quoted[risk], ", ") + ": " + risk
	}
	return list
}

// Dangerous gives the listed arguments that can give a shell.
func Dangerous(spec v1alpha1.BootPolicy) (listed []string) {
	usual := defaultArguments()
	for _, pattern := range spec.KernelArguments {
		argument := strings.TrimSpace(string(pattern))
		if refused, _ := usual.check(strings.ReplaceAll(argument, "*", "")); refused != nil && strings.HasPrefix(riskOf(argument), danger) {
			listed = append(listed, argument)
		}
	}
	return listed
}
