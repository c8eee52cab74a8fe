package boot

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// maxUnknownFiles is how many a refusal names. They travel in the session's cookie.
const maxUnknownFiles = 4

// checkGRUBCommands wants them to show one start, by chainloader or else by linux.
func (j *judgement) checkGRUBCommands(chainloader bool) *Difference {
	const reason, restore = v1alpha1.ReasonGRUBConfigNotAllowed, "Restore this node's GRUB configuration."
	switch d := j.explained(8); {
	case d != nil:
		return d
	case j.GRUB == nil:
		return Differs(reason, "This GRUB measures no commands into PCR 8, so it cannot prove a command line or an initramfs. "+
			"Give the node an image whose GRUB has the tpm module built in, or one with a UKI.")
	case j.GRUB.Problem != "":
		return Differs(reason, "The kernel command line cannot be proven: %s. "+restore, j.GRUB.Problem)
	case j.GRUB.Chainloaded && !chainloader:
		return Differs(reason, "GRUB ran chainloader on what is not an approved UKI, so no command line was measured. "+restore)
	case !j.GRUB.Chainloaded && chainloader:
		return Differs(reason, "GRUB ran linux, which can hand a UKI another initramfs. Start the UKI with chainloader.")
	}
	return nil
}

// checkChainloading is for a UKI behind GRUB. One chainloader command, with no linux or initrd, can hand the
// UKI nothing but a command line, which its stub measures. So a writer of GRUB's configuration can do no more
// than one of systemd-boot's. Only a log shows that.
func (j *judgement) checkChainloading() *Difference {
	switch {
	case !j.Chainloads() && (!j.EventLog || j.value(8) == boot.Zero): // a GRUB may also be listed as the firmware's
		return nil
	case !j.EventLog:
		return Differs(v1alpha1.ReasonEventLogRequired,
			"GRUB started the UKI of %s, and only an event log can show that it gave it nothing else. Put tec-agent in the UKI.", j.kernel.Name)
	}
	return j.checkGRUBCommands(true)
}

// runGRUBCommands is for a bare kernel. It reports whether PCR 8 and 9 can be believed.
func (j *judgement) runGRUBCommands() bool {
	if !j.found.add(cmp.Or(j.checkGRUBCommands(false), j.explained(9))) {
		return false
	}
	path, arguments, _ := strings.Cut(j.GRUB.CommandLine, " ")
	if !kernelPath.MatchString(path) {
		j.found.add(Differs(v1alpha1.ReasonCommandLineNotAllowed, "The kernel command line starts with %.200q, which is not a plain path. Rename the kernel's file.", path))
	}
	j.found.add(j.checkArguments(arguments))
	return true
}

// filesAround splits PCR 9 at the first time that GRUB read the kernel's file.
func (s seen) filesAround(k *v1alpha1.Kernel) (before, after []boot.Digest, found bool) {
	files := s.events(9)
	at := slices.Index(files, k.File)
	if at < 0 {
		return files, nil, false
	}
	for after = files[at:]; len(after) > 0 && after[0] == k.File; {
		after = after[1:]
	}
	return files[:at], after, true
}

// kernelOptions are the forms in which a kernel that GRUB starts through its EFI
// stub measures its own command line into PCR 9, just before its initramfs.
func (s seen) kernelOptions() []boot.Digest {
	if s.GRUB == nil {
		return nil
	}
	options := "BOOT_IMAGE=" + s.GRUB.CommandLine
	return []boot.Digest{boot.LoadOptions(options), boot.Sum(boot.UTF16(options))}
}

func (j *judgement) checkKernelFile() *Difference {
	switch before, _, found := j.filesAround(j.Kernel); {
	case j.Kernel.File == "":
	case !found:
		return Differs(v1alpha1.ReasonKernelNotApproved,
			"The kernel has the signed content of %s's, but GRUB read no file %s, so its file has been altered or signed again. %s",
			j.kernel.Name, boot.Short(j.Kernel.File), approveOrRollBack)
	case slices.ContainsFunc(before, func(d boot.Digest) bool { return slices.Contains(j.kernelOptions(), d) }):
		return Differs(v1alpha1.ReasonInitramfsNotApproved,
			"PCR 9 shows a kernel starting before GRUB read that of %s, so another initramfs has run. Restore this node's boot partition.", j.kernel.Name)
	}
	return nil
}

// checkGRUBFiles judges what GRUB read before the kernel. Nothing shows what a file was used for, so a copy of
// the kernel and someone's own initramfs could stand here, and that initramfs could then add the approved
// digests. That takes two reads of files that are neither text nor a font. So one may go unexplained, which an
// honest node needs: GRUB rewrites its environment block after reading it.
func (j *judgement) checkGRUBFiles() *Difference {
	if j.Kernel.File == "" {
		return nil
	}
	before, _, _ := j.filesAround(j.Kernel)
	unlisted := distinct(before, func(d boot.Digest) bool { return !j.grubFiles.Has(d) && !j.extraGRUBFiles.Has(d) })
	if j.grubFiles.Len() > 0 && unlisted != nil {
		return Differs(v1alpha1.ReasonGRUBConfigNotAllowed,
			"GRUB read %s, which spec.bootPolicy.grubFiles does not list. Restore this node's GRUB configuration, or add to that list.", Spell(unlisted)).
			Allowing(GRUBFiles, unlisted...)
	}
	unknown := slices.DeleteFunc(slices.Clone(before), func(d boot.Digest) bool { return !slices.Contains(unlisted, d) || slices.Contains(j.PlainFiles, d) })
	if len(unknown) > 1 {
		j.traits.UnknownFiles = unknown[max(len(unknown)-maxUnknownFiles, 0):]
	}
	j.extended = slices.ContainsFunc(j.events(9), j.extraGRUBFiles.Has)
	return nil
}

// checkInitramfs wants the kernel's own initramfs after the kernel, and beside it nothing but the kernel's own
// measurements of its start, and listed files. Whatever a writer of the boot partition makes GRUB load is thus
// content that an administrator has named by its digest.
func (j *judgement) checkInitramfs() *Difference {
	want := j.Kernel.Initramfs
	if want == "" {
		return j.unprovable("its initramfs")
	}
	wrong := func(what string) *Difference {
		return Differs(v1alpha1.ReasonInitramfsNotApproved, "%s; the kernel matches %s, whose initramfs is %s. %s", what, j.kernel.Name, boot.Short(want), approveOrRollBack)
	}
	_, after, _ := j.filesAround(j.Kernel)
	options := j.kernelOptions()
	further := distinct(after, func(d boot.Digest) bool { return d != want && !slices.Contains(options, d) })
	unlisted := distinct(further, func(d boot.Digest) bool { return !j.extraGRUBFiles.Has(d) })
	switch {
	case len(after) == 0 || j.GRUB.Initrds == 0:
		return wrong("GRUB loaded no initramfs")
	case !slices.Contains(after[:min(len(after), int(j.GRUB.Initrds))], want):
		return wrong("The initramfs " + boot.Short(after[0]) + " is not the kernel's own")
	case int(j.GRUB.Initrds) > 1+len(further):
		return wrong("GRUB was told to load a second initramfs, and measured none")
	case unlisted != nil:
		return Differs(v1alpha1.ReasonInitramfsNotApproved,
			"A second initramfs or another file, %s, was measured beside that of %s. Remove it from this node's boot entry, or add it to spec.bootPolicy.extraGRUBFiles.",
			Spell(unlisted), j.kernel.Name).Allowing(ExtraGRUBFiles, unlisted...)
	}
	j.traits.Initramfs = true
	return nil
}
