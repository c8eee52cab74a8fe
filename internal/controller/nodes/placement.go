package nodes

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// place keeps the operator and the broker to the exempt Nodes, or with pinned false lets them go. On any other,
// they would wait after an outage for a certificate that only they can give. A placement that someone has chosen stays.
func (r *reconciler) place(ctx context.Context, spec v1alpha1.Nodes, pinned bool) error {
	for _, name := range []string{component.OperatorName, component.Broker.Deployment} {
		var d appsv1.Deployment
		if err := r.Cache.Get(ctx, r.Live.Key(name), &d); client.IgnoreNotFound(err) != nil {
			return err
		} else if err != nil {
			continue
		}
		have, err := appsv1ac.ExtractDeployment(&d, string(kube.NodesManager))
		if err != nil {
			return err
		}
		want, pod := appsv1ac.Deployment(name, d.Namespace), d.Spec.Template.Spec
		if chosen := have.Spec == nil && (pod.Affinity != nil || pod.NodeSelector != nil || pod.Tolerations != nil); pinned && !chosen {
			want.WithSpec(appsv1ac.DeploymentSpec().WithTemplate(corev1ac.PodTemplateSpec().WithSpec(onExempt(spec))))
		}
		if equality.Semantic.DeepEqual(have, want) {
			continue
		} else if err := r.Live.Apply(ctx, want.WithResourceVersion(d.ResourceVersion), client.FieldOwner(kube.NodesManager), client.ForceOwnership); err != nil {
			return err
		}
	}
	return nil
}

// onExempt also tolerates a taint that has a group's label as its key, as the control plane's does.
func onExempt(spec v1alpha1.Nodes) *corev1ac.PodSpecApplyConfiguration {
	pod, selector := corev1ac.PodSpec(), corev1ac.NodeSelector()
	for _, label := range spec.ExemptLabels() {
		selector.WithNodeSelectorTerms(corev1ac.NodeSelectorTerm().WithMatchExpressions(corev1ac.NodeSelectorRequirement().WithKey(label).WithOperator(corev1.NodeSelectorOpExists)))
		pod.WithTolerations(corev1ac.Toleration().WithKey(label).WithOperator(corev1.TolerationOpExists).WithEffect(corev1.TaintEffectNoSchedule))
	}
	return pod.WithAffinity(corev1ac.Affinity().WithNodeAffinity(corev1ac.NodeAffinity().WithRequiredDuringSchedulingIgnoredDuringExecution(selector)))
}
