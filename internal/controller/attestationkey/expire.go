package attestationkey

import (
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// expire deletes a key that a node filed for no Machine, so that strangers cannot fill the
// backlog for good. It gives how soon to look again.
func (r *reconciler) expire(ctx context.Context, p *kube.Pass, ak *v1alpha1.AttestationKey, v verdict) (time.Duration, error) {
	// The mark alone is not enough: an inherited key, or an administrator's, can have it too.
	filed := kube.FromNode(ak) && ak.Name == kube.FiledName(ak.Spec.UUID, v.fingerprint)
	if !filed || !v.stray || r.pendingTTL <= 0 {
		return v.again, nil
	}
	if left := time.Until(ak.CreationTimestamp.Add(r.pendingTTL)); left > 0 {
		return left, nil
	}
	c, err := p.Live()
	if err != nil {
		return 0, err
	}
	// If an administrator has given it a Machine since we read it, this conflicts.
	err = c.Delete(ctx, ak, client.Preconditions{UID: &ak.UID, ResourceVersion: &ak.ResourceVersion})
	if client.IgnoreNotFound(err) != nil {
		return 0, fmt.Errorf("expiring the AttestationKey: %w", err)
	}
	log.FromContext(ctx).Info("expired an AttestationKey that names no Machine", "after", r.pendingTTL.String())
	return 0, nil
}
