package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/upstream"
)

func (r *reconciler) deploysTrustee(c *kube.Cluster) bool {
	return c.Spec.KeyBroker == v1alpha1.TrusteeBroker && !r.Embedded
}

// applyTrustee makes what any Trustee needs, and deploys ours if told to. The
// Secret and the ConfigMap stay after a switch back: the last pods still mount them, and
// a Trustee elsewhere may trust the admin key.
func (r *reconciler) applyTrustee(ctx context.Context, p *kube.Pass, c *kube.Cluster, deploy bool) error {
	if !c.Spec.UsesTrustee() {
		return nil
	}
	auth, err := applyTrusteeAuth(ctx, p, c)
	if err != nil || !deploy {
		return err
	}
	settings := trustee.Config{Listen: fmt.Sprint(":", component.Broker.Port), Audience: trustee.PodAudience, KeyDir: trustee.PodKeyDir}
	if component.Broker.TLSSecret(c.Spec) != "" {
		settings.TLSDir = component.TLSDir
	}
	config, err := settings.TOML()
	if err != nil {
		return err
	}
	have, data := &appsv1.Deployment{}, &corev1.ConfigMap{}
	if _, err := p.Get(ctx, component.Broker.Deployment, have); err != nil {
		return err
	}
	err = applyChild(ctx, p, c, trustee.ConfigMap, data, corev1ac.ExtractConfigMap, func() *corev1ac.ConfigMapApplyConfiguration {
		return corev1ac.ConfigMap(trustee.ConfigMap, c.Namespace).WithLabels(kube.RoleLabels(v1alpha1.RoleTrustee)).
			WithData(upstream.OldEntries(data, have)).WithData(map[string]string{trustee.ConfigField: config})
	})
	if err != nil {
		return err
	}
	// Trustee reads its certificate once, so a new one takes a new pod.
	tls := &corev1.Secret{}
	if settings.TLSDir != "" {
		if _, err := p.Get(ctx, component.Broker.TLSSecret(c.Spec), tls); err != nil {
			return err
		}
	}
	template, err := trustee.Pod(c, r.TrusteeImage, config+string(tls.Data[corev1.TLSCertKey]), auth)
	if err != nil {
		return err
	}
	have = &appsv1.Deployment{}
	return applyChild(ctx, p, c, component.Broker.Deployment, have, appsv1ac.ExtractDeployment, func() *appsv1ac.DeploymentApplyConfiguration {
		d := r.deployment(c, component.Broker, have)
		// It is placed and stopped as the built-in broker is.
		builtin := d.Spec.Template.Spec
		template.Spec.TopologySpreadConstraints, template.Spec.Containers[0].Lifecycle = builtin.TopologySpreadConstraints, builtin.Containers[0].Lifecycle
		if d.Spec.WithTemplate(template); d.Spec.Replicas != nil {
			d.Spec.WithReplicas(1) // its pods share no sessions
		}
		return d
	})
}

// applyTrusteeAuth keeps the keys that the Secret has, as an inherited one does.
func applyTrusteeAuth(ctx context.Context, p *kube.Pass, c *kube.Cluster) (map[string][]byte, error) {
	have := &corev1.Secret{}
	if _, err := p.Get(ctx, trustee.AuthSecret, have); err != nil {
		return nil, err
	}
	auth, err := trustee.CompleteAuth(have.Data)
	if err != nil {
		return nil, err
	}
	want := corev1ac.Secret(trustee.AuthSecret, c.Namespace).WithLabels(kube.RoleLabels(v1alpha1.RoleTrustee)).WithData(auth).
		WithLabels(map[string]string{v1alpha1.ClusterUIDLabel: string(c.UID)}).
		WithOwnerReferences(kube.ApplyRef(kube.RefTo(c, have)))
	if have.UID == "" {
		// Create only: the API server ignores this when it creates, and conflicts if the Secret has appeared since.
		want.WithResourceVersion("1")
	}
	return auth, kube.Apply(ctx, p, c, have, want, corev1ac.ExtractSecret)
}

// maxNamed keeps the condition's message within its limit.
const maxNamed = 20

// switchHeld says why the built-in broker serves in Trustee's place, or is "".
func (r *reconciler) switchHeld(ctx context.Context, p *kube.Pass, c *kube.Cluster) (string, error) {
	if !r.deploysTrustee(c) {
		return "", nil
	}
	broker := &appsv1.Deployment{}
	var machines v1alpha1.MachineList
	found, err := p.Get(ctx, component.Broker.Deployment, broker)
	schemes, unread := fleet.ReadSchemes(ctx, p, c)
	if err = errors.Join(err, unread, p.Peek(ctx, &machines)); err != nil {
		return "", err
	}
	switching := found && broker.Spec.Template.Labels[v1alpha1.RoleLabel] != string(v1alpha1.RoleTrustee)
	var logged, otherScheme []string
	for _, m := range machines.Items {
		if state := m.State(); m.DeletionTimestamp != nil || !m.HadKey() || m.Status.Key == nil {
			continue
		} else if schemes.Of(state) != component.Scheme(c.Spec) {
			otherScheme = append(otherScheme, m.Name)
		} else if state.EventLogSince != nil && switching && !c.Spec.TrusteeWaivesEventLog {
			logged = append(logged, m.Name)
		}
	}
	slices.Sort(logged)
	switch slices.Sort(otherScheme); {
	case len(otherScheme) > 0:
		return fmt.Sprintf("The built-in broker serves, because Trustee would speak only %s, and some nodes do not. "+
			"Set spec.managedTLS to match them, or set spec.keyBroker to Builtin. They are: %s.", component.Scheme(c.Spec), text.Some(otherScheme, maxNamed)), nil
	case len(logged) > 0:
		return "The built-in broker serves on, because Trustee reads no event log and would refuse the nodes that must send one. " +
			"Set spec.trusteeWaivesEventLog, or set spec.keyBroker back to Builtin. They are: " + text.Some(logged, maxNamed) + ".", nil
	}
	return "", nil
}
