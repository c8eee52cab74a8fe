package cluster

import (
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// applyProxy keeps the operator's own proxy variables for the broker, which needs them to reach AMD and Intel. They
// may hold a password, so they go in a Secret. It gives that Secret's version, or "" if there are none.
func applyProxy(ctx context.Context, p *kube.Pass, c *kube.Cluster) (version string, _ error) {
	variables := map[string][]byte{}
	for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy"} {
		if value := os.Getenv(name); value != "" {
			variables[name] = []byte(value)
		}
	}
	if len(variables) == 0 {
		var stale corev1.SecretList
		if err := p.Peek(ctx, &stale, client.MatchingFields{fleet.ByRole: string(v1alpha1.RoleProxy)}); err != nil || len(stale.Items) == 0 {
			return "", err
		}
		return "", p.Delete(ctx, &stale.Items[0])
	}
	secret := &corev1.Secret{}
	err := applyChild(ctx, p, c, component.ProxySecret, secret, corev1ac.ExtractSecret, func() *corev1ac.SecretApplyConfiguration {
		return corev1ac.Secret(component.ProxySecret, c.Namespace).WithLabels(kube.RoleLabels(v1alpha1.RoleProxy)).WithData(variables)
	})
	if err == nil {
		_, err = p.Get(ctx, component.ProxySecret, secret)
	}
	return secret.ResourceVersion, err
}

// useProxy gives the pods those variables, and rolls them when they change.
func useProxy(d *appsv1ac.DeploymentApplyConfiguration, version string) {
	pod := d.Spec.Template.WithAnnotations(map[string]string{v1alpha1.Group + "/proxy-version": version})
	pod.Spec.Containers[0].WithEnvFrom(corev1ac.EnvFromSource().WithSecretRef(corev1ac.SecretEnvSource().WithName(component.ProxySecret)))
}
