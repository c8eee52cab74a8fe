package e2e

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// FixedChildren are what every cluster object owns.
var FixedChildren = []string{
	"ConfigMap/trustee-rv-data", "Secret/tec-session-key", "Secret/tec-challenge-key", "Secret/tec-backup-signer",
	"Deployment/trustee-deployment", "Deployment/register-server", "Deployment/attestation-key-register",
	"Service/kbs-service", "Service/register-server", "Service/attestation-key-register",
}

// NameOf is KIND/NAME.
func NameOf(obj client.Object) string { return kube.KindOf(obj) + "/" + obj.GetName() }

// Inventory is everything in the namespace that the operator might touch, by KIND/NAME.
func (e *Env) Inventory() map[string]client.Object {
	all := map[string]client.Object{}
	for _, l := range []client.ObjectList{
		&v1alpha1.TrustedExecutionClusterList{}, &v1alpha1.ApprovedImageList{}, &v1alpha1.ImageSourceList{}, &v1alpha1.MachineList{}, &v1alpha1.AttestationKeyList{},
		&corev1.SecretList{}, &corev1.ConfigMapList{}, &corev1.ServiceList{}, &appsv1.DeploymentList{},
	} {
		e.Must(meta.EachListItem(List(e, l), func(item runtime.Object) error {
			obj := item.(client.Object) //nolint:forcetypeassert // as every item of these lists is
			all[NameOf(obj)] = obj
			return nil
		}))
	}
	return all
}

// AwaitOnly waits until the namespace holds just these.
func (e *Env) AwaitOnly(names ...string) {
	e.Helper()
	e.Await(func() error {
		all := e.Inventory()
		for name, obj := range all {
			if !slices.Contains(names, name) {
				return fmt.Errorf("%s is left, with the finalizers %v", name, obj.GetFinalizers())
			}
		}
		if len(all) != len(names) {
			return fmt.Errorf("some of %v are gone", names)
		}
		return nil
	})
}

// Controls reports whether owner is the child's controller, and blocks on its deletion.
func Controls(owner, child client.Object) bool {
	ref := metav1.GetControllerOf(child)
	return ref != nil && ref.UID == owner.GetUID() && ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion
}

// AwaitControlled waits until owner controls each of the children.
func (e *Env) AwaitControlled(owner client.Object, children ...client.Object) {
	e.Helper()
	for _, child := range children {
		e.Until(child, "controlled by "+NameOf(owner), func() bool { return Controls(owner, child) })
	}
}

// OtherOwner makes an object that is not ours, and returns a reference to it.
func (e *Env) OtherOwner(name string, controller bool) metav1.OwnerReference {
	cm := e.ConfigMap(name)
	e.Create(cm)
	return metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: name, UID: cm.UID, Controller: &controller}
}
