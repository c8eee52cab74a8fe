package fleet

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// Schemes says how each Machine's node reaches the broker, also where its state does not yet.
type Schemes struct{ earlier, current v1alpha1.Scheme }

// ReadSchemes goes by what format 1 recorded. Under upstream only spec.trusteeSecret meant TLS.
func ReadSchemes(ctx context.Context, p *kube.Pass, c *kube.Cluster) (Schemes, error) {
	s := Schemes{v1alpha1.HTTP, component.Scheme(c.Spec)}
	if c.Spec.TrusteeSecret != "" {
		s.earlier = v1alpha1.HTTPS
	}
	var sessions corev1.SecretList
	err := p.Peek(ctx, &sessions, client.MatchingFields{ByRole: string(v1alpha1.RoleSessionKey)})
	for _, secret := range sessions.Items {
		if recorded := v1alpha1.Scheme(secret.Annotations[v1alpha1.BrokerSchemeAnnotation]); recorded == v1alpha1.HTTP || recorded == v1alpha1.HTTPS {
			s.earlier = recorded
		}
	}
	return s, err
}

// Of gives a Machine's.
func (s Schemes) Of(state v1alpha1.MachineState) v1alpha1.Scheme {
	if state.New {
		return cmp.Or(state.Scheme, s.current)
	}
	return cmp.Or(state.Scheme, s.earlier)
}
