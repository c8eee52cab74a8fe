package kube

import (
	"context"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Admission is a Machine's answer to an attestation key.
type Admission int

// The answers.
const (
	// Admitted: the key is bound, or may be.
	Admitted Admission = iota
	// NotYet: it is not yet known whether the Machine is new.
	NotYet
	// Closed: only an administrator can bind this key.
	Closed
)

// FiledName is the name that our registration server gives an AttestationKey.
func FiledName(machineID string, key v1alpha1.Fingerprint) string {
	return "ak-" + uuid.NewSHA1(uuid.NameSpaceURL, []byte(machineID+"/"+string(key))).String()
}

// LeftByUpstream reports whether upstream's registration server filed the key, and its
// operator never approved it. Then the key is still the cluster object's, without the
// annotation that we write with that reference. Anyone may have sent it.
func LeftByUpstream(ak *v1alpha1.AttestationKey) bool {
	return IsKind(metav1.GetControllerOf(ak), v1alpha1.ClusterKind) && ak.Annotations[v1alpha1.ClusterUIDAnnotation] == ""
}

// FromNode reports whether a key that waits came through an open registration endpoint.
func FromNode(ak *v1alpha1.AttestationKey) bool {
	_, claimed := ak.Annotations[v1alpha1.ClaimAnnotation]
	return claimed || LeftByUpstream(ak)
}

// Admit decides whether a key may be bound to a Machine. fromNode says that the
// key came through the open registration endpoint, so from anyone at all.
func Admit(m *v1alpha1.Machine, key v1alpha1.Fingerprint, fromNode bool) Admission {
	admitIf := func(ok bool) Admission {
		if ok {
			return Admitted
		}
		return Closed
	}
	switch {
	case m.DeletionTimestamp != nil:
		return Closed
	case m.Spec.AttestationKeyFingerprint != "":
		return admitIf(m.Spec.AttestationKeyFingerprint == key)
	case m.Status.Binding != nil:
		return admitIf(m.BoundTo(key))
	case !fromNode:
		return Admitted
	case m.Status.Key != nil:
		// A key that was found, not made, may already protect a disk.
		return admitIf(m.KeyIsItsOwn())
	case JustEnrolled(m):
		return Admitted
	}
	return NotYet
}

// Bind records an admitted key on the Machine. It conflicts if the Machine has
// changed since it was read, so of two racing keys exactly one is bound.
func (c *Client) Bind(ctx context.Context, m *v1alpha1.Machine, key, ek v1alpha1.Fingerprint) error {
	since := metav1.Now()
	if m.BoundTo(key) {
		since = m.Status.Binding.Time
	}
	return ApplyStatus(ctx, c, BindingManager, m, v1alpha1.MachineStatus{
		Binding:      &v1alpha1.Binding{Fingerprint: key, EK: ek, Time: since},
		PastBindings: pastBindings(m, key),
	})
}
