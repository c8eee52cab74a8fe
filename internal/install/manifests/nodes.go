package manifests

import (
	"cmp"
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	admissionac "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	rbacv1ac "k8s.io/client-go/applyconfigurations/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// These names have no namespace in them, so that only one installation can have the cluster's Nodes.
const (
	approvalPolicy = "tec-nodes-approval"
	taintPolicy    = "tec-nodes-taint"
)

const csrs = "certificatesigningrequests"

// nodes returns what spec.nodes.mode needs: the roles, and the policies that Enforce brings into force.
func nodes(namespace string) (objects []runtime.ApplyConfiguration) {
	grant := func(name, account string, everywhere []*rule, here *rule) {
		subject := rbacv1ac.Subject().WithKind(rbacv1.ServiceAccountKind).WithName(account).WithNamespace(namespace)
		role := func(kind string) *rbacv1ac.RoleRefApplyConfiguration {
			return rbacv1ac.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind(kind).WithName(name)
		}
		objects = append(objects,
			rbacv1ac.ClusterRole(name).WithRules(everywhere...), rbacv1ac.ClusterRoleBinding(name).WithRoleRef(role("ClusterRole")).WithSubjects(subject),
			rbacv1ac.Role(name, namespace).WithRules(here), rbacv1ac.RoleBinding(name, namespace).WithRoleRef(role("Role")).WithSubjects(subject))
	}
	signers := []string{certificatesv1.KubeAPIServerClientKubeletSignerName, certificatesv1.KubeletServingSignerName}
	grant("tec-nodes-operator", component.OperatorName, []*rule{
		allow("", []string{"get", "list", "watch", "patch"}, "nodes"),
		allow(certificatesv1.GroupName, follow, csrs),
		allow(certificatesv1.GroupName, []string{"update"}, csrs+"/approval"),
		allow(certificatesv1.GroupName, []string{"approve"}, "signers").WithResourceNames(signers...),
		allow(admissionv1.GroupName, []string{"get"}, "validatingadmissionpolicies", "validatingadmissionpolicybindings").WithResourceNames(approvalPolicy, taintPolicy),
	}, allow(coordinationv1.GroupName, follow, "leases"))
	// Changing a Lease's owner, as after a restore, needs the right to delete it.
	grant("tec-nodes-broker", component.Broker.ServiceAccount, []*rule{allow(certificatesv1.GroupName, []string{"create", "get"}, csrs)},
		allow(coordinationv1.GroupName, []string{"get", "create", "patch", "delete"}, "leases"))

	// The cluster object is the parameter, so that whoever may change its mode can turn these off with no operator running.
	policy := func(name string, rule *admissionac.NamedRuleWithOperationsApplyConfiguration, applies, allowed, message string) {
		objects = append(objects,
			admissionac.ValidatingAdmissionPolicy(name).WithSpec(admissionac.ValidatingAdmissionPolicySpec().
				WithParamKind(admissionac.ParamKind().WithAPIVersion(v1alpha1.GroupVersion.String()).WithKind(v1alpha1.ClusterKind)).
				WithMatchConstraints(admissionac.MatchResources().WithResourceRules(rule)).
				WithMatchConditions(
					admissionac.MatchCondition().WithName("enforced").WithExpression(fmt.Sprintf(`params.spec.?nodes.?mode.orValue("") == %q && params.?status.?nodes.hasValue()`, v1alpha1.NodesEnforce)),
					admissionac.MatchCondition().WithName("applies").WithExpression(applies)).
				WithValidations(admissionac.Validation().WithExpression(allowed).WithMessage(message).WithReason(metav1.StatusReasonForbidden))),
			admissionac.ValidatingAdmissionPolicyBinding(name).WithSpec(admissionac.ValidatingAdmissionPolicyBindingSpec().
				WithPolicyName(name).WithValidationActions(admissionv1.Deny).
				WithParamRef(admissionac.ParamRef().WithNamespace(namespace).WithSelector(metav1ac.LabelSelector()).WithParameterNotFoundAction(admissionv1.AllowAction))))
	}
	policy(approvalPolicy, matching(admissionv1.Update, certificatesv1.GroupName, csrs+"/approval"),
		fmt.Sprintf(`object.spec.signerName in [%q, %q] && object.?status.?conditions.orValue([]).exists(c, c.type == "Approved")`, signers[0], signers[1]),
		fmt.Sprintf(`request.userInfo.username == params.status.nodes.approver || %[1]q in request.userInfo.?groups.orValue([]) || %[1]q in object.spec.?groups.orValue([]) || `+
			`(object.spec.username.startsWith(%[2]q) && object.spec.username.substring(%[3]d) in params.status.nodes.?exempt.orValue([]))`, v1alpha1.ExemptGroup, kbs.NodeUserPrefix, len(kbs.NodeUserPrefix)),
		"Only tec-operator approves a kubelet's certificate, once its node has attested. In an emergency, act as the group "+v1alpha1.ExemptGroup+".")
	policy(taintPolicy, matching(admissionv1.Create, "", "nodes"),
		fmt.Sprintf(`%q in request.userInfo.?groups.orValue([])`, kbs.NodesGroup),
		fmt.Sprintf(`object.?spec.?taints.orValue([]).exists(t, t.key == %q && t.effect == "NoSchedule" && t.?value.orValue("") == "")`, v1alpha1.UnattestedTaint),
		"A new Node must start with the taint "+v1alpha1.UnattestedTaint+":NoSchedule. Add it to registerWithTaints in the kubelet's configuration.")
	return objects
}

// FindNodePolicies fails with NotFound or Forbidden unless they are installed for the client's namespace.
func FindNodePolicies(ctx context.Context, c *kube.Client) error {
	for _, name := range []string{approvalPolicy, taintPolicy} {
		key, binding := client.ObjectKey{Name: name}, &admissionv1.ValidatingAdmissionPolicyBinding{}
		if err := cmp.Or(c.Get(ctx, key, binding), c.Get(ctx, key, &admissionv1.ValidatingAdmissionPolicy{})); err != nil {
			return err
		} else if ref := binding.Spec.ParamRef; ref == nil || ref.Namespace != c.Namespace {
			return apierrors.NewNotFound(admissionv1.Resource("validatingadmissionpolicybindings"), name)
		}
	}
	return nil
}
