package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Servers lists the brokers that a node's token should name.
type Servers func(context.Context, v1alpha1.TrustedExecutionClusterSpec) ([]pin.Server, error)

// rotation is the broker's side of one.
type rotation struct {
	*Broker
	cluster *recorder
	servers Servers
}

func (r rotation) routes(mux *http.ServeMux) {
	mux.Handle("GET "+kbs.RotationPath+"{path...}", r.step("rotation", r.entitled(r.plan)))
	mux.Handle("POST "+kbs.RotationPath+"{path...}", r.step("rotation", r.entitled(r.confirm)))
}

// plan names the key that the node should use, under a proof by the one that it holds.
func (r rotation) plan(x exchange, g grant) *refusal {
	m, spec := g.machine, r.index.Spec()
	target, plan := m.Keys.Current, pin.Plan{}
	if next := m.Keys.Next; next != nil && r.servers != nil && !spec.UsesTrustee() {
		if _, present := r.index.DiskKey(m, next.Generation); present {
			servers, err := r.servers(x.r.Context(), spec)
			if err != nil {
				return unavailable("the broker cannot list the servers for the new key: " + err.Error())
			}
			target, plan.Staged, plan.Servers = next, true, servers
		}
	}
	plan.Path, plan.Checksum = kbs.KeyPath(m.ID, int32(target.Generation)), target.Checksum
	body, err := json.Marshal(plan)
	if err != nil {
		return unavailable(err.Error())
	}
	httpd.WriteJSON(x.w, http.StatusOK, g.key.Prove(kbs.PlanPurpose, g.session.Nonce, body))
	return nil
}

// confirm records that the node's disks open with this key, so that the operator retires the last.
func (r rotation) confirm(x exchange, g grant) *refusal {
	var proof kbs.Proven
	if refused := readBody(x, maxAuthBody, &proof); refused != nil {
		return refused
	}
	if !g.key.Proves(kbs.ConfirmPurpose, g.session.Nonce, proof) {
		return unauthorized(kbs.PolicyDeny, "the confirmation was not made with that key, in this session")
	}
	if next := g.machine.Keys.Next; next != nil && next.Generation == g.generation {
		if err := r.cluster.markConfirmed(x.r.Context(), g.machine, g.generation); err != nil {
			r.log.Error("cannot record a confirmation", "machine", g.machine.Name, "error", err)
			return unavailable("the broker cannot record the confirmation, so both keys stay; try again")
		}
		r.log.Info("confirmed", "machine", g.machine.Name, "generation", g.generation)
	}
	x.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (r *recorder) markConfirmed(ctx context.Context, m *fleet.Machine, generation v1alpha1.KeyGeneration) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:"%d"}}}`, m.UID, v1alpha1.KeyConfirmedAnnotation, generation)
	patched := r.object(m)
	if err := r.client.Patch(ctx, patched, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return err
	} else if patched.DeletionTimestamp != nil {
		return errors.New("the Machine is being deleted")
	}
	return nil
}

// keyUnavailable says why a Machine's own key cannot be had.
func keyUnavailable(m *fleet.Machine, ak v1alpha1.Fingerprint, generation v1alpha1.KeyGeneration) *refusal {
	if m.Keys.Retired(generation) {
		// Not recorded: a node that was cut off in a rotation asks once, and goes on to its next slot.
		return (&refusal{status: http.StatusGone, kind: kbs.Retired, detail: fmt.Sprintf(
			"A rotation has retired key %d of %s. If this disk is an old copy, open it with \"tec rescue\" and a backup of its time.", generation, m.Name)}).by(ak, "")
	}
	if m.Pending && m.Keys.Current == nil {
		return unavailable("The boot is approved, but the operator has not yet made this Machine's key; try again. "+
			"If this goes on, check that the operator is running, and the Machine's KeyReady condition.").by(ak, v1alpha1.ReasonKeyUnavailable, m)
	}
	return unavailable("The boot is approved, but the Secret "+generation.Secret(m.ID)+" does not hold this Machine's key. "+
		"Its KeyReady condition says why; if that is true, restore a later backup.").by(ak, v1alpha1.ReasonKeyUnavailable, m)
}
