package manifests

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	admissionac "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	rbacv1ac "k8s.io/client-go/applyconfigurations/rbac/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
)

// collectors delete what has lost its owner or its namespace. Which name they have depends
// on the controller manager's --use-service-account-credentials.
const collectors = `["system:kube-controller-manager", "system:serviceaccount:kube-system:generic-garbage-collector", ` +
	`"system:serviceaccount:kube-system:namespace-controller"]`

// GuardNames are those of the policies, and of their bindings.
func GuardNames(namespace string) [4]string {
	return [...]string{"tec-guard-cluster." + namespace, "tec-guard-secrets." + namespace, "tec-guard-namespace." + namespace, "tec-guard-approver." + namespace}
}

const backUpFirst = "Back up first: tec backup --recipient AGE_KEY FILE."

// guard returns the admission policies that refuse a deletion which would destroy keys, or an approval in another's name, with
// their bindings. They belong to no namespace, so each name ends in the installation's.
//
// The namespace and the CRDs carry no mark of their own, which would take cluster-wide rights
// to keep. Their policy reads the cluster object's, as its parameter.
func guard(namespace string) []runtime.ApplyConfiguration {
	holdsKeys := metav1ac.LabelSelector().WithMatchLabels(map[string]string{v1alpha1.HoldsKeysLabel: "true"})
	precious := metav1ac.LabelSelector().WithMatchExpressions(metav1ac.LabelSelectorRequirement().
		WithKey(v1alpha1.RoleLabel).WithOperator(metav1.LabelSelectorOpIn).WithValues(string(v1alpha1.RoleDiskKey), string(v1alpha1.RoleCA),
		string(v1alpha1.RoleBackupSigner), string(v1alpha1.RoleRetainedKey), string(v1alpha1.RoleRetained)))
	const own = `oldObject.metadata.name == params.metadata.namespace`
	const ours = `oldObject.metadata.name.endsWith(".` + v1alpha1.Group + `")`

	cluster := refuse("oldObject", "tecluster", "This cluster object has released or retained disk keys. Deleting it destroys them, and no node boots again.").
		WithMatchConstraints(admissionac.MatchResources().WithObjectSelector(holdsKeys).WithResourceRules(matching(admissionv1.Delete, v1alpha1.Group, clusters)))
	secret := refuse("oldObject", "secret", "This Secret is a disk key, the CA or the backups' signer, and nodes cannot boot or recover without it. To retire a node, delete its Machine, or use tec erase.").
		WithMatchConstraints(admissionac.MatchResources().WithObjectSelector(precious).WithResourceRules(matching(admissionv1.Delete, "", "secrets")))
	container := refuse("params", "tecluster", "Released disk keys would go with this, and no node would boot again.").
		WithParamKind(admissionac.ParamKind().WithAPIVersion(v1alpha1.GroupVersion.String()).WithKind(v1alpha1.ClusterKind)).
		WithMatchConstraints(admissionac.MatchResources().
			WithResourceRules(matching(admissionv1.Delete, "", "namespaces"), matching(admissionv1.Delete, "apiextensions.k8s.io", "customresourcedefinitions"))).
		WithMatchConditions(admissionac.MatchCondition().WithName("holds-the-keys").
			WithExpression(`request.resource.resource == "namespaces" ? ` + own + ` : ` + ours)).
		// Once the CRDs have gone the parameter cannot be read, and that must hold up no other deletion.
		WithFailurePolicy(admissionv1.Ignore)

	var objects []runtime.ApplyConfiguration
	add := func(name string, policy *admissionac.ValidatingAdmissionPolicySpecApplyConfiguration, param *admissionac.ParamRefApplyConfiguration) {
		objects = append(objects,
			admissionac.ValidatingAdmissionPolicy(name).WithSpec(policy),
			admissionac.ValidatingAdmissionPolicyBinding(name).WithSpec(admissionac.ValidatingAdmissionPolicyBindingSpec().
				WithPolicyName(name).WithValidationActions(admissionv1.Deny).WithParamRef(param)))
	}
	names := GuardNames(namespace)
	add(names[0], cluster, nil)
	add(names[1], secret, nil)
	add(names[2], container,
		admissionac.ParamRef().WithNamespace(namespace).WithSelector(holdsKeys).WithParameterNotFoundAction(admissionv1.AllowAction))
	add(names[3], inOwnName(), nil)
	// The operator's only right outside its namespace, so that Hardened can report a missing guard.
	reader := "tec-guard." + namespace
	return append(objects,
		rbacv1ac.ClusterRole(reader).WithRules(rbacv1ac.PolicyRule().WithAPIGroups(admissionv1.GroupName).WithVerbs("get").
			WithResources("validatingadmissionpolicies", "validatingadmissionpolicybindings").WithResourceNames(names[:]...)),
		rbacv1ac.ClusterRoleBinding(reader).WithRoleRef(rbacv1ac.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("ClusterRole").WithName(reader)).
			WithSubjects(rbacv1ac.Subject().WithKind(rbacv1.ServiceAccountKind).WithName(component.OperatorName).WithNamespace(namespace)))
}

// inOwnName lets nobody approve an image in another's name, or widen another's approval. Whoever may read
// the keys is exempt, since a restore puts an image back under its approver's name.
func inOwnName() *admissionac.ValidatingAdmissionPolicySpecApplyConfiguration {
	own := func(unless, message string) *admissionac.ValidationApplyConfiguration {
		return admissionac.Validation().WithReason(metav1.StatusReasonForbidden).WithMessageExpression(message).
			WithExpression(unless + ` || !has(object.spec.approvedBy) || object.spec.approvedBy == request.userInfo.username || ` +
				`authorizer.group("").resource("secrets").namespace(request.namespace).check("get").allowed()`)
	}
	return admissionac.ValidatingAdmissionPolicySpec().
		WithMatchConstraints(admissionac.MatchResources().WithResourceRules(matching(admissionv1.Create, v1alpha1.Group, images).WithOperations(admissionv1.Update))).
		WithValidations(
			own(`oldObject != null`, `"spec.approvedBy must be your own name: " + request.userInfo.username`),
			own(`oldObject == null || oldObject.spec.?trustLabel.orValue(false) || !object.spec.?trustLabel.orValue(false)`,
				`object.spec.approvedBy + " approved this image without trustLabel; approve it in your own name, with another --name"`))
}

func matching(operation admissionv1.OperationType, group, resource string) *admissionac.NamedRuleWithOperationsApplyConfiguration {
	return admissionac.NamedRuleWithOperations().WithOperations(operation).WithAPIGroups(group).WithAPIVersions("*").WithResources(resource)
}

// refuse lets through the collectors, and whatever is confirmed on the marked object.
func refuse(marked, kind, why string) *admissionac.ValidatingAdmissionPolicySpecApplyConfiguration {
	meta := marked + ".metadata"
	return admissionac.ValidatingAdmissionPolicySpec().WithValidations(admissionac.Validation().
		WithExpression(fmt.Sprintf(`request.userInfo.username in %s || (has(%[2]s.annotations) && %[3]q in %[2]s.annotations && %[2]s.annotations[%[3]q] == "true")`,
			collectors, meta, v1alpha1.ConfirmDeleteAnnotation)).
		WithMessageExpression(fmt.Sprintf(`"%s %s To confirm: kubectl annotate %s " + %[4]s.name + " -n " + %[4]s.namespace + " %[5]s=true"`,
			why, backUpFirst, kind, meta, v1alpha1.ConfirmDeleteAnnotation)).
		WithReason(metav1.StatusReasonForbidden))
}
