package attestationkey

import (
	"context"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const publicKeyField = "public_key"

func hasRole(secret client.Object) bool {
	return kube.RoleOf(secret) == v1alpha1.RoleAttestationKey
}

func holdsFinalizer(secret client.Object) bool {
	return controllerutil.ContainsFinalizer(secret, v1alpha1.AttestationKeySecretFinalizer)
}

// releaseSecret has nothing to clean up first: the broker trusts a key for its
// AttestationKey, never for its Secret.
func releaseSecret(ctx context.Context, p *kube.Pass, secret *corev1.Secret) error {
	return kube.Edit(ctx, p, secret, func(s *corev1.Secret) {
		controllerutil.RemoveFinalizer(s, v1alpha1.AttestationKeySecretFinalizer)
	})
}

// syncSecret keeps upstream's copy of an approved key. secret is empty if there is none.
func syncSecret(ctx context.Context, p *kube.Pass, ak *v1alpha1.AttestationKey, secret *corev1.Secret, approved bool) error {
	exists, ours := secret.UID != "", metav1.IsControlledBy(secret, ak)
	orphan := hasRole(secret) && len(secret.OwnerReferences) == 0
	if secret.DeletionTimestamp != nil || (exists && !ours && !orphan) {
		return nil // only a controller reference makes a Secret this key's
	}
	if approved && ours && complete(secret, ak) {
		return nil
	} else if approved {
		want := corev1ac.Secret(ak.Name, ak.Namespace).
			WithLabels(kube.RoleLabels(v1alpha1.RoleAttestationKey)).
			WithFinalizers(v1alpha1.AttestationKeySecretFinalizer).
			WithOwnerReferences(kube.ApplyRef(kube.RefTo(ak, secret))).
			WithData(map[string][]byte{publicKeyField: []byte(ak.Spec.PublicKey)})
		if !exists {
			// Create only: the API server ignores this when it creates, and conflicts if the Secret has appeared since.
			return kube.Apply(ctx, p, nil, secret, want.WithResourceVersion("1"), corev1ac.ExtractSecret)
		}
		return kube.Apply(ctx, p, ak, secret, want, corev1ac.ExtractSecret)
	}
	if !ours {
		return nil
	}
	if err := releaseSecret(ctx, p, secret); err != nil {
		return err
	}
	return p.Delete(ctx, secret)
}

// complete spares each look at a key the cost of reading its Secret's managedFields.
func complete(secret *corev1.Secret, ak *v1alpha1.AttestationKey) bool {
	return hasRole(secret) && holdsFinalizer(secret) && string(secret.Data[publicKeyField]) == ak.Spec.PublicKey &&
		reflect.DeepEqual(*metav1.GetControllerOfNoCopy(secret), kube.RefTo(ak, secret))
}
