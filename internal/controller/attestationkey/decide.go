package attestationkey

import (
	"context"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// verdict is the Approved condition. machine is set if the key is bound to it.
type verdict struct {
	kube.Finding
	fingerprint v1alpha1.Fingerprint
	machine     *v1alpha1.Machine
	// contested is set if the Machine has turned the key away.
	contested bool
	// stray is set if the key names no Machine that exists.
	stray bool
	// again is set when no event would tell us that the wait is over.
	again time.Duration
}

func decide(ctx context.Context, p *kube.Pass, ak *v1alpha1.AttestationKey) (verdict, error) {
	v := verdict{Finding: kube.Finding{Type: v1alpha1.Approved}}
	wait := func(reason v1alpha1.Reason, format string, args ...any) (verdict, error) {
		v.Reason, v.Message = reason, fmt.Sprintf(format, args...)
		return v, nil
	}
	key, err := evidence.ParseAKPEM(ak.Spec.PublicKey)
	if err != nil {
		return wait(v1alpha1.ReasonInvalidKey, "spec.publicKey cannot be used: %v.", err)
	}
	v.fingerprint = key.Fingerprint()
	if ak.Spec.UUID == "" {
		v.stray = true
		return wait(v1alpha1.ReasonRegistration, "The key names no Machine. Set spec.uuid to its Machine's id.")
	}
	m, err := p.MachineWithID(ctx, kube.MachineID(ak.Spec.UUID), nil)
	if err != nil {
		return v, err
	} else if m == nil || m.DeletionTimestamp != nil {
		v.stray = true
		return wait(v1alpha1.ReasonRegistration, "Waiting for a Machine with the id %.64q.", ak.Spec.UUID)
	}

	switch admit(m, ak, v.fingerprint) {
	case kube.NotYet:
		return wait(v1alpha1.ReasonRegistration, "Waiting for %s to get its disk key.", m.Name)
	case kube.Closed:
		v.contested = true
		return wait(v1alpha1.ReasonNeedsAdministrator,
			"%s is not open to this key. If it is that node's TPM and should open its disk, run \"tec approve --key %s\", "+
				"which sets the Machine's spec.attestationKeyFingerprint to %s.", m.Name, ak.Name, v.fingerprint)
	case kube.Admitted:
	}
	if err := recordEK(ctx, p, m, ak, v.fingerprint); err != nil {
		return v, err
	}
	cluster, err := p.Cluster(ctx)
	if err != nil {
		return v, err
	}
	if o := objection(cluster, m, ak, v.fingerprint); o != nil {
		return wait(o.Reason, "%s", o.Message)
	}
	if !m.BoundTo(v.fingerprint) {
		others, err := rivals(ctx, p, cluster, m, v.fingerprint)
		if err != nil {
			return v, err
		}
		// Of a Machine that may have a disk already, nothing says which key is its node's.
		if len(others) > 0 && !m.Pending() && !m.KeyIsItsOwn() {
			v.again = 10 * time.Second
			return wait(v1alpha1.ReasonNeedsAdministrator, "%s names %s too, and only one can be bound. Choose with \"tec approve --key\".", others[0].Name, m.Name)
		}
		if i := slices.IndexFunc(others, func(rival *v1alpha1.AttestationKey) bool { return kube.Older(rival, ak) < 0 }); i >= 0 {
			v.again = time.Second
			return wait(v1alpha1.ReasonRegistration, "%s came first for %s.", others[i].Name, m.Name)
		}
		c, err := p.Live()
		if err != nil {
			return v, err
		}
		if m.Status.Binding != nil {
			message := fmt.Sprintf("An administrator gave this disk to the attestation key %s, in place of %s.", v.fingerprint, m.Status.Binding.Fingerprint)
			if err := c.Warn(ctx, m, v1alpha1.ReasonRebound, message); err != nil {
				log.FromContext(ctx).Error(err, "cannot record an event")
			}
		}
		if err := c.Bind(ctx, m, v.fingerprint, ek.ProvenEK(ak.Spec.Endorsement)); err != nil {
			return v, err
		}
		log.FromContext(ctx).Info("bound", "machine", m.Name, "ak", v.fingerprint)
	}
	v.OK, v.Reason, v.Message, v.machine = true, v1alpha1.ReasonMachineCreated, "The key is bound to "+m.Name+".", m
	return v, nil
}

// recordEK completes a binding that came before the proof. Brokers look for a ban there alone.
func recordEK(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, ak *v1alpha1.AttestationKey, key v1alpha1.Fingerprint) error {
	proven := ek.ProvenEK(ak.Spec.Endorsement)
	if proven == "" || !m.BoundTo(key) || m.Status.Binding.EK != "" {
		return nil
	}
	c, err := p.Live()
	if err != nil {
		return err
	}
	return c.Bind(ctx, m, key, proven)
}

func admit(m *v1alpha1.Machine, ak *v1alpha1.AttestationKey, key v1alpha1.Fingerprint) kube.Admission {
	// A key that was once turned away does not get a later Machine of that id.
	if v1alpha1.Claim(ak.Annotations[v1alpha1.ClaimAnnotation]) == v1alpha1.ClaimContested && !m.Chose(key) {
		return kube.Closed
	}
	return kube.Admit(m, key, kube.FromNode(ak))
}

// objection applies the enrolment settings to a key that its Machine admits. cluster may be nil.
func objection(cluster *kube.Cluster, m *v1alpha1.Machine, ak *v1alpha1.AttestationKey, key v1alpha1.Fingerprint) *ek.Objection {
	unvouched := kube.FromNode(ak) && !m.Chose(key)
	if cluster == nil && unvouched {
		return &ek.Objection{Reason: v1alpha1.ReasonRegistration, Message: "Waiting for a TrustedExecutionCluster, which says who may enrol."}
	} else if cluster == nil {
		return nil
	}
	if banned := ek.BanKey(cluster.Spec.Enrollment, m, key, ak.Spec.Endorsement); banned != nil || !unvouched {
		return banned
	}
	o := ek.Vet(cluster.Spec.Enrollment, ak.Spec.Endorsement, time.Now())
	if o != nil {
		o.Message += fmt.Sprintf(" If it is the TPM of %s, run \"tec approve --key %s\".", m.Name, ak.Name)
	}
	return o
}

// rivals are the AttestationKeys for other keys that could be bound to the Machine too.
func rivals(ctx context.Context, p *kube.Pass, cluster *kube.Cluster, m *v1alpha1.Machine, own v1alpha1.Fingerprint) (others []*v1alpha1.AttestationKey, err error) {
	var named v1alpha1.AttestationKeyList
	if err := p.ListCached(ctx, &named, client.MatchingFields{kube.ByMachineID: m.Spec.ID}); err != nil {
		return nil, err
	}
	for _, rival := range named.Items {
		parsed, err := evidence.ParseAKPEM(rival.Spec.PublicKey)
		key := parsed.Fingerprint()
		if err == nil && key != own && rival.DeletionTimestamp == nil && admit(m, &rival, key) == kube.Admitted && objection(cluster, m, &rival, key) == nil {
			others = append(others, &rival)
		}
	}
	slices.SortFunc(others, func(a, b *v1alpha1.AttestationKey) int { return kube.Older(a, b) })
	return others, nil
}
