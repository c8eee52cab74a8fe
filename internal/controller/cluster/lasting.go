package cluster

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// The CA and the backups' signer are trusted outside the cluster, so they must last as disk keys do.

// findOrMake reads such a Secret. A missing one comes back from retention, or else from build.
func findOrMake(ctx context.Context, p *kube.Pass, c *kube.Cluster, name string, role v1alpha1.Role, build func() (*corev1.Secret, error)) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	if found, err := p.Get(ctx, name, secret); err != nil || found {
		return secret, err
	}
	live, err := p.Live()
	if err != nil {
		return nil, err
	}
	if secret, err = keys.Last(ctx, live, name); err == nil && (secret == nil || isReplacedSigner(secret, c)) {
		secret, err = build()
	}
	if err != nil {
		return nil, err
	}
	secret.ObjectMeta = metav1.ObjectMeta{Name: name, Namespace: c.Namespace}
	keys.Protect(secret, role)
	kube.SetOwner(secret, c)
	if err := p.Confirm(ctx, c); err != nil {
		return nil, err
	} else if err := live.Create(ctx, secret); err != nil {
		return nil, fmt.Errorf("creating the Secret %s: %w", name, err)
	}
	return secret, nil
}

// isReplacedSigner reports whether an administrator has deleted this cluster's signer on purpose, to get a new one.
func isReplacedSigner(s *corev1.Secret, c *kube.Cluster) bool {
	return s.Name == component.SignerSecret && s.Annotations[v1alpha1.ConfirmDeleteAnnotation] == "true" && v1alpha1.AdoptedBy(s) == c.UID
}

func adoptLasting(ctx context.Context, p *kube.Pass, c *kube.Cluster, secret *corev1.Secret, role v1alpha1.Role) error {
	return kube.Adopt(ctx, p, secret, c, func(s *corev1.Secret) {
		keys.Protect(s, role)
		kube.DropOwners(s, func(ref metav1.OwnerReference) bool {
			return kube.IsKind(&ref, v1alpha1.ClusterKind) && ref.UID != c.UID
		})
	})
}

func ensureSigner(ctx context.Context, p *kube.Pass, c *kube.Cluster) (v1alpha1.Signer, error) {
	secret, err := findOrMake(ctx, p, c, component.SignerSecret, v1alpha1.RoleBackupSigner, func() (*corev1.Secret, error) { return backup.NewSigner(), nil })
	if err != nil {
		return c.Status.BackupSigner, err
	}
	signer := backup.SignerIn(secret)
	if signer == "" {
		return "", errors.New("the Secret " + secret.Name + " holds no signing key; restore it from a backup, or delete it")
	}
	return signer, adoptLasting(ctx, p, c, secret, v1alpha1.RoleBackupSigner)
}
