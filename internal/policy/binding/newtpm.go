package binding

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
)

// MaxNewTPMs is how many keys can ask for one Machine at a time.
const MaxNewTPMs = 4

// settled is when a Machine's TPM was last chosen, or heard from.
func settled(m *v1alpha1.Machine) (last time.Time) {
	if m.Status.Binding != nil {
		last = m.Status.Binding.Time.Time
	}
	for _, boot := range m.Status.RecentBoots {
		if boot.Time.After(last) {
			last = boot.Time.Time
		}
	}
	return last
}

// IsNewTPM reports whether the key asks to take the place of the Machine's own. Only one whose node has shown the
// disk does, so a stranger's leaves no mark. It stops once a key is bound or the Machine's own TPM boots, until it asks again.
func (k Key) IsNewTPM(m *v1alpha1.Machine) bool {
	shown := k.Spec.DiskShown
	return shown != nil && shown.After(settled(m)) && k.DeletionTimestamp == nil && m.DeletionTimestamp == nil && !m.Chose(k.Fingerprint)
}

// diskShown is the key's record of that from now on. It is past the Machine's, whatever this server's clock says.
func (in Input) diskShown() *metav1.Time {
	m := in.Machine
	if !in.ShowsDisk || (m != nil && (m.Chose(in.Key.Fingerprint) || in.Key.IsNewTPM(m))) {
		return in.Key.Spec.DiskShown
	}
	at := in.Now
	if m != nil {
		at = slices.MaxFunc([]time.Time{at, settled(m).Add(time.Second)}, time.Time.Compare)
	}
	return new(metav1.NewTime(at).Rfc3339Copy())
}

// NewTPMs are those of the keys that ask for the Machine, the oldest first.
func NewTPMs(m *v1alpha1.Machine, keys []Key) (asking []v1alpha1.NewTPM) {
	for _, k := range slices.SortedFunc(slices.Values(keys), v1alpha1.Older) {
		if k.IsNewTPM(m) {
			asking = append(asking, v1alpha1.NewTPM{AttestationKey: k.Name, Fingerprint: k.Fingerprint, EK: k.Spec.Endorsement.ProvenEK()})
		}
	}
	return asking
}

// AwaitsChoice says that the Machine's disk is in a node whose TPM waits for an administrator, or is nil.
func AwaitsChoice(m *v1alpha1.Machine) *Objection {
	switch asking := m.Status.NewTPMs; len(asking) {
	case 0:
		return nil
	case 1:
		return newTPM(m, asking[0].AttestationKey, asking[0].Fingerprint)
	default:
		return object(Closed, v1alpha1.ReasonNewTPM, "%d TPMs have shown the disk of %s, and status.newTPMs lists them. "+
			"Run the \"tec approve --key\" that the node's console shows.", len(asking), m.Name)
	}
}

func newTPM(m *v1alpha1.Machine, name string, key v1alpha1.Fingerprint) *Objection {
	return object(Closed, v1alpha1.ReasonNewTPM, "A node with another TPM has shown the disk of %s. If its console shows the key %s, run \"tec approve --key %s\". "+
		"If not, someone else has that disk or a copy: run \"kubectl delete ak %[3]s\".", m.Name, key, name)
}

// turnedAway is the objection of a Machine that is not open to the key.
func (in Input) turnedAway() *Objection {
	m, key := in.Machine, Key{in.Key.DeepCopy(), in.Key.Fingerprint}
	wasBound := m.BoundTo(key.Fingerprint) || slices.ContainsFunc(m.Status.PastBindings, func(b v1alpha1.PastBinding) bool { return b.Fingerprint == key.Fingerprint })
	if key.Spec.DiskShown = in.diskShown(); key.IsNewTPM(m) {
		return newTPM(m, key.Name, key.Fingerprint)
	} else if wasBound && m.DeletionTimestamp == nil {
		return object(Closed, v1alpha1.ReasonReplaced, "An administrator has given %s to another key. This one opens nothing, and can be deleted.", m.Name)
	}
	return object(Closed, v1alpha1.ReasonNeedsAdministrator,
		"%s is not open to this key, and anyone who knows its id could have filed it. Only if \"tec-agent ak\" on that node prints this key, %s, run \"tec approve --key %s\".",
		m.Name, key.Fingerprint, key.Name)
}

// trusts reports whether the endorsement key is listed, or certified by one of the cluster's authorities.
func (in Input) trusts(e *v1alpha1.Endorsement) bool {
	return ListOf(in.Enrollment.AllowedEKs)[e.ProvenEK()] || ek.Certified(*in.Enrollment, e, in.Now)
}

// DescribeTPM tells an administrator, who can bind any key, what is proven of this one's TPM.
func (in Input) DescribeTPM() string {
	switch e := in.Key.Spec.Endorsement; {
	case e.ProvenEK() == "":
		return "Nothing shows that this key is in a TPM, and no ban could name it."
	case in.Enrollment != nil && in.trusts(e):
		return fmt.Sprintf("Its endorsement key is %s, which spec.enrollment vouches for.", e.EK)
	default:
		return fmt.Sprintf("Its endorsement key is %s. Nothing in spec.enrollment vouches for that, so it may be in software.", e.EK)
	}
}
