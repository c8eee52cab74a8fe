package audit

import (
	"errors"
	"fmt"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest"
	"github.com/tecoperator/tec-operator/internal/attest/azure"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Boot verifies the evidence as of the record's time: that the key which the record names signed these registers, in
// answer to its session's challenge, and that the boot's digests give them. It returns that boot.
func (r Record) Boot(e *Evidence, roots azure.Roots) (_ *v1alpha1.BootRecord, err error) {
	var proof *attest.Proof
	switch {
	case e == nil || e.Boot == nil:
		return nil, errors.New("it has no evidence; the replica that the node attested to has that, in its own stream")
	case e.TPM != nil:
		proof, err = attest.TPM(&kbs.AttestRequest{RuntimeData: e.RuntimeData, Evidence: kbs.Evidence{Primary: *e.TPM, Additional: e.Additional}}, r.Session)
	default:
		req := &kbs.VMAttestRequest{RuntimeData: e.RuntimeData}
		req.Evidence.Primary, req.Evidence.Additional = e.VM, e.Additional
		proof, err = attest.VM(roots, e.VMKind, req, r.Session, r.Time)
	}
	if err != nil {
		return nil, err
	} else if proof.Signer() != r.AK {
		return nil, fmt.Errorf("its quote is signed by %s, and not by the key that it names", proof.Signer())
	}
	return e.Boot, proof.Covers(e.Boot)
}
