package kube

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Configuration is one of client-go's apply configurations.
type Configuration[C any] interface {
	runtime.ApplyConfiguration
	WithResourceVersion(version string) C
}

// Apply writes want by server-side apply, unless the fields that we own in have
// are already the same. have is the child as read, or empty if there is none.
// extract is client-go's function for that kind. owner, unless nil, is confirmed
// before the write.
//
// Conflicts are forced: someone who edits a field of ours takes it over, and this
// takes it back. Fields that want leaves out stay with their managers.
func Apply[O client.Object, C Configuration[C]](
	ctx context.Context, p *Pass, owner client.Object, have O, want C, extract func(O, string) (C, error),
) error {
	if have.GetResourceVersion() != "" {
		owned, err := extract(have, string(OperatorManager))
		if err != nil {
			return err
		}
		if equality.Semantic.DeepEqual(owned, want) {
			return nil
		}
		want = want.WithResourceVersion(have.GetResourceVersion())
	}
	c, err := p.Live()
	if err != nil {
		return err
	}
	if owner != nil {
		if err := p.Confirm(ctx, owner); err != nil {
			return err
		}
	}
	if err := c.Apply(ctx, want, client.ForceOwnership); err != nil {
		return fmt.Errorf("applying a %s: %w", KindOf(have), err)
	}
	return nil
}

// RoleLabels are the labels of a Secret or ConfigMap of ours.
func RoleLabels(role v1alpha1.Role) map[string]string {
	return map[string]string{v1alpha1.RoleLabel: string(role)}
}

// RoleOf reads that label.
func RoleOf(obj metav1.Object) v1alpha1.Role {
	return v1alpha1.Role(obj.GetLabels()[v1alpha1.RoleLabel])
}

// ApplyRef spells an owner reference for an apply configuration.
func ApplyRef(ref metav1.OwnerReference) *metav1ac.OwnerReferenceApplyConfiguration {
	return &metav1ac.OwnerReferenceApplyConfiguration{
		APIVersion: &ref.APIVersion, Kind: &ref.Kind, Name: &ref.Name, UID: &ref.UID,
		Controller: ref.Controller, BlockOwnerDeletion: ref.BlockOwnerDeletion,
	}
}
