package manifests

import (
	rbacv1ac "k8s.io/client-go/applyconfigurations/rbac/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
)

type rule = rbacv1ac.PolicyRuleApplyConfiguration

func allow(group string, verbs []string, resources ...string) *rule {
	return rbacv1ac.PolicyRule().WithAPIGroups(group).WithResources(resources...).WithVerbs(verbs...)
}

const (
	clusters = "trustedexecutionclusters"
	images   = "approvedimages"
	sources  = "imagesources"
	machines = "machines"
	keys     = "attestationkeys"
)

var (
	read   = []string{"get", "list", "watch"}
	follow = []string{"list", "watch"}
	// Changing an object's owners needs the right to delete it.
	manage = []string{"get", "list", "watch", "create", "patch", "delete"}
	create = []string{"create"}
	patch  = []string{"patch"}
	// A reference that blocks its owner's deletion needs this on OWNER/finalizers.
	block = []string{"update"}
)

// role is what one ServiceAccount may do, in its own namespace alone.
type role struct {
	account string
	rules   []*rule
}

func roles() []role {
	const tec = v1alpha1.Group
	tokens := func(verbs ...string) *rule {
		return allow("", verbs, "configmaps").WithResourceNames(component.JoinTokens)
	}
	return []role{
		{component.OperatorName, []*rule{
			allow(tec, []string{"get", "list", "watch", "patch"}, clusters),
			allow(tec, manage, images, machines, keys),
			allow(tec, []string{"get", "list", "watch", "patch", "delete"}, sources),
			allow(tec, patch, clusters+"/status", images+"/status", sources+"/status", machines+"/status", keys+"/status"),
			allow(tec, block, clusters+"/finalizers", images+"/finalizers", sources+"/finalizers", machines+"/finalizers", keys+"/finalizers"),
			allow("", manage, "secrets", "configmaps", "services"),
			allow("apps", manage, "deployments"),
			allow("batch", manage, "jobs"),
			allow("", follow, "pods"),
			allow("", []string{"create", "patch"}, "events"),
			allow("coordination.k8s.io", []string{"get", "create", "update"}, "leases"),
		}},
		{component.Measure, nil},
		{component.Broker.ServiceAccount, []*rule{
			allow(tec, follow, clusters, images, machines, keys),
			allow(tec, patch, machines, machines+"/status"),
			allow("", follow, "secrets"),
			allow("", create, "events"),
			tokens("get", "patch"),
		}},
		{component.Register.ServiceAccount, []*rule{
			allow(tec, read, clusters),
			allow(tec, block, clusters+"/finalizers"),
			allow(tec, []string{"list", "watch"}, images),
			allow(tec, []string{"create", "list", "watch"}, machines),
			tokens("get"),
		}},
		{component.AKRegister.ServiceAccount, []*rule{
			allow(tec, read, clusters),
			allow(tec, block, clusters+"/finalizers", machines+"/finalizers"),
			allow(tec, []string{"get"}, machines),
			allow(tec, patch, machines+"/status"),
			allow(tec, []string{"get", "list", "watch", "create", "patch"}, keys),
			allow("", []string{"get"}, "secrets").WithResourceNames(component.ChallengeSecret),
			tokens("get", "patch"),
		}},
	}
}
