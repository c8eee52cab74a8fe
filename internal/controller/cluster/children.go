package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/upstream"
)

type childConfiguration[C any] interface {
	kube.Configuration[C]
	WithLabels(entries map[string]string) C
	WithOwnerReferences(refs ...*metav1ac.OwnerReferenceApplyConfiguration) C
}

// applyChild reads a child into have, and applies what build makes of it, with
// the cluster object as its owner.
func applyChild[O client.Object, C childConfiguration[C]](
	ctx context.Context, p *kube.Pass, c *kube.Cluster, name string, have O, extract func(O, string) (C, error), build func() C,
) error {
	if _, err := p.Get(ctx, name, have); err != nil {
		return err
	}
	if have.GetDeletionTimestamp() != nil {
		return fmt.Errorf("the %s %s is being deleted, and is made again once it has gone", kube.KindOf(have), name)
	}
	if err := upstream.InheritFields(ctx, p, have); err != nil {
		return err
	}
	want := build().
		WithLabels(map[string]string{v1alpha1.ClusterUIDLabel: string(c.UID)}).
		WithOwnerReferences(kube.ApplyRef(kube.RefTo(c, have)))
	return kube.Apply(ctx, p, c, have, want, extract)
}

// ensureRandomKey keeps a key that a server's replicas share. Losing one costs nothing:
// a node in mid-exchange starts again.
func ensureRandomKey(ctx context.Context, p *kube.Pass, c *kube.Cluster, name string, role v1alpha1.Role) error {
	have := &corev1.Secret{}
	return applyChild(ctx, p, c, name, have, corev1ac.ExtractSecret, func() *corev1ac.SecretApplyConfiguration {
		key := have.Data[component.RandomKeyField]
		if len(key) != len(release.SessionKey{}) {
			key = make([]byte, len(release.SessionKey{}))
			_, _ = rand.Read(key) // it never fails
		}
		want := corev1ac.Secret(name, c.Namespace).WithLabels(kube.RoleLabels(role)).WithData(map[string][]byte{component.RandomKeyField: key})
		if earlier := have.Annotations[v1alpha1.BrokerSchemeAnnotation]; earlier != "" {
			want.WithAnnotations(map[string]string{v1alpha1.BrokerSchemeAnnotation: earlier})
		}
		return want
	})
}

// applyChildren tries them all, so that one that fails holds up no other. asTrustee says
// which program the broker's Deployment is to run.
func (r *reconciler) applyChildren(ctx context.Context, p *kube.Pass, c *kube.Cluster, asTrustee bool) error {
	errs := []error{r.applyReferenceValues(ctx, p, c), ensureRandomKey(ctx, p, c, component.ChallengeSecret, v1alpha1.RoleChallengeKey), adoptTokens(ctx, p, c)}
	if r.Embedded {
		return errors.Join(append(errs, r.applyTrustee(ctx, p, c, asTrustee))...)
	}
	notYet := upstream.MayReplaceBroker(ctx, p, c)
	if errs = append(errs, notYet); notYet == nil {
		errs = append(errs, r.applyTrustee(ctx, p, c, asTrustee))
	}
	proxy, noProxy := applyProxy(ctx, p, c)
	errs = append(errs, noProxy)
	for _, server := range component.Servers {
		have := &appsv1.Deployment{}
		errs = append(errs,
			restorePort(ctx, p, c, server),
			applyChild(ctx, p, c, server.Service, &corev1.Service{}, corev1ac.ExtractService,
				func() *corev1ac.ServiceApplyConfiguration { return service(c, server) }))
		if server == component.Broker && (notYet != nil || noProxy != nil || asTrustee) {
			continue
		}
		errs = append(errs,
			applyChild(ctx, p, c, server.Deployment, have, appsv1ac.ExtractDeployment,
				func() *appsv1ac.DeploymentApplyConfiguration {
					d := r.deployment(c, server, have)
					if server == component.Broker && proxy != "" {
						useProxy(d, proxy)
					}
					return d
				}))
	}
	return errors.Join(errs...)
}

// adoptTokens takes up those that an orphaning delete has left, or they would outlast an uninstall.
func adoptTokens(ctx context.Context, p *kube.Pass, c *kube.Cluster) error {
	var tokens corev1.ConfigMap
	if found, err := p.Get(ctx, component.JoinTokens, &tokens); err != nil || !found {
		return err
	}
	return kube.Adopt(ctx, p, &tokens, c, func(*corev1.ConfigMap) {})
}

// restorePort undoes an edit of a Service's port number. Apply cannot: it tells
// ports apart by their number, and would add a second one of the same name.
func restorePort(ctx context.Context, p *kube.Pass, c *kube.Cluster, server *component.Server) error {
	have := &corev1.Service{}
	if _, err := p.Get(ctx, server.Service, have); err != nil {
		return err
	}
	return kube.Edit(ctx, p, have, func(s *corev1.Service) {
		for i := range s.Spec.Ports {
			if port := &s.Spec.Ports[i]; port.Name == server.PortName {
				port.Port, port.Protocol = server.ServicePort(c.Spec), corev1.ProtocolTCP
			}
		}
	})
}

func (r *reconciler) applyReferenceValues(ctx context.Context, p *kube.Pass, c *kube.Cluster) error {
	var images v1alpha1.ApprovedImageList
	if err := p.List(ctx, &images); err != nil {
		return err
	}
	if versions := kube.Versions(kube.Pointers(images.Items)); versions != r.valuesFor {
		values, err := upstream.ReferenceValues(images.Items)
		if err != nil {
			return err
		}
		r.values, r.valuesFor = values, versions
	}
	return applyChild(ctx, p, c, upstream.ReferenceValuesName, &corev1.ConfigMap{}, corev1ac.ExtractConfigMap,
		func() *corev1ac.ConfigMapApplyConfiguration {
			return corev1ac.ConfigMap(upstream.ReferenceValuesName, c.Namespace).
				WithLabels(kube.RoleLabels(v1alpha1.RoleProjection)).
				WithData(map[string]string{upstream.ReferenceValuesKey: r.values})
		})
}
