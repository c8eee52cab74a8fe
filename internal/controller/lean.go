package controller

import (
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// lean shrinks the objects that the cache holds for each node. Only server-side apply reads
// managedFields, and of these kinds only the Secrets that belong to no node need them there.
func lean() toolscache.TransformFunc {
	var events fleet.SharedEvents
	return func(item any) (any, error) {
		obj, ok := item.(client.Object)
		if !ok || obj.GetManagedFields() == nil {
			return item, nil // it may be in the cache already, where nothing may change it
		}
		switch o := obj.(type) {
		case *corev1.Secret:
			if role := kube.RoleOf(o); role != v1alpha1.RoleDiskKey && role != v1alpha1.RoleAttestationKey && !keys.IsRetained(o) {
				return item, nil
			}
		case *corev1.Node:
			o.Annotations, o.Status = nil, corev1.NodeStatus{Addresses: o.Status.Addresses}
		case *v1alpha1.Machine:
			o.Status.LastBoot = events.Share(o.Status.LastBoot)
		}
		obj.SetManagedFields(nil)
		return item, nil
	}
}
