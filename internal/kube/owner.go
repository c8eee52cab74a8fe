package kube

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// RefTo is the reference that child should hold to one of our objects: a
// controller reference, unless the child has another controller.
func RefTo(owner client.Object, child metav1.Object) metav1.OwnerReference {
	ref := *metav1.NewControllerRef(owner, v1alpha1.GroupVersion.WithKind(KindOf(owner)))
	if other := metav1.GetControllerOfNoCopy(child); other != nil && other.UID != ref.UID {
		ref.Controller = nil
	}
	return ref
}

// SetOwner adds or corrects child's reference to owner, and keeps all others.
func SetOwner(child metav1.Object, owner client.Object) {
	ref, refs := RefTo(owner, child), child.GetOwnerReferences()
	if i := slices.IndexFunc(refs, func(r metav1.OwnerReference) bool { return r.UID == ref.UID }); i >= 0 {
		refs[i] = ref
	} else {
		refs = append(refs, ref)
	}
	child.SetOwnerReferences(refs)
	if KindOf(owner) == v1alpha1.ClusterKind {
		v1alpha1.SetAdoptedBy(child, ref.UID)
	}
}

// DropOwners removes the references that match.
func DropOwners(child metav1.Object, match func(metav1.OwnerReference) bool) {
	child.SetOwnerReferences(slices.DeleteFunc(child.GetOwnerReferences(), match))
}

// OwnedBy reports whether child holds any reference to the owner.
func OwnedBy(child metav1.Object, owner types.UID) bool {
	return slices.ContainsFunc(child.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner })
}

// IsKind reports whether a reference points at one of our objects of that kind.
func IsKind(ref *metav1.OwnerReference, kind string) bool {
	return ref != nil && ref.Kind == kind && ref.APIVersion == v1alpha1.GroupVersion.String()
}
