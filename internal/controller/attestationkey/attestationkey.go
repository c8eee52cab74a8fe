// Package attestationkey binds each AttestationKey to its Machine, if it may be,
// and keeps its owner, its Secret and its status in step with that.
package attestationkey

import (
	"context"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/upstream"
)

var enrollmentChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, okBefore := e.ObjectOld.(*kube.Cluster)
	after, okAfter := e.ObjectNew.(*kube.Cluster)
	return okBefore && okAfter && (!reflect.DeepEqual(before.Enrollment(), after.Enrollment()) || newGoToTrustee(before) != newGoToTrustee(after))
}}

type reconciler struct{ pendingTTL time.Duration }

// Add sets up the controller. A pendingTTL of zero turns expiry off.
func Add(mgr manager.Manager, store *kube.Store, pendingTTL time.Duration) error {
	r := &reconciler{pendingTTL}
	ofMachine := func(ctx context.Context, obj client.Object) []reconcile.Request {
		m, ok := obj.(*v1alpha1.Machine)
		if !ok {
			return nil
		}
		return store.Requests(ctx, &v1alpha1.AttestationKeyList{}, client.MatchingFields{fleet.ByMachineID: m.Spec.ID})
	}
	if err := mgr.Add(upstream.LabelSecrets(store.Live)); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.AttestationKey{}).
		// A key's Secret has the key's name.
		Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.NewPredicateFuncs(hasRole))).
		Watches(&v1alpha1.Machine{}, handler.EnqueueRequestsFromMapFunc(ofMachine)).
		Watches(&kube.Cluster{}, kube.EnqueueAll[v1alpha1.AttestationKeyList](store), builder.WithPredicates(predicate.Or(fleet.AdoptionChanged, enrollmentChanged))).
		WithOptions(kube.ControllerOptions(8)).
		Complete(store.Reconciler(r.reconcile))
}

func (r *reconciler) reconcile(ctx context.Context, p *kube.Pass, name string) (time.Duration, error) {
	secret, ak := &corev1.Secret{}, &v1alpha1.AttestationKey{}
	if _, err := p.Get(ctx, name, secret); err != nil {
		return 0, err
	}
	if secret.DeletionTimestamp != nil && holdsFinalizer(secret) {
		if p.Held(ctx, secret) {
			return kube.HoldRetry, nil
		}
		// Its going brings us back here.
		return 0, releaseSecret(ctx, p, secret)
	}
	if found, err := p.Get(ctx, name, ak); err != nil || !found || ak.DeletionTimestamp != nil {
		return 0, err
	}

	v, err := decide(ctx, p, ak)
	if err != nil {
		return 0, err
	}
	// Asked after deciding: if the Machine's deletion caused the verdict, this sees it too.
	if going, err := goingWithItsMachine(ctx, p, ak, v); err != nil || going {
		return 0, err
	}
	if err := setOwner(ctx, p, ak, v); err != nil {
		return 0, err
	}
	if err := fleet.Migrate(ctx, p, ak); err != nil {
		return 0, err
	}
	if err := releaseToTrustee(ctx, p, v.machine); err != nil {
		return 0, err
	}
	if err := syncSecret(ctx, p, ak, secret, v.OK); err != nil {
		return 0, err
	}
	have, want := ak.Status, v1alpha1.AttestationKeyStatus{Fingerprint: v.fingerprint, EKFingerprint: ak.Spec.Endorsement.ProvenEK()}
	if want.EKFingerprint != "" {
		if cluster, err := fleet.Owner(ctx, p); err != nil {
			return 0, err
		} else if cluster != nil {
			want.Manufacturer = ek.Manufacturer(cluster.Spec.Enrollment, ak.Spec.Endorsement, time.Now())
		}
	}
	have.Conditions, want.Conditions = kube.Conditions(ak.Status.Conditions, ak.Generation, v.Finding, kube.Ready("It is bound to its Machine.", v.Finding))
	if err := kube.SetStatus(ctx, p, ak, have, want); err != nil {
		return 0, err
	}
	// A key that a node filed for no Machine expires, so that strangers cannot fill the backlog for good.
	// The claim alone is not enough: an inherited key, or an administrator's, can have one too.
	if filed := v.claim != v1alpha1.ClaimVouched && ak.Name == fleet.FiledName(ak.Spec.UUID, v.fingerprint); filed && v.stray && r.pendingTTL > 0 {
		return p.Expire(ctx, ak, r.pendingTTL)
	}
	return v.again, nil
}

// goingWithItsMachine keeps us from rescuing a key from the garbage collector.
func goingWithItsMachine(ctx context.Context, p *kube.Pass, ak *v1alpha1.AttestationKey, v verdict) (bool, error) {
	i := slices.IndexFunc(ak.OwnerReferences, func(ref metav1.OwnerReference) bool { return kube.IsKind(&ref, v1alpha1.MachineKind) })
	if i < 0 || (v.machine != nil && v.machine.UID == ak.OwnerReferences[i].UID) {
		return false, nil
	}
	var m v1alpha1.Machine
	found, err := p.Get(ctx, ak.OwnerReferences[i].Name, &m)
	// A Machine of that name but another UID was restored, and may want the key.
	return !found || m.DeletionTimestamp != nil, err
}

// setOwner hands the key between the cluster object and its Machine, in one write.
func setOwner(ctx context.Context, p *kube.Pass, ak *v1alpha1.AttestationKey, v verdict) error {
	var owner client.Object
	if v.machine != nil {
		owner = v.machine
	} else if cluster, err := fleet.Owner(ctx, p); err != nil {
		return err
	} else if fleet.TakesMachines(cluster) {
		owner = cluster
	}
	return kube.Edit(ctx, p, ak, func(ak *v1alpha1.AttestationKey) {
		if ak.SetClaim(v.claim); v.machine != nil {
			v1alpha1.SetAdoptedBy(ak, "")
		}
		if owner != nil {
			kube.DropOwners(ak, func(ref metav1.OwnerReference) bool {
				return ref.UID != owner.GetUID() && (kube.IsKind(&ref, v1alpha1.MachineKind) || kube.IsKind(&ref, v1alpha1.ClusterKind))
			})
			kube.SetOwner(ak, owner)
		}
	})
}
