// Package machine gives each Machine its disk key, once, has it retained when the Machine
// goes, and expires Machines that never used theirs.
package machine

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
)

// DefaultPendingTTL is how long a Machine may wait for its node's first attestation.
const DefaultPendingTTL = 24 * time.Hour

// lookAgain is how often we look for a missing key. A Secret that is put back
// without our label causes no event.
const lookAgain = 10 * time.Second

type reconciler struct {
	pendingTTL time.Duration
	started    time.Time
	rules      *fleet.Rules
}

// Add sets up the controller. A pendingTTL of zero turns expiry off.
func Add(mgr manager.Manager, store *kube.Store, rules *fleet.Rules, pendingTTL time.Duration) error {
	r := &reconciler{pendingTTL, time.Now(), rules}
	if err := (&forecaster{store: store, rules: rules}).add(mgr); err != nil {
		return err
	}
	withID := func(ctx context.Context, id string) []reconcile.Request {
		return store.Requests(ctx, &v1alpha1.MachineList{}, client.MatchingFields{fleet.ByMachineID: id})
	}
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.Machine{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool { return !bootFollows(e) }})).
		Watches(&v1alpha1.Machine{}, handler.Funcs{UpdateFunc: func(_ context.Context, e event.UpdateEvent, q kube.Queue) {
			if bootFollows(e) {
				q.AddAfter(store.Request(e.ObjectNew.GetName()), bootLag)
			}
		}}).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, secret client.Object) []reconcile.Request {
			return append(withID(ctx, secret.GetName()), withID(ctx, keys.MachineIDOf(secret.GetName()))...)
		})).
		Watches(&v1alpha1.AttestationKey{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, obj client.Object) []reconcile.Request {
			return withID(ctx, obj.(*v1alpha1.AttestationKey).Spec.MachineID()) //nolint:forcetypeassert // the kind that is watched
		}), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&kube.Cluster{}, kube.EnqueueAll[v1alpha1.MachineList](store), builder.WithPredicates(fleet.AdoptionChanged)).
		// A new node waits for its key, so these keep pace with the registration server.
		WithOptions(kube.ControllerOptions(32)).
		Complete(store.Reconciler(r.reconcile))
}

func (r *reconciler) reconcile(ctx context.Context, p *kube.Pass, name string) (time.Duration, error) {
	m := &v1alpha1.Machine{}
	if found, err := p.Get(ctx, name, m); err != nil || !found {
		return 0, err
	}
	if m.DeletionTimestamp != nil {
		if !controllerutil.ContainsFinalizer(m, v1alpha1.MachineFinalizer) {
			return 0, nil
		} else if p.Held(ctx, m) {
			return kube.HoldRetry, nil
		}
		expired := r.mayExpire(m) && m.DeletionTimestamp.Sub(m.CreationTimestamp.Time) >= r.lifetime(m, isSpare(m)).Truncate(time.Second)
		if err := keys.RetainAll(ctx, p, m, expired); err != nil {
			return 0, err
		}
		// The broker already ignores it, and the garbage collector takes its children.
		return 0, kube.Edit(ctx, p, m, func(m *v1alpha1.Machine) { controllerutil.RemoveFinalizer(m, v1alpha1.MachineFinalizer) })
	}

	key, err := keys.Ensure(ctx, p, m)
	if err != nil {
		return 0, err
	}
	// A key goes on record only after the finalizer. A loss is reported regardless.
	if err = p.Step(func(p *kube.Pass) error { return adopt(ctx, p, m, key) }); err == nil || !key.OK {
		err = errors.Join(err, r.report(ctx, p, m, key))
	}
	if err == nil {
		err = fleet.Migrate(ctx, p, m)
	}
	if err != nil {
		return 0, err
	}
	if (!key.OK && key.Reason != v1alpha1.ReasonInvalidID) || key.Rotation.Reason == v1alpha1.ReasonNextKeyLost {
		return lookAgain, nil
	}
	return r.expire(ctx, p, m)
}

