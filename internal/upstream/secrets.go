package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// LabelSecrets labels, once at start-up, the attestation keys' Secrets that hold upstream's
// finalizer and lack our label. Otherwise the cache would never show one whose key was deleted
// while no operator ran, and it would be stuck.
func LabelSecrets(c *kube.Client) manager.RunnableFunc {
	return func(ctx context.Context) error {
		// This fails only when ctx ends.
		_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
			err := labelSecrets(ctx, c)
			if err != nil && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "cannot take up inherited Secrets; will try again")
			}
			return err == nil, nil
		})
		return nil
	}
}

func labelSecrets(ctx context.Context, c *kube.Client) error {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	err := c.ListHere(ctx, &list, &client.ListOptions{Raw: &metav1.ListOptions{LabelSelector: "!" + v1alpha1.RoleLabel}})
	for _, secret := range list.Items {
		if slices.Contains(secret.Finalizers, v1alpha1.AttestationKeySecretFinalizer) {
			err = errors.Join(err, client.IgnoreNotFound(c.Patch(ctx, &secret, kube.LabelPatch(secret.UID, map[string]*string{v1alpha1.RoleLabel: new(string(v1alpha1.RoleAttestationKey))}))))
		}
	}
	return err
}
