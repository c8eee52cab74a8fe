package tpm

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Extend extends a register of the SHA-256 bank.
func (t *TPM) Extend(index uint32, digest [sha256.Size]byte) error {
	_, err := tpm2.PCRExtend{
		PCRHandle: tpm2.AuthHandle{Handle: tpm2.TPMHandle(index), Auth: tpm2.PasswordAuth(nil)},
		Digests:   tpm2.TPMLDigestValues{Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: digest[:]}}},
	}.Execute(t)
	if err != nil {
		return fmt.Errorf("extending PCR %d: %w", index, err)
	}
	return nil
}

func selection(bitmap []byte) tpm2.TPMLPCRSelection {
	return tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{{Hash: tpm2.TPMAlgSHA256, PCRSelect: bitmap}}}
}

// Quote signs PCR 0 to 23 and the given data with the attestation key.
func (t *TPM) Quote(data []byte) (kbs.TPMEvidence, error) {
	ak, err := t.attestationKey()
	if err != nil {
		return kbs.TPMEvidence{}, err
	}
	// The values are read after the quote, and IMA may extend a register in between.
	for range 5 {
		quote, err := t.quote(ak, data)
		if err != nil {
			return kbs.TPMEvidence{}, fmt.Errorf("the TPM cannot make a quote: %w", err)
		}
		values, digest, err := t.readPCRs()
		if err != nil {
			return kbs.TPMEvidence{}, err
		}
		if message := quote.Quoted.Bytes(); bytes.HasSuffix(message, digest) {
			return kbs.TPMEvidence{
				AKPublic: ak.der,
				Quote:    kbs.TPMQuote{Message: message, Signature: tpm2.Marshal(quote.Signature), PCRs: values},
			}, nil
		}
	}
	return kbs.TPMEvidence{}, errors.New("the TPM's registers keep changing between a quote and their reading")
}

func (t *TPM) quote(ak *key, data []byte) (quote *tpm2.QuoteResponse, err error) {
	err = t.with(ak, func(signer tpm2.AuthHandle) error {
		quote, err = tpm2.Quote{
			SignHandle:     signer,
			QualifyingData: tpm2.TPM2BData{Buffer: data},
			InScheme:       tpm2.TPMTSigScheme{Scheme: tpm2.TPMAlgNull},
			PCRSelect:      selection([]byte{0xff, 0xff, 0xff}),
		}.Execute(t)
		return err
	})
	return quote, err
}

// PCRs gives the SHA-256 bank, in hex.
func (t *TPM) PCRs() ([]string, error) {
	values, _, err := t.readPCRs()
	return values, err
}

// readPCRs returns the values in hex, and the digest that a quote of them ends with.
func (t *TPM) readPCRs() (values []string, digest []byte, err error) {
	all := sha256.New()
	for len(values) < kbs.PCRCount {
		// A TPM answers with as many as it likes, lowest first.
		bitmap := make([]byte, kbs.PCRCount/8)
		for i := len(values); i < kbs.PCRCount; i++ {
			bitmap[i/8] |= 1 << (i % 8)
		}
		read, err := tpm2.PCRRead{PCRSelectionIn: selection(bitmap)}.Execute(t)
		if err != nil {
			return nil, nil, fmt.Errorf("reading the TPM's registers: %w", err)
		}
		if len(read.PCRValues.Digests) == 0 {
			return nil, nil, errors.New("the TPM has no active SHA-256 bank; turn it on in the firmware's settings")
		}
		for _, value := range read.PCRValues.Digests {
			values = append(values, hex.EncodeToString(value.Buffer))
			all.Write(value.Buffer)
		}
	}
	return values, all.Sum(nil), nil
}
