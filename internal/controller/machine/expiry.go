package machine

import (
	"context"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const (
	// spareTTL is far longer than Ignition takes from its config to registering a key.
	spareTTL = time.Hour
	// startGrace lets nodes ask again, if the servers were away with the operator.
	startGrace = 5 * time.Minute
)

// mayExpire asks for more than the label, which comes back with a restored copy of the Machine.
func (r *reconciler) mayExpire(m *v1alpha1.Machine) bool {
	return r.pendingTTL > 0 && m.Pending() && m.KeyIsItsOwn() && m.Status.LastAttestationTime == nil
}

// isSpare reports whether Ignition has fetched the Machine's config and done nothing with it,
// as when it reboots for kernel arguments.
func isSpare(m *v1alpha1.Machine) bool {
	return m.State().Ignition && m.Status.Binding == nil && m.Status.LastRequestTime == nil
}

// lifetime is the age at which the Machine expires.
func (r *reconciler) lifetime(m *v1alpha1.Machine, spare bool) time.Duration {
	if last := m.Status.LastRequestTime; last != nil {
		return last.Sub(m.CreationTimestamp.Time) + 2*m.RequestLag() + r.pendingTTL
	} else if spare {
		return min(spareTTL, r.pendingTTL)
	}
	return r.pendingTTL
}

// expire deletes a Machine whose node has gone away without its key.
func (r *reconciler) expire(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine) (time.Duration, error) {
	if !r.mayExpire(m) {
		return 0, nil
	} else if left := min(startGrace, r.pendingTTL) - time.Since(r.started); left > 0 {
		return left, nil
	}
	spare, age := isSpare(m), time.Since(m.CreationTimestamp.Time)
	if spare && age >= spareTTL && age < r.pendingTTL {
		// Only a later node's success shows that this one's could have registered.
		var all v1alpha1.MachineList
		later := func(other v1alpha1.Machine) bool {
			return other.Status.Binding != nil && m.CreationTimestamp.Before(&other.CreationTimestamp)
		}
		if err := p.Peek(ctx, &all); err != nil || !slices.ContainsFunc(all.Items, later) {
			return min(spareTTL, r.pendingTTL-age), err
		}
	}
	return p.Expire(ctx, m, r.lifetime(m, spare))
}
