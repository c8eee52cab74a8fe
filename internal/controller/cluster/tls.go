package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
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
	used, err := caWasUsed(ctx, p, c)
	if err != nil || (!used && !c.Spec.ManagesTLS(false)) {
		return c.Status.CAFingerprint, 0, err
	}
	ca, err := ensureCA(ctx, p, c, used)
	if err != nil {
		return c.Status.CAFingerprint, 0, err
	}
	now, next, served := time.Now(), 24*time.Hour, withCA(c, ca.Fingerprint())
	for _, server := range component.Servers {
		name, have := server.ManagedSecret(), &corev1.Secret{}
		if server.ServedSecret(served) != name {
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

// withCA is a copy of the cluster object whose status has that CA.
func withCA(c *kube.Cluster, ca v1alpha1.Fingerprint) *kube.Cluster {
	copied := *c
	copied.Status.CAFingerprint = ca
	return &copied
}

// ensureCA treats the CA as a disk key is treated: made once, and never replaced.
func ensureCA(ctx context.Context, p *kube.Pass, c *kube.Cluster, used bool) (*authority.CA, error) {
	secret, err := findOrMake(ctx, p, c, component.CASecret, v1alpha1.RoleCA, func() (*corev1.Secret, error) {
		if used {
			return nil, caLostError{"is gone"}
		}
		pair, err := authority.New(time.Now())
		return &corev1.Secret{Type: corev1.SecretTypeTLS, Data: map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key}}, err
	})
	if err != nil {
		return nil, err
	}
	ca, err := authority.Load(authority.PairIn(secret))
	if err != nil {
		return nil, caLostError{"is unusable: " + err.Error()}
	} else if c.Status.CAFingerprint != "" && c.Status.CAFingerprint != ca.Fingerprint() {
		return nil, caLostError{"holds another CA than " + string(c.Status.CAFingerprint)}
	}
	return ca, adoptLasting(ctx, p, c, secret, v1alpha1.RoleCA)
}

// caWasUsed reports whether a node may hold the CA. A cluster object that was made anew has no record
// of it, but its Machines have their scheme.
func caWasUsed(ctx context.Context, p *kube.Pass, c *kube.Cluster) (bool, error) {
	if c.Status.CAFingerprint != "" || c.Spec.TrusteeSecret != "" { // a LUKS header holds the broker's CA alone
		return c.Status.CAFingerprint != "", nil
	}
	schemes, err := fleet.ReadSchemes(ctx, p, c)
	var machines v1alpha1.MachineList
	err = errors.Join(err, p.Peek(ctx, &machines))
	return slices.ContainsFunc(machines.Items, func(m v1alpha1.Machine) bool {
		return m.DeletionTimestamp == nil && m.HadKey() && schemes.Of(m.State()) == v1alpha1.HTTPS
	}), err
}
