package boot

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// rules are a boot policy, ready for use.
type rules struct {
	requireLog, requireSecureBoot, requireUKI bool
	requireVerifiedRoot                       bool
	// listedArguments are as they were typed.
	listedArguments                      []v1alpha1.ArgumentPattern
	platforms                            []*platform
	applications                         []boot.Digest
	arguments                            arguments
	extensions, grubFiles, listedSigners sets.Set[boot.Digest]
	extraGRUBFiles                       sets.Set[boot.Digest]
	pcr14                                []boot.Digest
	vms                                  vmRules
}

func newRules(spec v1alpha1.BootPolicy) rules {
	r := rules{
		requireLog: spec.OfEveryMachine().EventLog, requireSecureBoot: spec.OfEveryMachine().SecureBoot, requireUKI: spec.RequireUKI,
		requireVerifiedRoot: spec.RequireVerifiedRoot, listedArguments: spec.KernelArguments,
		applications: digests(spec.FirmwareApplications...), arguments: newArguments(spec),
		extensions: sets.New(digests(spec.UKIExtensions...)...), grubFiles: sets.New(digests(spec.GRUBFiles...)...),
		pcr14: digests(spec.PCR14...), listedSigners: sets.New(digests(spec.Signers...)...),
		extraGRUBFiles: sets.New(digests(spec.ExtraGRUBFiles...)...),
		vms:            vmRules{spec.RequireConfidentialVM, spec.ConfidentialVMs},
	}
	for _, pinned := range spec.Platforms {
		r.platforms = append(r.platforms, newPlatform(pinned))
	}
	return r
}

// digests cleans what was typed. One that does not parse stays in its list and
// matches nothing, since an empty list can mean no check at all.
func digests(typed ...v1alpha1.TypedDigest) []boot.Digest {
	clean := make([]boot.Digest, len(typed))
	for i, t := range typed {
		clean[i], _ = boot.ParseDigest(string(t))
	}
	return clean
}

// inPreamble reports whether the firmware may measure this before the first loader.
func (r rules) inPreamble(d boot.Digest) bool {
	return boot.IsMarker(d) || slices.Contains(r.applications, d)
}

// preambles lists the starts of PCR 4 that are recognised without a log. The first
// is the usual one. With a log, markers and allowed applications go in any order.
func (r rules) preambles() []boot.Register {
	call, separator := boot.CallingEFIApplication, boot.Separator
	// The no-marker quirk: some firmware measures neither. Markers are fixed texts that stand for no code, so
	// they never proved anything, and a writer of the boot partition cannot take them out.
	starts := []boot.Register{boot.Replayed(call, separator), boot.Replayed(separator), {}}
	// Each boot option that fails, such as the network's, leaves two more markers.
	for at, tries := starts[0], 0; tries < 3; tries++ {
		at = at.Extend(boot.ReturningFromEFI, call)
		starts = append(starts, at)
	}
	groups := slices.Collect(slices.Chunk(r.applications, 1))
	if len(groups) > 1 {
		groups = append(groups, r.applications)
	}
	for _, group := range groups {
		first := boot.Replayed(group...)
		starts = append(starts,
			starts[0].Extend(group...), starts[1].Extend(group...), first.Extend(call, separator), first.Extend(separator),
			starts[0].Extend(group...).Extend(boot.ReturningFromEFI, call))
	}
	return starts
}
