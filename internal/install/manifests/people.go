package manifests

import (
	rbacv1ac "k8s.io/client-go/applyconfigurations/rbac/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// viewing covers the fleet and the pods that serve it. No log or event holds a key.
func viewing() []*rule {
	return []*rule{
		allow(v1alpha1.Group, read, clusters, images, sources, machines, keys),
		allow("", read, "configmaps", "events", "pods", "services"),
		allow("", []string{"get"}, "pods/log"),
		allow("apps", read, "deployments"),
		allow("batch", read, "jobs"),
		allow("coordination.k8s.io", read, "leases"),
	}
}

func viewer(namespace string) *rbacv1ac.RoleApplyConfiguration {
	return rbacv1ac.Role("tec-viewer", namespace).WithRules(viewing()...)
}

// approver can approve and revoke images, as a pipeline does. It cannot change the cluster object, which could send it every key.
func approver(namespace string) *rbacv1ac.RoleApplyConfiguration {
	return rbacv1ac.Role("tec-approver", namespace).WithRules(
		allow(v1alpha1.Group, read, clusters, machines, keys), allow(v1alpha1.Group, manage, images, sources))
}

// admin can use every verb of tec. Backups need the Secrets, and so every disk key.
func admin(namespace string) *rbacv1ac.RoleApplyConfiguration {
	const tec = v1alpha1.Group
	write := []string{"create", "update", "patch", "delete"}
	return rbacv1ac.Role("tec-admin", namespace).WithRules(viewing()...).WithRules(
		allow(tec, write, clusters, images, sources, machines, keys),
		allow(tec, []string{"update", "patch"}, clusters+"/status", images+"/status", sources+"/status", machines+"/status", keys+"/status"),
		allow(tec, block, clusters+"/finalizers", images+"/finalizers", sources+"/finalizers", machines+"/finalizers", keys+"/finalizers"),
		allow("", read, "secrets"),
		allow("", write, "secrets", "configmaps"))
}
