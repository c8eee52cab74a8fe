//go:build cluster

package cluster

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/internal/install/component"
)

// checkPodSecurity shows that the level is enforced, so that running pods have passed it.
func (s *site) checkPodSecurity() {
	if _, err := s.try(`kubectl -n "$NAMESPACE" run plain --image=none --dry-run=server`); err == nil || !strings.Contains(err.Error(), `violates PodSecurity "restricted`) {
		s.Errorf("a pod with no security context: got %v", err)
	}
	for _, pod := range s.pods() {
		if pod.Spec.Containers[0].SecurityContext.RunAsUser != nil {
			s.Errorf("%s sets a user, which OpenShift would refuse", pod.Name)
		}
	}
}

// as gives the flags, with a space after them, for tec to act as someone with just that Role.
func (s *site) as(role string) string {
	s.shell(fmt.Sprintf(`kubectl -n "$NAMESPACE" create rolebinding %[1]s --role=%[1]s --user=%[1]s --dry-run=client -o yaml |
		kubectl label --local -f - -o yaml app.kubernetes.io/part-of=tec-operator | kubectl apply -f -`, role))
	kubeconfig := must(clientcmd.NewDefaultClientConfigLoadingRules().Load())
	kubeconfig.AuthInfos[kubeconfig.Contexts[kubeconfig.CurrentContext].AuthInfo].Impersonate = role
	file := filepath.Join(s.dir, role)
	s.must(clientcmd.WriteToFile(*kubeconfig, file))
	s.await(func() error {
		if !s.may(role, "list", "pods") {
			return fmt.Errorf("%s is not bound yet", role)
		}
		return nil
	})
	return fmt.Sprintf("--kubeconfig %s -n %s ", file, s.namespace)
}

func (s *site) may(user, verb, resource string) bool {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: s.namespace, Verb: verb, Resource: resource},
	}}
	return must(clientset.AuthorizationV1().SubjectAccessReviews().Create(s.Context(), review, metav1.CreateOptions{})).Status.Allowed
}

func (s *site) checkRoles() {
	viewer, admin := s.as("tec-viewer"), s.as("tec-admin")
	if out := s.shell("kubectl tec status " + viewer + "|| true"); !strings.Contains(out, component.Broker.Deployment) || strings.Contains(out, "forbidden") {
		s.Errorf("a viewer's status:\n%s", out)
	}
	if _, err := s.try("tec approve --wait=false " + viewer + registry + "/os@sha256:" + strings.Repeat("0", 64)); err == nil || !strings.Contains(err.Error(), "forbidden") {
		s.Errorf("a viewer approving an image: got %v", err)
	}
	s.shell("tec ignition " + admin)
	if missed := s.shell("tec status --bundle bundle.tgz " + admin + ">/dev/null; tar -xOf bundle.tgz tec-bundle/not-collected.txt"); missed != "" {
		s.Errorf("an administrator's support bundle lacks:\n%s", missed)
	}
	account := func(name string) string { return "system:serviceaccount:" + s.namespace + ":" + name }
	for user, want := range map[string]bool{
		"tec-admin": true, account(component.Broker.ServiceAccount): true,
		"tec-viewer": false, account(component.Measure): false,
		account(component.Register.ServiceAccount): false, account(component.AKRegister.ServiceAccount): false,
	} {
		if got := slices.ContainsFunc([]string{"get", "list", "watch"}, func(verb string) bool { return s.may(user, verb, "secrets") }); got != want {
			s.Errorf("%s can read Secrets: %t", user, got)
		}
	}
}

// policyOf is the one NetworkPolicy that selects a pod.
func (s *site) policyOf(pod *corev1.Pod) networkingv1.NetworkPolicySpec {
	var policies networkingv1.NetworkPolicyList
	s.list(&policies)
	selecting := slices.DeleteFunc(policies.Items, func(p networkingv1.NetworkPolicy) bool {
		return !must(metav1.LabelSelectorAsSelector(&p.Spec.PodSelector)).Matches(labels.Set(pod.Labels))
	})
	if len(selecting) != 1 {
		s.Fatalf("%d NetworkPolicies select %s", len(selecting), pod.Name)
	}
	return selecting[0].Spec
}

// checkPolicies compares the NetworkPolicies with the pods, for a network plug-in
// need not enforce them, and asks what the disruption budget allows.
func (s *site) checkPolicies() {
	for _, pod := range s.pods() {
		open := s.policyOf(&pod).Ingress[0].Ports
		for _, port := range pod.Spec.Containers[0].Ports {
			if !slices.ContainsFunc(open, func(p networkingv1.NetworkPolicyPort) bool { return p.Port.IntVal == port.ContainerPort }) {
				s.Errorf("port %d of %s is closed", port.ContainerPort, pod.Name)
			}
		}
	}
	brokers := s.pods(client.MatchingLabels{"app": component.Broker.App})
	s.await(func() error {
		var budget policyv1.PodDisruptionBudget
		s.must(api.Get(s.Context(), s.key("tec-broker"), &budget))
		if got := budget.Status; int(got.CurrentHealthy) != len(brokers) || got.DisruptionsAllowed != 1 {
			return fmt.Errorf("of %d brokers, the budget counts %d and lets %d go", len(brokers), got.CurrentHealthy, got.DisruptionsAllowed)
		}
		return nil
	})
}

// checkIsolated is for a measurement pod.
func (s *site) checkIsolated(pod *corev1.Pod) {
	if policy := s.policyOf(pod); len(policy.PolicyTypes) != 2 || len(policy.Ingress)+len(policy.Egress) > 0 {
		s.Errorf("its NetworkPolicy allows traffic: %+v", policy)
	}
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Projected != nil }) {
		s.Error("it has a token for the API")
	}
}
