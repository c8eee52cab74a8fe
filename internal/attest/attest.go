// Package attest turns a node's answer to a challenge into a Proof. It and the packages below it only verify,
// and do no I/O. The packages under policy decide whether what is proven is acceptable.
package attest

import (
	"errors"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/azure"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Proof is verified evidence: the holder of an attestation key quoted these registers in answer
// to one challenge, and named the key that secrets are to be encrypted to. Only TPM and VM make
// one. It does not say that the attestation key is trusted, or that the boot is approved.
type Proof struct {
	quote     *evidence.Quote
	log       []byte
	files     [][]byte
	vm        *azure.VM
	nonce     string
	recipient kbs.PublicKey
	// additional is the node's own addition to what the quote covers.
	additional string
}

// TPM verifies a TPM's answer to the challenge nonce.
func TPM(req *kbs.AttestRequest, nonce string) (*Proof, error) {
	digest, err := reportData(req.RuntimeData, req.Evidence.Additional, nonce)
	if err != nil {
		return nil, err
	}
	quote, err := evidence.Verify(req.Evidence.Primary, digest)
	if err != nil {
		return nil, err
	}
	return &Proof{
		quote: quote, log: req.Evidence.Primary.EventLog, files: req.Evidence.Primary.BootFiles,
		nonce: nonce, recipient: req.RuntimeData.Key, additional: req.Evidence.Additional,
	}, nil
}

// VM verifies a confidential VM's answer.
func VM(roots azure.Roots, kind v1alpha1.VMKind, req *kbs.VMAttestRequest, nonce string, now time.Time) (*Proof, error) {
	digest, err := reportData(req.RuntimeData, req.Evidence.Additional, nonce)
	if err != nil {
		return nil, err
	}
	vm, err := roots.Verify(kind, req.Evidence.Primary, digest, now)
	if err != nil {
		return nil, err
	}
	return &Proof{quote: vm.Quote(), vm: vm, nonce: nonce, recipient: req.RuntimeData.Key}, nil
}

// reportData is the digest that the quote must hold.
func reportData(data kbs.RuntimeData, additional, nonce string) ([]byte, error) {
	if data.Nonce != nonce {
		return nil, errors.New("the evidence is stale: its nonce is not this session's challenge")
	}
	_, err := data.Key.Recipient()
	return kbs.ReportData(kbs.DefaultHash, data, additional), err
}

// Signer is the attestation key that signed the quote.
func (p *Proof) Signer() v1alpha1.Fingerprint { return p.quote.Signer() }

// Answers gives the challenge and the session key that the quote covers.
func (p *Proof) Answers() (nonce string, recipient kbs.PublicKey) { return p.nonce, p.recipient }

// VM is the confidential VM around the quote's vTPM, or nil for an ordinary TPM.
func (p *Proof) VM() *azure.VM { return p.vm }

// Covers fails unless a record that was made earlier has the quote's registers, and events that give them.
func (p *Proof) Covers(record *v1alpha1.BootRecord) error { return evidence.Check(p.quote, record) }

// Boot replays the event log against the quote. Each call gives a record of its own, so
// changing one changes nothing that is proven.
func (p *Proof) Boot() *v1alpha1.BootRecord {
	record := evidence.Record(p.quote, p.log, p.files...)
	if record.ID = p.quote.BootID(); p.vm != nil {
		record.ConfidentialVM = p.vm.Launch()
	}
	return record
}
