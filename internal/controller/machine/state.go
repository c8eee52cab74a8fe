package machine

import (
	"context"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// completed adds to the state what the servers would have recorded, for a Machine that an administrator
// has made, or that an earlier operator has left. cluster may be nil.
func completed(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine, key keys.State, cluster *kube.Cluster) (v1alpha1.MachineState, error) {
	state := m.State()
	// The key has only just been made, and the broker serves none that is not on record.
	if state.New = state.New || (m.Status.Key == nil && key.OK && key.Record.GeneratedFor == m.UID); cluster == nil {
		return state, nil
	}
	if state.Scheme == "" && key.OK {
		schemes, err := fleet.ReadSchemes(ctx, p, cluster)
		if err != nil {
			return state, err
		}
		state.Scheme = schemes.Of(state)
	}
	if state.Proven == nil && m.Status.LastBoot != nil && kube.ReasonOf(m.Status.Conditions, v1alpha1.Attested) == v1alpha1.ReasonKeyReleased {
		var images v1alpha1.ApprovedImageList
		if err := p.Peek(ctx, &images); err != nil {
			return state, err
		}
		state.Proven = release.Inherited(bootpolicy.Of(kube.Pointers(images.Items), cluster.Spec.BootPolicy).Judge(m.Status.LastBoot))
	}
	return state, nil
}