// adopt adds the owner, and the finalizer once there is a key; package keys takes it to mean that.
func adopt(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, key keys.State) error {
	cluster, err := fleet.Owner(ctx, p)
	if err != nil {
		return err
	}
	state, err := completed(ctx, p, m, key, cluster)
	if err != nil {
		return err
	}
	return kube.Edit(ctx, p, m, func(m *v1alpha1.Machine) {
		if !reflect.DeepEqual(state, m.State()) {
			m.SetState(state)
		}
		if key.OK {
			controllerutil.AddFinalizer(m, v1alpha1.MachineFinalizer)
		}
		if fleet.TakesMachines(cluster) {
			kube.SetOwner(m, cluster)
		}
	})
}

func (r *reconciler) report(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, key keys.State) error {
	if key.Reason == v1alpha1.ReasonKeyLost && kube.ReasonOf(m.Status.Conditions, v1alpha1.KeyReady) != key.Reason {
		if err := p.Warn(ctx, m, key.Reason, key.Message); err != nil {
			return err
		}
		log.FromContext(ctx).Error(nil, key.Message)
	}
	have, want := v1alpha1.MachineStatus{Key: m.Status.Key, NextKey: m.Status.NextKey}, v1alpha1.MachineStatus{Key: key.Record, NextKey: key.Rotation.Next}
	var named v1alpha1.AttestationKeyList
	if err := p.Peek(ctx, &named, client.MatchingFields{fleet.ByMachineID: m.Spec.ID}); err != nil {
		return err
	}
	have.NewTPMs, want.NewTPMs = m.Status.NewTPMs, newTPMs(m, named.Items)
	if len(want.NewTPMs) > len(have.NewTPMs) {
		if err := p.Warn(ctx, m, v1alpha1.ReasonNewTPM, "A node with another TPM has shown this disk. Its key is "+string(want.NewTPMs[len(want.NewTPMs)-1].Fingerprint)+"."); err != nil {
			return err
		}
	}
	if have.UnregisteredSince = m.Status.UnregisteredSince; !isRegistered(m, named.Items) {
		want.UnregisteredSince = cmp.Or(have.UnregisteredSince, new(metav1.Now().Rfc3339Copy()))
	}
	rules, err := r.rules.Current(ctx)
	if err != nil {
		return err
	}
	judged := *m
	judged.Status.UnregisteredSince, judged.Status.NewTPMs = want.UnregisteredSince, want.NewTPMs
	findings := []kube.Finding{key.Finding, fleet.Ready(&judged, key.Finding, rules)}
	if key.Rotation.Type != "" {
		findings = append(findings, key.Rotation.Finding)
	}
	have.Conditions, want.Conditions = kube.Conditions(m.Status.Conditions, m.Generation, findings...)
	return kube.SetStatus(ctx, p, m, have, want)
}

// newTPMs are those of the keys that name the Machine which ask to replace its own.
func newTPMs(m *v1alpha1.Machine, named []v1alpha1.AttestationKey) []v1alpha1.NewTPM {
	var shown []binding.Key
	for _, ak := range kube.Pointers(named) {
		if ak.Spec.DiskShown == nil {
			continue
		} else if key, err := evidence.AKOf(ak); err == nil {
			shown = append(shown, binding.Key{AttestationKey: ak, Fingerprint: key.Fingerprint()})
		}
	}
	return binding.NewTPMs(m, shown)
}

// isRegistered is false only of an enrolled node whose bound key has lost its AttestationKey.
func isRegistered(m *v1alpha1.Machine, named []v1alpha1.AttestationKey) bool {
	bound := m.Status.Binding
	if !m.Released() || bound == nil || bound.PublicKey == "" {
		return true
	}
	return slices.ContainsFunc(named, func(ak v1alpha1.AttestationKey) bool {
		return ak.Claim() != v1alpha1.ClaimRevoked && (ak.Spec.PublicKey == bound.PublicKey || ak.Status.Fingerprint == bound.Fingerprint)
	})
}
