package audit

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
)

// OfMachine gives the records of one change to a Machine. Here and below, before is nil for a new object, and after for one that has gone.
func OfMachine(before, after *v1alpha1.Machine) (records []Record) {
	m, old := cmp.Or(after, before), cmp.Or(before, &v1alpha1.Machine{})
	add := func(event Event, message string) *Record {
		records = append(records, About(event, m))
		records[len(records)-1].Message = message
		return &records[len(records)-1]
	}
	if after == nil {
		add(Deletion, "The Machine is gone.")
		return records
	}
	bound := func(ak, ek v1alpha1.Fingerprint, message string) {
		r := add(Binding, message)
		if r.AK, r.EK = ak, ek; m.State().KeyChosenBy.Fingerprint == ak {
			r.User = m.State().KeyChosenBy.User
		}
	}
	was, is := old.State(), m.State()
	if key := m.Status.Key; key != nil && old.Status.Key == nil && !m.KeyIsItsOwn() {
		add(Restore, "The Machine has a key that was made before it.").KeyGeneration = &key.Generation
	} else if key != nil && old.Status.Key != nil && key.Generation != old.Status.Key.Generation {
		add(Rotation, "The node has confirmed this key, and the one before is retired.").KeyGeneration = &key.Generation
	}
	if b := m.Status.Binding; b != nil && !old.BoundTo(b.Fingerprint) {
		bound(b.Fingerprint, b.EK, "The attestation key is bound.")
	}
	for _, tpm := range m.Status.NewTPMs {
		if !slices.Contains(old.Status.NewTPMs, tpm) {
			r := add(NewTPM, "Its disk has been shown from another TPM, which waits for an administrator.")
			r.AK, r.EK = tpm.Fingerprint, tpm.EK
		}
	}
	switch is.VTPM {
	case was.VTPM:
	case v1alpha1.NoVTPM:
		add(Revocation, "Its vTPM is shut out.")
	case "":
		add(Approval, "Its vTPM is unbound, so its attestation key counts again.")
	default:
		bound(v1alpha1.Fingerprint(is.VTPM), "", "The vTPM is bound.")
	}
	if shutOut := is.Revoked || m.Status.UnregisteredSince != nil; shutOut != (was.Revoked || old.Status.UnregisteredSince != nil) {
		if shutOut {
			add(Revocation, "The node is revoked, or its AttestationKey is gone.")
		} else {
			add(Approval, "The node is let back.")
		}
	}
	if is.MayJoin != "" && is.MayJoin != was.MayJoin {
		add(Approval, "An administrator vouches that it may join the cluster.")
	} else if is.MayJoin != was.MayJoin {
		add(Revocation, "An administrator's word that it may join the cluster is withdrawn.")
	}
	if is.Node != "" && is.Node != was.Node {
		add(Binding, "The Machine is this Node.").Node = is.Node
	} else if is.Node != was.Node {
		add(Revocation, "The Machine is no longer this Node.").Node = was.Node
	}
	if proofs(was).Difference(proofs(is)).Len() > 0 {
		add(Approval, fmt.Sprintf("The node is no longer held to %v.", sets.List(proofs(was).Difference(proofs(is)))))
	}
	return records
}

// proofs names what a Machine is held to.
func proofs(s v1alpha1.MachineState) sets.Set[string] {
	p, held := cmp.Or(s.Proven, &v1alpha1.Proven{}), sets.New[string]()
	for name, is := range map[string]bool{
		"eventLog": s.EventLogSince != nil, "volume": s.Volume != "", "secureBoot": p.SecureBoot, "uki": p.UKI, "initramfs": p.Initramfs,
		"verifiedRoot": p.VerifiedRoot, "grubFiles": p.GRUBFiles, "signers": p.Signers != nil,
	} {
		if is {
			held.Insert(name)
		}
	}
	return held
}

// OfImage gives those of a change to an ApprovedImage.
func OfImage(before, after *v1alpha1.ApprovedImage) []Record {
	approves := func(a *v1alpha1.ApprovedImage) bool { return a != nil && a.Approves() }
	switch {
	case approves(after) && !(approves(before) && reflect.DeepEqual(before.Status.Measurements, after.Status.Measurements)): //nolint:staticcheck // it reads better so
		return []Record{{Event: Approval, Image: &Image{after.Name, after.Spec.Image, after.Status.Measurements}, User: after.Spec.ApprovedBy, Message: "Nodes may boot the image."}}
	case approves(before) && !approves(after):
		return []Record{{Event: Revocation, Image: &Image{Name: before.Name, Reference: before.Spec.Image}, Message: "The image is withdrawn."}}
	}
	return nil
}

// OfCluster gives those of a change to a cluster object.
func OfCluster(before, after *v1alpha1.TrustedExecutionCluster) (records []Record) {
	if after == nil {
		return []Record{{Event: Deletion, Message: "The cluster object " + before.Name + " is gone."}}
	}
	old := cmp.Or(before, &v1alpha1.TrustedExecutionCluster{})
	if !reflect.DeepEqual(old.Spec.BootPolicy, after.Spec.BootPolicy) || old.Spec.Profile != after.Spec.Profile {
		records = append(records, Record{Event: Approval, BootPolicy: &after.Spec.BootPolicy,
			Message: fmt.Sprintf("This is the boot policy of %s, with the profile %q.", after.Name, after.Spec.Profile)})
	}
	was, is := binding.ListOf(old.Enrollment().BannedEKs), binding.ListOf(after.Enrollment().BannedEKs)
	for _, ek := range sets.List(sets.KeySet(was).SymmetricDifference(sets.KeySet(is))) {
		if is[ek] {
			records = append(records, Record{Event: Revocation, EK: ek, Message: "The TPM is banned."})
		} else {
			records = append(records, Record{Event: Approval, EK: ek, Message: "The ban on the TPM is lifted."})
		}
	}
	return records
}
