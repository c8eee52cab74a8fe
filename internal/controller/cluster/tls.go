package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// caLostError says that nodes trust a CA that we no longer have.
type caLostError struct{ problem string }

func (e caLostError) Error() string {
	return "The Secret " + component.CASecret + " " + e.problem + ". Nodes may trust no other CA, so none will be made, " +
		"the servers' certificates cannot be renewed, and the servers are left as they are. Restore it from a backup."
}

// applyTLS keeps the CA and each server's certificate. It gives the CA's fingerprint,
// and how soon a certificate is due.
func applyTLS(ctx context.Context, p *kube.Pass, c *kube.Cluster) (v1alpha1.Fingerprint, time.Duration, error) {
	if !c.Spec.ManagedTLS {
		return "", 0, nil
	}
	ca, err := ensureCA(ctx, p, c)
	if err != nil {
		return c.Status.CAFingerprint, 0, err
	}
	now, next := time.Now(), 24*time.Hour
	for _, server := range component.Servers {
		name, have := server.ManagedSecret(), &corev1.Secret{}
		if server.TLSSecret(c.Spec) != name {
			continue
		} else if _, err := p.Get(ctx, name, have); err != nil {
			return ca.Fingerprint(), 0, err
		}
		pair, renew, err := ca.Ensure(authority.PairIn(have), server.Hosts(c.Namespace, c.Spec), now)
		if err == nil {
			err = applyChild(ctx, p, c, name, &corev1.Secret{}, corev1ac.ExtractSecret, func() *corev1ac.SecretApplyConfiguration {
				return corev1ac.Secret(name, c.Namespace).WithLabels(kube.RoleLabels(v1alpha1.RoleCertificate)).
					WithData(map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key, "ca.crt": ca.Cert})
			})
		}
		if err != nil {
			return ca.Fingerprint(), 0, err
		}
		next = min(next, renew.Sub(now)+time.Second)
	}
	return ca.Fingerprint(), next, nil
}

// ensureCA treats the CA as a disk key is treated: made once, and never replaced.
func ensureCA(ctx context.Context, p *kube.Pass, c *kube.Cluster) (*authority.CA, error) {
	secret := &corev1.Secret{}
	found, err := p.Get(ctx, component.CASecret, secret)
	if err == nil && !found {
		secret, err = createCA(ctx, p, c)
	}
	if err != nil {
		return nil, err
	}
	ca, err := authority.Load(authority.PairIn(secret))
	if err != nil {
		return nil, caLostError{"is unusable: " + err.Error()}
	} else if c.Status.CAFingerprint != "" && c.Status.CAFingerprint != ca.Fingerprint() {
		return nil, caLostError{"holds another CA than " + string(c.Status.CAFingerprint)}
	}
	if !kube.OwnedBy(secret, c.UID) {
		if err := p.Confirm(ctx, c); err != nil {
			return nil, err
		}
	}
	return ca, kube.Edit(ctx, p, secret, func(s *corev1.Secret) {
		s.Labels, s.Immutable = labels.Merge(s.Labels, kube.RoleLabels(v1alpha1.RoleCA)), new(true)
		kube.DropOwners(s, func(ref metav1.OwnerReference) bool {
			return kube.IsKind(&ref, v1alpha1.ClusterKind) && ref.UID != c.UID
		})
		kube.SetOwner(s, c)
	})
}

func createCA(ctx context.Context, p *kube.Pass, c *kube.Cluster) (*corev1.Secret, error) {
	live, err := p.Live()
	if err != nil {
		return nil, err
	}
	if used, err := caWasUsed(ctx, p, c); err != nil {
		return nil, err
	} else if used {
		return nil, caLostError{"is gone"}
	}
	pair, err := authority.New(time.Now())
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: component.CASecret, Namespace: c.Namespace, Labels: kube.RoleLabels(v1alpha1.RoleCA)},
		Immutable:  new(true), Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key},
	}
	kube.SetOwner(secret, c)
	if err := p.Confirm(ctx, c); err != nil {
		return nil, err
	} else if err := live.Create(ctx, secret); err != nil {
		return nil, fmt.Errorf("creating the CA: %w", err)
	}
	return secret, nil
}

// caWasUsed reports whether a node may already hold a scheme and a CA. A cluster object
// that was made anew has no record, but then its Machines are older than it.
func caWasUsed(ctx context.Context, p *kube.Pass, c *kube.Cluster) (bool, error) {
	if c.Status.CAFingerprint != "" {
		return true, nil
	} else if component.Broker.TLSSecret(c.Spec) != component.Broker.ManagedSecret() {
		return false, nil // a LUKS header holds the broker's CA alone
	}
	var machines v1alpha1.MachineList
	err := p.Peek(ctx, &machines)
	return slices.ContainsFunc(machines.Items, func(m v1alpha1.Machine) bool {
		inheritedKey := controllerutil.ContainsFinalizer(&m, v1alpha1.MachineFinalizer) && !m.KeyIsItsOwn()
		return m.DeletionTimestamp == nil && !m.Pending() && (inheritedKey || m.Status.Binding != nil)
	}), err
}
