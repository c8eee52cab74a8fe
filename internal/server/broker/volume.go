package broker

import (
	"encoding/json"
	"net/http"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// reportVolume records the identity of the node's volume. It takes the disk key, and a boot that is still in its initramfs.
func (b *Broker) reportVolume(x *exchange) *refusal {
	var proof kbs.Proven
	if refused := readBody(x, maxAuthBody, &proof); refused != nil {
		return refused
	}
	_, refused := b.grant(x, func(g *release.Grant) *refusal {
		var report kbs.VolumeReport
		if !g.Key.Proves(kbs.VolumePurpose, x.session.Nonce, proof) {
			return fail(kbs.PolicyDeny, "the report was not made with that key, in this session")
		} else if err := json.Unmarshal(proof.Body, &report); err != nil {
			return fail(kbs.InvalidRequest, err.Error())
		}
		identity, err := boot.ParseDigest(report.Identity)
		if err != nil {
			return fail(kbs.InvalidRequest, err.Error())
		}
		return g.Identify(identity)
	})
	if refused == nil {
		x.w.WriteHeader(http.StatusNoContent)
	}
	return refused
}
