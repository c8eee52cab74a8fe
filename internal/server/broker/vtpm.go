package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// vtpmKey is ownKey for a vTPM. The Machine may be one that is only open to it, and
// then the key may leave only after bindVTPM.
func (b *Broker) vtpmKey(ak v1alpha1.Fingerprint, id string, generation v1alpha1.KeyGeneration) (*fleet.Machine, kbs.DiskKey, *refusal) {
	m := b.index.MachineForVTPM(id, ak, b.now())
	if m == nil {
		// The same answer whether or not that Machine exists, and nothing is recorded on it.
		refused := unauthorized(kbs.PolicyDeny, fmt.Sprintf(
			"This node's vTPM is not bound to machine %.64q, and that Machine is not open to it. If the disk is this node's, "+
				"an administrator can run: tec approve --vtpm MACHINE --fingerprint %s", id, ak))
		if own := b.index.MachinesOfVTPM(ak); len(own) > 0 {
			return nil, kbs.DiskKey{}, refused.by(ak, v1alpha1.ReasonForeignKeyRequested, own...)
		}
		return nil, kbs.DiskKey{}, refused.by(ak, v1alpha1.ReasonVTPMNotBound)
	}
	key, ok := b.index.DiskKey(m, generation)
	if !ok {
		refused := keyUnavailable(m, ak, generation)
		if !m.VTPM.Held {
			refused.machines = nil
		}
		return nil, kbs.DiskKey{}, refused
	}
	return m, key, nil
}

// onRecord leaves out a Machine to which the vTPM that is asking is still a stranger.
func onRecord(m *fleet.Machine, vtpm bool) []*fleet.Machine {
	if vtpm && !m.VTPM.Held {
		return nil
	}
	return []*fleet.Machine{m}
}

// bindVTPM records the key on a Machine that is open to it, and returns the Machine
// as it then is. The write holds only if the Machine is as we judged it, so of two
// vTPMs, or of a vTPM and a first release, exactly one wins.
func (b *Broker) bindVTPM(ctx context.Context, m *fleet.Machine, ak v1alpha1.Fingerprint, generation v1alpha1.KeyGeneration) (*fleet.Machine, *refusal) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for uid := m.UID; !m.VTPM.Held; {
		err := b.recorder.markVTPM(ctx, m, ak)
		if err == nil {
			b.log.LogAttrs(ctx, slog.LevelInfo, "bound a vTPM", slog.String("machine", m.Name), slog.String("ak", string(ak)))
		} else if !apierrors.IsConflict(err) {
			b.log.Error("cannot bind a vTPM", "machine", m.Name, "error", err)
			return nil, unavailable("the broker cannot record this node's vTPM, so it keeps the key; try again").by(ak, "")
		}
		// Whoever won, the index says so next.
		b.index.Await(ctx, func() bool {
			now := b.index.Machine(m.Name)
			return now == nil || now.ResourceVersion != m.ResourceVersion
		})
		var refused *refusal
		if m, _, refused = b.vtpmKey(ak, m.ID, generation); refused != nil {
			return nil, refused
		} else if m.UID != uid {
			return nil, unavailable("the Machine was replaced during this request; try again").by(ak, "")
		}
	}
	return m, nil
}

func (r *recorder) markVTPM(ctx context.Context, m *fleet.Machine, ak v1alpha1.Fingerprint) error {
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%q,%q:null}}}`,
		m.ResourceVersion, v1alpha1.VTPMAnnotation, ak, v1alpha1.VTPMWindowAnnotation)
	return r.client.Patch(ctx, r.object(m), client.RawPatch(types.MergePatchType, patch))
}

func (offline) markVTPM(context.Context, *fleet.Machine, v1alpha1.Fingerprint) error {
	return errors.New("a broker that serves a snapshot binds no vTPM")
}

// superseded refuses the key that the pin registered, once its Machine has a vTPM.
// Nothing vouches for that key, so it cannot change the Machine's status either.
func superseded(ak v1alpha1.Fingerprint) *refusal {
	return unauthorized(kbs.PolicyDeny, fmt.Sprintf(
		"The attestation key %s gets no disk key: its Machine is bound to a confidential VM's vTPM. Attest with %s or %s evidence.",
		ak, v1alpha1.AzureSNP, v1alpha1.AzureTDX)).by(ak, v1alpha1.ReasonVTPMRequired)
}
