package fleet

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn/kubernetes"
	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Registry says how the operator reaches registries.
type Registry struct {
	image.Registry
	// PullSecrets name Secrets whose credentials serve every image.
	PullSecrets []string
}

// SecretNames puts an image's own before those for all.
func (r Registry) SecretNames(own []v1alpha1.SecretReference) (names []string) {
	for _, reference := range own {
		names = append(names, reference.Name)
	}
	for _, name := range r.PullSecrets {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// WithCredentials reads the Secrets afresh, so that one which is created or mended
// later is used on the next attempt.
func (r Registry) WithCredentials(ctx context.Context, c *kube.Client, own []v1alpha1.SecretReference) (image.Registry, error) {
	var secrets []corev1.Secret
	for _, name := range r.SecretNames(own) {
		var secret corev1.Secret
		if err := c.Get(ctx, c.Key(name), &secret); err != nil {
			return image.Registry{}, fmt.Errorf("reading a pull secret: %w", err)
		}
		if secret.Type != corev1.SecretTypeDockerConfigJson && secret.Type != corev1.SecretTypeDockercfg {
			return image.Registry{}, fmt.Errorf("the pull secret %s has the type %s; it needs %s", name, secret.Type, corev1.SecretTypeDockerConfigJson)
		}
		// The library's error could quote a credential.
		if _, err := kubernetes.NewFromPullSecrets(ctx, []corev1.Secret{secret}); err != nil {
			return image.Registry{}, fmt.Errorf("the pull secret %s does not hold a valid Docker config", name)
		}
		secrets = append(secrets, secret)
	}
	var err error
	r.Keychain, err = kubernetes.NewFromPullSecrets(ctx, secrets)
	return r.Registry, err
}
