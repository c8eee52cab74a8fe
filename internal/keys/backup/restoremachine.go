package backup

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// machine plans one node: its keys, its Machine and its attestation keys, or none of them.
func (p *planner) machine(m *v1alpha1.Machine, secrets []*corev1.Secret, aks []*v1alpha1.AttestationKey) {
	have := p.machines[m.Name]
	if why := cmp.Or(p.stillGoing(have, secrets, aks), p.contradiction(m, have, secrets)); why != "" {
		p.add(Conflict, m, why, nil)
		return
	}
	for _, s := range secrets {
		if have != nil && have.CurrentGeneration() > m.CurrentGeneration() && !keys.OnRecord(have, s) {
			p.add(Keep, s, "a rotation has retired it since", nil)
		} else {
			p.secret(s)
		}
	}
	switch {
	case have == nil && m.Pending() && m.Status.Key == nil && len(secrets) == 0 && p.secrets[m.KeySecret()] == nil:
		// A new key would be wrong if the node got one after the backup, and with none the Machine would never expire.
		p.add(Keep, m, "it is left out, since it had no key yet", nil)
		return
	case have == nil:
		p.add(Create, m, "", func(ctx context.Context) error {
			// It is created in format 1, which every CRD and every pod understands. The operator migrates it.
			created := &v1alpha1.Machine{ObjectMeta: p.meta(m.ObjectMeta), Spec: m.Spec}
			created.Spec.State = nil
			created.SetState(m.State())
			// The finalizer tells the operator that this Machine has had its key.
			if m.Status.Key != nil || controllerutil.ContainsFinalizer(m, v1alpha1.MachineFinalizer) {
				created.Finalizers = []string{v1alpha1.MachineFinalizer}
			}
			if err := p.client.Create(ctx, created); err != nil {
				return err
			}
			return p.complete(ctx, m)
		})
	case !equality.Semantic.DeepEqual(have, caughtUp(have, m)) || len(lacking(have, m)) > 0:
		p.add(Complete, m, "its records", func(ctx context.Context) error { return p.complete(ctx, m) })
	default:
		p.add(Keep, m, "", nil)
	}
	if have != nil && have.Status.Binding != nil && m.Status.Binding != nil && !have.BoundTo(m.Status.Binding.Fingerprint) {
		p.otherTPM(m, have)
		return
	}
	p.attestationKeys(aks)
}

// otherTPM reports a binding that is not the backup's. Only an administrator changes one.
func (p *planner) otherTPM(m, have *v1alpha1.Machine) {
	replaced := func(on, of *v1alpha1.Machine) bool {
		return slices.ContainsFunc(on.Status.PastBindings, func(past v1alpha1.PastBinding) bool { return of.BoundTo(past.Fingerprint) })
	}
	if key := string(have.Status.Binding.Fingerprint); replaced(m, have) && !replaced(have, m) {
		p.add(Conflict, m, "it is still bound to "+key+", a TPM that had been replaced by the time of the backup", nil)
	} else {
		p.add(Keep, m, "it stays bound to "+key+", which is not the backup's TPM", nil)
	}
}

// stillGoing names a part of the node that is about to be deleted, and would be missing afterwards.
func (p *planner) stillGoing(have *v1alpha1.Machine, secrets []*corev1.Secret, aks []*v1alpha1.AttestationKey) (why string) {
	check := func(there client.Object) {
		if there.GetDeletionTimestamp() != nil || (have == nil && kube.IsKind(metav1.GetControllerOf(there), v1alpha1.MachineKind)) {
			p.going, why = true, "the "+kube.KindOf(there)+" "+there.GetName()+" is about to be deleted; restore again once it has gone"
		}
	}
	for _, ak := range aks {
		check(cmp.Or(p.keys[ak.Name], &v1alpha1.AttestationKey{}))
	}
	for _, s := range secrets {
		check(cmp.Or(p.secrets[s.Name], &corev1.Secret{}))
	}
	check(cmp.Or(have, &v1alpha1.Machine{}))
	return why
}

