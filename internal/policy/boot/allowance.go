package boot

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// List is a field of the boot policy that allows what it lists.
type List string

// The lists.
const (
	Applications   List = "firmwareApplications"
	Arguments      List = "kernelArguments"
	ExtraGRUBFiles List = "extraGRUBFiles"
	GRUBFiles      List = "grubFiles"
	PCR14          List = "pcr14"
	Platforms      List = "platforms"
	Signers        List = "signers"
	UKIExtensions  List = "ukiExtensions"
)

// listRisks say what an entry gives up. An argument has a risk of its own.
var listRisks = map[List]string{
	Applications:   "This program may run before any node's boot loaders, and is trusted as much as its firmware.",
	ExtraGRUBFiles: "Any node may load this file as an initramfs, so whatever is in it may run as root before the disk opens.",
	GRUBFiles:      "GRUB may read this file on any node, so it must be configuration, and neither a kernel nor an initramfs.",
	PCR14:          "Whoever has one of the machine owner keys behind this value can sign kernel modules for the nodes that have it enrolled.",
	Platforms:      "Nodes may boot with these Secure Boot keys, so whoever has one of them can sign what runs before the boot loaders.",
	Signers:        "Whoever has this signer's key can run a driver before any node's boot loaders, where its firmware trusts them.",
	UKIExtensions:  "Any node's UKI may take this add-on, command line, profile, credential or extension. It can change what runs before the disk opens, and may give a shell.",
}

// Allowance is one more entry for a list of the boot policy.
type Allowance struct {
	List List `json:"list"`
	// Value is the entry, or the name of Platform.
	Value    string             `json:"value"`
	Platform *v1alpha1.Platform `json:"platform,omitempty"`
	// Risk says what it gives up. It holds no text from the node.
	Risk string `json:"risk"`
}

// Allow gives these digests as entries for the list.
func (l List) Allow(digests ...v1alpha1.Digest) (all []Allowance) {
	for _, digest := range digests {
		all = append(all, Allowance{List: l, Value: "sha256:" + string(digest), Risk: listRisks[l]})
	}
	return all
}

// DigestLists gives a policy's lists of digests.
func DigestLists(spec *v1alpha1.BootPolicy) map[List]*[]v1alpha1.TypedDigest {
	return map[List]*[]v1alpha1.TypedDigest{
		Applications: &spec.FirmwareApplications, ExtraGRUBFiles: &spec.ExtraGRUBFiles, GRUBFiles: &spec.GRUBFiles,
		PCR14: &spec.PCR14, Signers: &spec.Signers, UKIExtensions: &spec.UKIExtensions,
	}
}

// AddTo adds the entry to a policy, and reports whether it was missing.
func (a Allowance) AddTo(spec *v1alpha1.BootPolicy) bool {
	switch a.List {
	case Arguments:
		return include(&spec.KernelArguments, v1alpha1.ArgumentPattern(a.Value))
	case Platforms:
		missing := !slices.ContainsFunc(spec.Platforms, func(p v1alpha1.Platform) bool { return p.Name == a.Value })
		if missing {
			spec.Platforms = append(slices.Clip(spec.Platforms), *a.Platform)
		}
		return missing
	}
	return include(DigestLists(spec)[a.List], v1alpha1.TypedDigest(a.Value))
}

func include[T comparable](list *[]T, entry T) (missing bool) {
	if missing = !slices.Contains(*list, entry); missing {
		*list = append(slices.Clip(*list), entry)
	}
	return missing
}
