package broker

import (
	"context"
	"encoding/json"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// collateralWait is how long a request waits for a vendor.
const collateralWait = 15 * time.Second

// vmRequest is an attest request of a confidential VM.
type vmRequest struct {
	RuntimeData kbs.RuntimeData `json:"runtime-data"`
	Evidence    struct {
		Primary    json.RawMessage `json:"primary_evidence"`
		Additional string          `json:"additional_evidence"`
	} `json:"tee-evidence"`
}

// legacyRequest is the same in kbs.LegacyVersion.
type legacyRequest struct {
	Key      kbs.PublicKey   `json:"tee-pubkey"`
	Evidence json.RawMessage `json:"tee-evidence"`
}

// vmAnswer is either, with the digests that its quote may hold.
type vmAnswer struct {
	key        kbs.PublicKey
	evidence   []byte
	reportData [][]byte
}

func readVMAnswer(x exchange, s session) (vmAnswer, *refusal) {
	if s.Legacy {
		var req legacyRequest
		refused := readBody(x, maxAttestBody, &req)
		return vmAnswer{req.Key, req.Evidence, kbs.LegacyReportData(kbs.RuntimeData{Nonce: s.Nonce, Key: req.Key})}, refused
	}
	var req vmRequest
	if refused := readBody(x, maxAttestBody, &req); refused != nil {
		return vmAnswer{}, refused
	}
	if req.RuntimeData.Nonce != s.Nonce {
		return vmAnswer{}, unauthorized(kbs.AttestationError, "the evidence is stale: its nonce is not this session's challenge")
	}
	return vmAnswer{req.RuntimeData.Key, req.Evidence.Primary, [][]byte{kbs.ReportData(kbs.DefaultHash, req.RuntimeData, req.Evidence.Additional)}}, nil
}

// attestVM is attest for a confidential VM. Its key need not be known yet: only the
// request for a resource names the Machine.
func (b *Broker) attestVM(x exchange, s session) *refusal {
	req, refused := readVMAnswer(x, s)
	if refused != nil {
		return refused
	}
	if _, err := req.key.Recipient(); err != nil {
		return unauthorized(kbs.AttestationError, err.Error())
	}
	vm, err := b.vms.Verify(s.VM, req.evidence, req.reportData...)
	if err != nil {
		return unauthorized(kbs.AttestationError, err.Error())
	}
	ak := vm.Quote.Signer()
	if rules := b.index.Policy(); rules.NeedsVendor(vm.Launch) {
		ctx, cancel := context.WithTimeout(x.r.Context(), collateralWait)
		defer cancel()
		if err := vm.Consult(ctx, rules.Collateral()); err != nil {
			return unavailable("The broker lacks the vendor's collateral, which is no fault of this node: "+err.Error()+
				". Try again, or supply it in spec.bootPolicy.confidentialVMs.collateral.documents.").by(ak, v1alpha1.ReasonCollateralUnavailable)
		}
	}
	booted := evidence.Record(vm.Quote, nil)
	booted.ConfidentialVM = vm.Launch
	return b.judge(x, s, ak, req.key, booted, b.index.MachinesOfVTPM(ak))
}