func (p *planner) contradiction(m, have *v1alpha1.Machine, secrets []*corev1.Secret) string {
	for _, s := range secrets {
		if there := p.secrets[s.Name]; there != nil && checksum(there) != checksum(s) {
			return "the Secret " + s.Name + " holds a different key"
		}
	}
	switch holder := p.holders[m.Spec.ID]; {
	case holder != nil && holder.Name != m.Name:
		return "the Machine " + holder.Name + " has its id"
	case have == nil:
		return ""
	case have.Spec.ID != m.Spec.ID:
		return "it has another id"
	}
	for _, r := range m.KeyRecords() {
		differs := func(o v1alpha1.KeyRecord) bool { return o.Generation == r.Generation && o.Checksum != r.Checksum }
		if slices.ContainsFunc(have.KeyRecords(), differs) {
			return "it has a different key on record"
		}
	}
	return ""
}

// caughtUp adds to an existing Machine's spec what the backup's has and it lacks.
func caughtUp(have, m *v1alpha1.Machine) *v1alpha1.Machine {
	want := have.DeepCopy()
	if !m.Pending() { // an old etcd may have forgotten that its key has left
		delete(want.Labels, v1alpha1.PendingLabel)
	}
	want.Spec.KeyGeneration = max(have.Spec.KeyGeneration, m.Spec.KeyGeneration)
	state, saved := have.State(), m.State()
	if state.Scheme == "" || saved.ConfirmedKeyGeneration > state.ConfirmedKeyGeneration {
		state.Scheme = cmp.Or(saved.Scheme, state.Scheme)
	}
	state.New, state.Revoked = state.New && !m.HadKey(), state.Revoked || saved.Revoked
	state.ConfirmedKeyGeneration = max(state.ConfirmedKeyGeneration, saved.ConfirmedKeyGeneration)
	// Without it, the key that the pin registered would get the disk.
	state.VTPM = cmp.Or(state.VTPM, saved.VTPM)
	if have.Status.Binding == nil || have.Pending() {
		state.EventLogSince, state.Proven = cmp.Or(saved.EventLogSince, state.EventLogSince), cmp.Or(saved.Proven, state.Proven)
	}
	if !equality.Semantic.DeepEqual(state, have.State()) {
		want.SetState(state)
	}
	return want
}

// lacking splits the backup's status among the managers that write it, so that each can
// later remove its own fields. It leaves out each part where have is as new or newer.
func lacking(have, m *v1alpha1.Machine) map[kube.Manager]v1alpha1.MachineStatus {
	parts, rest := map[kube.Manager]v1alpha1.MachineStatus{}, m.Status
	if rest.Key != nil && (have.Status.Key == nil || have.Status.Key.Generation < rest.Key.Generation ||
		(have.Status.Key.Generation == rest.Key.Generation && have.Status.NextKey == nil && rest.NextKey != nil)) {
		parts[kube.OperatorManager] = v1alpha1.MachineStatus{Key: rest.Key, NextKey: rest.NextKey}
	}
	if rest.Binding != nil && have.Status.Binding == nil {
		parts[kube.BindingManager] = v1alpha1.MachineStatus{Binding: rest.Binding, PastBindings: rest.PastBindings}
	}
	if attested := kube.FindCondition(rest.Conditions, v1alpha1.Attested); attested != nil && kube.FindCondition(have.Status.Conditions, v1alpha1.Attested) == nil {
		rest.Key, rest.NextKey, rest.Binding, rest.PastBindings, rest.BackedUpKey, rest.UnregisteredSince = nil, nil, nil, nil, "", nil
		rest.Conditions = append(rest.Conditions[:0:0], *attested)
		rest.Conditions[0].ObservedGeneration = have.Generation
		parts[kube.BrokerManager] = rest
	}
	return parts
}

// complete writes under preconditions, since the operator is at work on the Machine too.
func (p *planner) complete(ctx context.Context, m *v1alpha1.Machine) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 30
	return retry.RetryOnConflict(backoff, func() error {
		have := &v1alpha1.Machine{}
		if err := p.client.Get(ctx, p.client.Key(m.Name), have); err != nil {
			return err
		}
		want := caughtUp(have, m)
		if !equality.Semantic.DeepEqual(have, want) {
			if err := p.client.Change(ctx, have, want); err != nil {
				return err
			}
		}
		parts := lacking(want, m)
		for _, manager := range slices.Sorted(maps.Keys(parts)) {
			if err := kube.ApplyStatus(ctx, p.client, manager, want, parts[manager]); err != nil {
				return err
			}
		}
		return nil
	})
}
