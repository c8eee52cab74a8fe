package attestationkey

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/tokens"
)

// verdict is the Approved condition, and what goes with it.
type verdict struct {
	kube.Finding
	fingerprint v1alpha1.Fingerprint
	claim       v1alpha1.Claim
	// machine is set if the key is bound to it.
	machine *v1alpha1.Machine
	// stray is set if the key names no Machine that exists.
	stray bool
	// again is set when no event would tell us that the wait is over.
	again time.Duration
}

// rivalPoll is how soon a key looks again whether its rival has gone.
const rivalPoll = 2 * time.Second

// decide asks package binding, and writes the binding if there is a new one.
func decide(ctx context.Context, p *kube.Pass, ak *v1alpha1.AttestationKey) (verdict, error) {
	v := verdict{Finding: kube.Finding{Type: v1alpha1.Approved}, claim: ak.Claim()}
	key, err := evidence.AKOf(ak)
	if err != nil {
		v.Reason, v.Message = v1alpha1.ReasonInvalidKey, fmt.Sprintf("spec.publicKey cannot be used: %v.", err)
		return v, nil
	}
	in, err := gather(ctx, p, binding.Key{AttestationKey: ak, Fingerprint: key.Fingerprint()})
	if err != nil {
		return v, err
	}
	d, m := binding.Decide(in), in.Machine
	if d.Write != nil {
		if err := bind(ctx, p, m, d); err != nil {
			return v, err
		}
	}
	if v.fingerprint, v.claim, v.stray = in.Key.Fingerprint, d.Claim, m == nil; len(d.Objections) == 0 {
		v.OK, v.Reason, v.Message, v.machine = true, v1alpha1.ReasonMachineCreated, "The key is bound to "+m.Name+".", m
	} else if v.Reason, v.Message = d.Objections[0].Reason, d.Objections[0].Message; d.Objections[0].Obstacle == binding.Rivalled {
		v.again = rivalPoll
	}
	return v, nil
}

func gather(ctx context.Context, p *kube.Pass, key binding.Key) (in binding.Input, _ error) {
	in.Key, in.Now = key, time.Now()
	m, err := fleet.MachineWithID(ctx, p, key.Spec.MachineID(), nil)
	if err != nil || m == nil || m.DeletionTimestamp != nil {
		return in, err
	}
	cluster, err := fleet.Owner(ctx, p)
	if err != nil {
		return in, err
	} else if in.Machine = m; cluster != nil {
		in.Enrollment = cluster.Enrollment()
	}
	if id := m.State().Token; id != "" && !m.BoundTo(key.Fingerprint) {
		var stored corev1.ConfigMap
		if _, err := p.Get(ctx, component.JoinTokens, &stored); err != nil {
			return in, err
		}
		in.Token = tokens.In(&stored)[id]
	}
	var named v1alpha1.AttestationKeyList
	err = p.ListCached(ctx, &named, client.MatchingFields{fleet.ByMachineID: m.Spec.ID})
	for _, rival := range kube.Pointers(named.Items) {
		if rival.Name == key.Name {
			continue
		} else if parsed, err := evidence.AKOf(rival); err == nil {
			in.Rivals = append(in.Rivals, binding.Key{AttestationKey: rival, Fingerprint: parsed.Fingerprint()})
		}
	}
	return in, err
}

func bind(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, d binding.Decision) error {
	c, err := p.Live()
	if err == nil && d.Spend {
		err = tokens.Spend(ctx, c, m, time.Now())
	}
	if err != nil {
		return err
	}
	key := d.Write.Binding.Fingerprint
	if was := m.Status.Binding; was != nil && was.Fingerprint != key {
		message := fmt.Sprintf("An administrator gave this disk to the attestation key %s, in place of %s.", key, was.Fingerprint)
		if err := p.Warn(ctx, m, v1alpha1.ReasonRebound, message); err != nil {
			return err
		}
	}
	if err = kube.ApplyStatus(ctx, c, kube.BindingManager, m, *d.Write); err == nil {
		log.FromContext(ctx).Info("bound", "machine", m.Name, "ak", key)
	}
	return err
}

// newGoToTrustee reports whether a Trustee is to have a new Machine's key. If not, the Machine
// stays pending until the built-in broker has judged a boot, and so is open to a vTPM too.
func newGoToTrustee(c *kube.Cluster) bool {
	return c != nil && c.Spec.UsesTrustee() && release.BeyondTrustee(c.Spec.BootPolicy)+release.NewNeedLogs(c.Spec) == ""
}

// releaseToTrustee keeps the Machine of an approved key from expiring, if a
// Trustee is to have its disk key. Trustee never tells us of a release, so a key counts
// as released once it is sent, and none is sent while its Machine is new. m may be nil.
func releaseToTrustee(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine) error {
	if m == nil || m.HadKey() || m.Status.Key == nil {
		return nil
	} else if c, err := fleet.ReadCluster(ctx, p.ListCached); err != nil || !newGoToTrustee(c) {
		return err
	}
	// This and expiry both carry the Machine's resourceVersion, so exactly one wins.
	return kube.Edit(ctx, p, m, func(m *v1alpha1.Machine) {
		state := m.State()
		state.New = false
		m.SetState(state)
		delete(m.Labels, v1alpha1.PendingLabel)
	})
}
