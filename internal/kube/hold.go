package kube

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// TrusteeManager writes the cluster object's conditions about Trustee.
const TrusteeManager Manager = "tec-trustee"

// HoldRetry is how soon to ask Held again, which costs no request.
const HoldRetry = 250 * time.Millisecond

// Held reports whether an object that is being deleted must keep our finalizer,
// because something outside Kubernetes may still honour it.
func (p *Pass) Held(ctx context.Context, obj client.Object) bool {
	return p.store.Hold != nil && p.store.Hold(ctx, obj.GetUID())
}
