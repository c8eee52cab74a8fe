package cluster

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

type urlScheme string

const (
	plainHTTP urlScheme = "http"
	withTLS   urlScheme = "https"
)

func brokerScheme(c *kube.Cluster) urlScheme {
	if component.Broker.TLSSecret(c.Spec) == "" {
		return plainHTTP
	}
	return withTLS
}

// applySessionKey also records the broker's scheme, for a later cluster object.
func applySessionKey(ctx context.Context, p *kube.Pass, c *kube.Cluster) error {
	return ensureRandomKey(ctx, p, c, component.SessionSecret, v1alpha1.RoleSessionKey,
		map[string]string{v1alpha1.BrokerSchemeAnnotation: string(brokerScheme(c))})
}

// earlierScheme is the broker's under the last cluster object, or "" if nothing tells.
func earlierScheme(ctx context.Context, p *kube.Pass) (urlScheme, error) {
	session := &corev1.Secret{}
	if _, err := p.Get(ctx, component.SessionSecret, session); err != nil {
		return "", err
	} else if recorded := session.Annotations[v1alpha1.BrokerSchemeAnnotation]; recorded != "" {
		return urlScheme(recorded), nil
	}
	// A restore brings the CA, and no session key.
	if found, err := p.Get(ctx, component.CASecret, &corev1.Secret{}); err != nil || !found {
		return "", err
	}
	return withTLS, nil
}

// schemeChange says how a new cluster object would strand nodes, or is "". Once it is
// established, the API lets nothing change its scheme.
func schemeChange(ctx context.Context, p *kube.Pass, c *kube.Cluster) (string, error) {
	if c.Status.Established {
		return "", nil
	}
	earlier, err := earlierScheme(ctx, p)
	if err != nil || earlier == "" || earlier == brokerScheme(c) {
		return "", err
	}
	var machines v1alpha1.MachineList
	if err := p.Peek(ctx, &machines); err != nil {
		return "", err
	}
	if !slices.ContainsFunc(machines.Items, func(m v1alpha1.Machine) bool { return m.DeletionTimestamp == nil && m.Released() }) {
		return "", nil
	}
	return fmt.Sprintf("Nodes reach the broker over %s, and keep that for life. This object would make it %s, so it is not installed. "+
		"Delete it with --cascade=orphan, and create it with managedTLS and trusteeSecret as they were.", earlier, brokerScheme(c)), nil
}
