package broker

import (
	"encoding/json"
	"net/http"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// planRotation names the key that the node should use, under a proof by the one that it holds.
func (b *Broker) planRotation(x *exchange) *refusal {
	g, refused := b.grant(x, nil)
	if refused != nil {
		return refused
	}
	m, spec := g.Machine, b.index.Spec()
	// By now the node has its root, and so knows its hostname.
	b.recorder.record(m, outcome{at: b.options.Now(), host: x.host()})
	planFor := func(key *v1alpha1.KeyRecord) pin.Plan {
		return pin.Plan{
			Path: kbs.KeyPath(m.Spec.ID, int32(key.Generation)), Checksum: key.Checksum, Recipients: spec.Recovery.Recipients, Volume: string(m.State().Volume),
		}
	}
	plan := planFor(m.Status.Key)
	if next, succession := m.Status.NextKey, b.index.Succession(m); succession != nil && !spec.UsesTrustee() {
		servers, err := b.enrolment.Brokers(x.r.Context(), spec)
		if err != nil {
			return fail(kbs.Unavailable, "the broker cannot list the servers for the new key: "+err.Error())
		}
		// The node may give up its old key only if the new one would outlive the cluster.
		staged := planFor(next)
		if staged.Staged, staged.Servers, staged.Succession = true, servers, succession; m.NextKeyBackedUp() || m.State().ConfirmedKeyGeneration == next.Generation {
			plan = staged
		} else if len(plan.Recipients) > 0 {
			plan.WithCopy = &staged
		}
	}
	body, err := json.Marshal(plan)
	if err != nil {
		return fail(kbs.Unavailable, err.Error())
	}
	httpd.WriteJSON(x.w, http.StatusOK, g.Key.Prove(kbs.PlanPurpose, x.session.Nonce, body))
	return nil
}

// confirmRotation records that the node's disks open with this key, so that the operator retires the last.
func (b *Broker) confirmRotation(x *exchange) *refusal {
	var proof kbs.Proven
	if refused := readBody(x, maxAuthBody, &proof); refused != nil {
		return refused
	}
	g, refused := b.grant(x, func(g *release.Grant) *refusal {
		if !g.Key.Proves(kbs.ConfirmPurpose, x.session.Nonce, proof) {
			return fail(kbs.PolicyDeny, "the confirmation was not made with that key, in this session")
		}
		// A node confirms through its new token, so this shows whether that has the scheme which plans give.
		if planned := component.Scheme(b.index.Spec()); (planned == v1alpha1.HTTPS) == (x.r.TLS != nil) {
			g.Confirm(planned)
		} else {
			g.Confirm("")
		}
		return nil
	})
	if refused == nil {
		b.options.Log.Info("confirmed", "machine", g.Machine.Name, "generation", g.Generation)
		x.w.WriteHeader(http.StatusNoContent)
	}
	return refused
}
