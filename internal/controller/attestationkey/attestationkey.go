// Package attestationkey binds each AttestationKey to its Machine, if it may be,
// and keeps its owner, its Secret and its status in step with that.
package attestationkey

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/evidence"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Add sets up the controller.
func Add(mgr manager.Manager, store *kube.Store) error {
	ofMachine := func(ctx context.Context, obj client.Object) []reconcile.Request {
		m, ok := obj.(*v1alpha1.Machine)
		if !ok {
			return nil
		}
		return store.Requests(ctx, &v1alpha1.AttestationKeyList{}, client.MatchingFields{kube.ByMachineID: m.Spec.ID})
	}
	if err := mgr.Add(inheritedSecrets{store}); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.AttestationKey{}).
		// A key's Secret has the key's name.
		Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(predicate.NewPredicateFuncs(hasRole))).
		Watches(&v1alpha1.Machine{}, handler.EnqueueRequestsFromMapFunc(ofMachine)).
		Watches(&kube.Cluster{}, kube.EnqueueAll[v1alpha1.AttestationKeyList](store), builder.WithPredicates(kube.AdoptionChanged)).
		WithOptions(kube.ControllerOptions(8)).
		Complete(store.Reconciler(reconcileKey))
}

// verdict is the Approved condition. machine is set if the key is bound to it.
type verdict struct {
	kube.Finding
	fingerprint v1alpha1.Fingerprint
	machine     *v1alpha1.Machine
	// contested is set if the Machine has turned the key away.
	contested bool
	// again is set when no event would tell us that the wait is over.
	again time.Duration
}

func reconcileKey(ctx context.Context, p *kube.Pass, name string) (time.Duration, error) {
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
	if going, err := goingWithItsMachine(ctx, p, ak); err != nil || going {
		return 0, err
	}
	if err := setOwner(ctx, p, ak, v); err != nil {
		return 0, err
	}
	if err := releaseToTrustee(ctx, p, v.machine); err != nil {
		return 0, err
	}
	if err := syncSecret(ctx, p, ak, secret, v.OK); err != nil {
		return 0, err
	}
	have, want := v1alpha1.AttestationKeyStatus{Fingerprint: ak.Status.Fingerprint}, v1alpha1.AttestationKeyStatus{Fingerprint: v.fingerprint}
	have.Conditions, want.Conditions = kube.Conditions(ak.Status.Conditions, ak.Generation, v.Finding)
	return v.again, kube.SetStatus(ctx, p, ak, have, want)
}

// goingWithItsMachine keeps us from rescuing a key from the garbage collector.
func goingWithItsMachine(ctx context.Context, p *kube.Pass, ak *v1alpha1.AttestationKey) (bool, error) {
	i := slices.IndexFunc(ak.OwnerReferences, func(ref metav1.OwnerReference) bool { return kube.IsKind(&ref, v1alpha1.MachineKind) })
	if i < 0 {
		return false, nil
	}
	var m v1alpha1.Machine
	found, err := p.Get(ctx, ak.OwnerReferences[i].Name, &m)
	// A Machine of that name but another UID was restored, and may want the key.
	return !found || m.DeletionTimestamp != nil, err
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
		return wait(v1alpha1.ReasonRegistration, "The key names no Machine. Set spec.uuid to its Machine's id.")
	}
	m, err := p.MachineWithID(ctx, kube.MachineID(ak.Spec.UUID))
	if err != nil {
		return v, err
	} else if m == nil || m.DeletionTimestamp != nil {
		return wait(v1alpha1.ReasonRegistration, "Waiting for a Machine with the id %.64q.", ak.Spec.UUID)
	}

	switch admit(m, ak, v.fingerprint) {
	case kube.NotYet:
		return wait(v1alpha1.ReasonRegistration, "Waiting for %s to get its disk key.", m.Name)
	case kube.Closed:
		v.contested = true
		return wait(v1alpha1.ReasonNeedsAdministrator,
			"%s is not open to this key. If it is that node's TPM and should open its disk, set the Machine's spec.attestationKeyFingerprint to %s.",
			m.Name, v.fingerprint)
	case kube.Admitted:
	}
	if !m.BoundTo(v.fingerprint) {
		if earlier, err := earlierCandidate(ctx, p, m, ak); err != nil {
			return v, err
		} else if earlier != "" {
			v.again = time.Second
			return wait(v1alpha1.ReasonRegistration, "%s came first for %s.", earlier, m.Name)
		}
		c, err := p.Live()
		if err != nil {
			return v, err
		}
		if err := c.Bind(ctx, m, v.fingerprint); err != nil {
			return v, err
		}
		log.FromContext(ctx).Info("bound", "machine", m.Name, "ak", v.fingerprint)
	}
	v.OK, v.Reason, v.Message, v.machine = true, v1alpha1.ReasonMachineCreated, "The key is bound to "+m.Name+".", m
	return v, nil
}

func admit(m *v1alpha1.Machine, ak *v1alpha1.AttestationKey, key v1alpha1.Fingerprint) kube.Admission {
	claim, fromNode := ak.Annotations[v1alpha1.ClaimAnnotation]
	// A key that was once turned away does not get a later Machine of that id.
	if v1alpha1.Claim(claim) == v1alpha1.ClaimContested && m.Spec.AttestationKeyFingerprint != key && !m.BoundTo(key) {
		return kube.Closed
	}
	return kube.Admit(m, key, fromNode)
}

// earlierCandidate names an older key that the Machine admits too, or is "".
func earlierCandidate(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, ak *v1alpha1.AttestationKey) (string, error) {
	var rivals v1alpha1.AttestationKeyList
	if err := p.ListCached(ctx, &rivals, client.MatchingFields{kube.ByMachineID: m.Spec.ID}); err != nil {
		return "", err
	}
	for _, rival := range rivals.Items {
		key, err := evidence.ParseAKPEM(rival.Spec.PublicKey)
		if err == nil && rival.DeletionTimestamp == nil && kube.Older(&rival, ak) < 0 && admit(m, &rival, key.Fingerprint()) == kube.Admitted {
			return rival.Name, nil
		}
	}
	return "", nil
}

// setOwner hands the key between the cluster object and its Machine, in one write.
func setOwner(ctx context.Context, p *kube.Pass, ak *v1alpha1.AttestationKey, v verdict) error {
	var owner client.Object
	if v.machine != nil {
		owner = v.machine
	} else if cluster, err := p.Cluster(ctx); err != nil {
		return err
	} else if kube.TakesMachines(cluster) {
		owner = cluster
	}
	return kube.Edit(ctx, p, ak, func(ak *v1alpha1.AttestationKey) {
		if v.machine != nil {
			delete(ak.Annotations, v1alpha1.ClusterUIDAnnotation)
			delete(ak.Annotations, v1alpha1.ClaimAnnotation)
		} else if v.contested {
			ak.Annotations = kube.With(ak.Annotations, v1alpha1.ClaimAnnotation, string(v1alpha1.ClaimContested))
		}
		if owner != nil {
			kube.DropOwners(ak, func(ref metav1.OwnerReference) bool {
				return ref.UID != owner.GetUID() && (kube.IsKind(&ref, v1alpha1.MachineKind) || kube.IsKind(&ref, v1alpha1.ClusterKind))
			})
			kube.SetOwner(ak, owner)
		}
	})
}
