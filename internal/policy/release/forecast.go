package release

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// Rules are all that decides a Machine's next boot, but the Machine itself.
type Rules struct {
	spec   v1alpha1.TrustedExecutionClusterSpec
	banned binding.List
	policy *bootpolicy.Policy
	// none is true if no image is approved.
	none bool
}

// RulesOf prepares them.
func RulesOf(cluster *v1alpha1.TrustedExecutionCluster, images []bootpolicy.Image) *Rules {
	return &Rules{cluster.Spec, binding.ListOf(cluster.Enrollment().BannedEKs), bootpolicy.New(images, cluster.Spec.BootPolicy), len(images) == 0}
}

// Forecast says why a node would be refused if it booted as it last did, or is nil. Its reason is
// ReasonEnrolling or ReasonNoBootOnRecord if nothing is known against it. It takes the disk key to exist.
func (r *Rules) Forecast(m *v1alpha1.Machine) *Refusal {
	if m.Pending() && m.Status.LastBoot == nil {
		return deny(v1alpha1.ReasonEnrolling, nil, "Its node has not yet asked for its key.")
	} else if waits := binding.AwaitsChoice(m); waits != nil && !m.State().Revoked {
		return deny(waits.Reason, nil, "%s", waits.Message)
	} else if refused := r.forecastAsker(m); refused != nil {
		return refused
	}
	// These depend on what the node's disk asks for, which only its next request shows.
	ofTheDisk := []v1alpha1.Reason{v1alpha1.ReasonForeignKeyRequested, v1alpha1.ReasonKeyUnavailable}
	if last := meta.FindStatusCondition(m.Status.Conditions, string(v1alpha1.Attested)); last != nil && slices.Contains(ofTheDisk, v1alpha1.Reason(last.Reason)) && m.HadKey() {
		return deny(v1alpha1.Reason(last.Reason), nil, "%s", last.Message)
	}
	switch {
	case r.none:
		return deny(v1alpha1.ReasonNoApprovedImage, nil, "No image is approved, so no node can boot.")
	case r.spec.KeyBroker == v1alpha1.TrusteeBroker && m.State().EventLogSince != nil && !r.spec.TrusteeWaivesEventLog:
		return deny(v1alpha1.ReasonEventLogRequired, nil, "This node must send an event log, and Trustee, which is the broker, reads none.")
	case m.Status.LastBoot == nil:
		return deny(v1alpha1.ReasonNoBootOnRecord, nil, "No broker of ours has seen this node boot, so whether it would come back is not known.")
	}
	found := HoldTo(m, r.spec.OfNewMachines(), r.policy.Judge(m.Status.LastBoot)).Differences
	// A node that asked again once it was running will ask in time at its next boot.
	return refusal(slices.DeleteFunc(found, func(d *bootpolicy.Difference) bool { return d.Reason == v1alpha1.ReasonBootPhase }), m)
}

// forecastAsker runs the own-key rule for the TPM that the Machine is bound to.
func (r *Rules) forecastAsker(m *v1alpha1.Machine) *Refusal {
	var who asker
	switch vtpm := m.State().VTPM; {
	case vtpm != "" && vtpm != v1alpha1.NoVTPM:
		who = asker{v1alpha1.Fingerprint(vtpm), true}
	case m.Status.Binding != nil:
		who.AK = m.Status.Binding.Fingerprint
	default:
		return deny(v1alpha1.ReasonAKNotApproved, nil, "No attestation key is bound to this Machine.")
	}
	in := Input{ID: m.Spec.ID, Machines: []Machine{{Machine: m, Registered: m.Status.UnregisteredSince == nil}}, Banned: r.banned}
	_, refused := in.ownMachine(who)
	return refused
}
