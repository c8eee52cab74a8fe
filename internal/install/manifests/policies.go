package manifests

import (
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	networkingv1ac "k8s.io/client-go/applyconfigurations/networking/v1"
	policyv1ac "k8s.io/client-go/applyconfigurations/policy/v1"

	"github.com/tecoperator/tec-operator/internal/install/component"
)

func podsOf(app string) *metav1ac.LabelSelectorApplyConfiguration {
	return metav1ac.LabelSelector().WithMatchLabels(map[string]string{"app": app})
}

// brokerBudget lets a drain take one broker at a time. With minAvailable, a broker
// that was scaled to one replica would block every drain.
func brokerBudget(namespace string) *policyv1ac.PodDisruptionBudgetApplyConfiguration {
	return policyv1ac.PodDisruptionBudget("tec-broker", namespace).WithSpec(policyv1ac.PodDisruptionBudgetSpec().
		WithSelector(podsOf(component.Broker.App)).
		WithMaxUnavailable(intstr.FromInt32(1)).
		WithUnhealthyPodEvictionPolicy(policyv1.AlwaysAllow))
}

// networkPolicies name no source, because nodes ask from outside the cluster. Nor
// do they limit where the operator and the servers connect to: a policy has no
// portable way to name the API server or a registry.
func networkPolicies(namespace string) []*networkingv1ac.NetworkPolicyApplyConfiguration {
	listening := func(name, app string, ports ...int32) *networkingv1ac.NetworkPolicyApplyConfiguration {
		open := networkingv1ac.NetworkPolicyIngressRule()
		for _, port := range ports {
			open.WithPorts(networkingv1ac.NetworkPolicyPort().WithPort(intstr.FromInt32(port)))
		}
		return networkingv1ac.NetworkPolicy(name, namespace).WithSpec(networkingv1ac.NetworkPolicySpec().
			WithPodSelector(podsOf(app)).WithPolicyTypes(networkingv1.PolicyTypeIngress).WithIngress(open))
	}
	policies := []*networkingv1ac.NetworkPolicyApplyConfiguration{
		listening(component.OperatorName, component.OperatorName, healthPort, component.MetricsPort),
	}
	for _, server := range component.Servers {
		policies = append(policies, listening(server.ServiceAccount, server.App, server.Port, component.MetricsPort))
	}
	return append(policies, networkingv1ac.NetworkPolicy(component.Measure, namespace).WithSpec(networkingv1ac.NetworkPolicySpec().
		WithPodSelector(podsOf(component.Measure)).WithPolicyTypes(networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress)))
}
