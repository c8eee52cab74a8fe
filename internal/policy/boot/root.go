package boot

import (
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/cmdline"
)

// listedRoot is for a command line from the boot partition. Its digest counts only if no wildcard chose it.
func (r rules) listedRoot(commandLine string) v1alpha1.VerifiedRoot {
	root := cmdline.VerifiedRoot(commandLine).String()
	if slices.ContainsFunc(r.listedArguments, func(p v1alpha1.ArgumentPattern) bool { return strings.TrimSpace(string(p)) == root }) {
		return v1alpha1.VerifiedRoot(root)
	}
	return ""
}

// checkRoot comes last. The initramfs enforces the digest, so that must be proven. An add-on or a
// credential is known only by its hash, and might switch the check off.
func (j *judgement) checkRoot() *Difference {
	switch {
	case !j.traits.Initramfs || j.extended:
		j.traits.Root = ""
	case j.UKI != nil && j.UKI.VerifiedRoot != "":
		j.traits.Root = j.UKI.VerifiedRoot
	}
	if j.requireVerifiedRoot && j.traits.Root == "" {
		return Differs(v1alpha1.ReasonRootNotVerified,
			"This node booted %s with nothing that holds its root to a digest, and spec.bootPolicy requires that. It needs an enforced roothash=, usrhash= "+
				"or composefs=, inside a UKI that takes no extension, or listed literally in spec.bootPolicy.kernelArguments.", j.kernel.Name)
	}
	return nil
}
