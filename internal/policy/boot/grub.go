package boot

import (
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// maxUnknownFiles is how many a refusal names. They travel in the session's cookie.
const maxUnknownFiles = 4

func (j *judgement) checkGRUBCommands() *refusal {
	if r := j.explained(8, 9); r != nil {
		return r
	}
	problem := "GRUB measured no commands into PCR 8"
	if j.GRUB != nil {
		problem = j.GRUB.Problem
	}
	if problem == "" {
		return nil
	}
	return refuse(v1alpha1.ReasonGRUBConfigNotAllowed,
		"The kernel command line cannot be proven: %s; the kernel matches %s. Restore this node's GRUB configuration.", problem, j.kernel.Name)
}

func (j *judgement) checkCommandLine() *refusal {
	path, arguments, _ := strings.Cut(j.GRUB.CommandLine, " ")
	if !kernelPath.MatchString(path) {
		return refuse(v1alpha1.ReasonCommandLineNotAllowed,
			"The kernel command line starts with %.200q, which is not a plain path; the kernel matches %s. Rename the kernel's file.", path, j.kernel.Name)
	}
	return j.checkArguments(arguments)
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

// checkGRUBFiles judges what GRUB read before the kernel. Nothing shows what a file was used for, so a copy of
// the kernel and someone's own initramfs could stand here, and that initramfs could then add the approved
// digests. That takes two files that are neither text nor a font. So one file may go unexplained, which an
// honest node needs: GRUB rewrites its environment block after reading it.
func (j *judgement) checkGRUBFiles() *refusal {
	before, _, found := j.filesAround(j.Kernel)
	switch {
	case j.Kernel.File == "":
		return nil
	case !found:
		return refuse(v1alpha1.ReasonKernelNotApproved,
			"The kernel has the signed content of %s's, but GRUB read no file %s, so its file has been altered or signed again. %s",
			j.kernel.Name, boot.Short(j.Kernel.File), approveOrRollBack)
	case slices.ContainsFunc(before, func(d boot.Digest) bool { return slices.Contains(j.kernelOptions(), d) }):
		return refuse(v1alpha1.ReasonInitramfsNotApproved,
			"PCR 9 shows a kernel starting before GRUB read that of %s, so another initramfs has run. Restore this node's boot partition.", j.kernel.Name)
	}
	for _, file := range before {
		if j.grubFiles.Len() > 0 && !j.grubFiles.Has(file) {
			return refuse(v1alpha1.ReasonGRUBConfigNotAllowed,
				"GRUB read a file that is not in spec.bootPolicy.grubFiles, sha256:%s; the kernel matches %s. "+
					"Restore this node's GRUB configuration, or add that digest.", file, j.kernel.Name)
		}
	}
	unknown := slices.DeleteFunc(slices.Clone(before), func(d boot.Digest) bool { return j.grubFiles.Has(d) || slices.Contains(j.PlainFiles, d) })
	if len(unknown) > 1 {
		j.traits.UnknownFiles = unknown[max(len(unknown)-maxUnknownFiles, 0):]
	}
	return nil
}

// checkInitramfs wants the kernel's own initramfs straight after the kernel, and
// then nothing but the kernel's own measurements of the same things.
func (j *judgement) checkInitramfs() *refusal {
	want := j.Kernel.Initramfs
	if want == "" {
		return j.unprovable("its initramfs")
	}
	wrong := func(what string) *refusal {
		return refuse(v1alpha1.ReasonInitramfsNotApproved, "%s; shim and GRUB match %s, and the kernel %s, whose initramfs is %s. %s",
			what, j.loaders.Name, j.kernel.Name, boot.Short(want), approveOrRollBack)
	}
	_, after, _ := j.filesAround(j.Kernel)
	switch {
	case len(after) == 0 || j.GRUB.Initrds == 0:
		return wrong("GRUB loaded no initramfs")
	case after[0] != want:
		return wrong("The initramfs " + boot.Short(after[0]) + " is not the kernel's own")
	}
	rest := after[1:]
	if len(rest) > 0 && slices.Contains(j.kernelOptions(), rest[0]) {
		rest = rest[1:]
	}
	if len(rest) > 0 && rest[0] == want {
		rest = rest[1:]
	}
	if len(rest) > 0 {
		return wrong("A second initramfs or another file, " + boot.Short(rest[0]) + ", was measured after the approved one")
	} else if j.GRUB.Initrds > 1 {
		return wrong("GRUB was told to load a second initramfs")
	}
	j.traits.Initramfs = true
	return nil
}

func (j *judgement) checkGRUBPhase() *refusal { return j.checkPhase() }
