package evidence

import (
	"bytes"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
	"golang.org/x/crypto/cryptobyte"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// ErrStale is returned for a sound quote that answers another challenge.
var ErrStale = errors.New("the quote is stale: it was not made for this challenge and this session key")

// Quote is a verified quote: the holder of the key signed these register values
// in answer to our challenge. Only Verify makes one. It does not say that the key
// is trusted, or that the values are good.
type Quote struct {
	signer v1alpha1.Fingerprint
	counts []byte
	pcrs   [kbs.PCRCount][sha256.Size]byte
}

// Signer is the attestation key that signed the quote.
func (q *Quote) Signer() v1alpha1.Fingerprint { return q.signer }

// BootID changes whenever the TPM's registers are reset.
func (q *Quote) BootID() v1alpha1.BootID { return v1alpha1.BootID(hex.EncodeToString(q.counts)) }

// ResetCount rises by one with each boot. Outside the endorsement hierarchy, a TPM adds a constant to it.
func (q *Quote) ResetCount() uint32 { return binary.BigEndian.Uint32(q.counts) }

// PCR is the value of a register in the SHA-256 bank.
func (q *Quote) PCR(index int32) v1alpha1.Digest {
	return v1alpha1.Digest(hex.EncodeToString(q.pcrs[index][:]))
}

// Verify checks the whole of a node's evidence against the digest that binds it
// to one challenge and one session key.
func Verify(e kbs.TPMEvidence, reportData []byte) (*Quote, error) {
	// Attesters cut the digest to 32 bytes, or, in v0.16, pad it to 64.
	return verify(e, func(extraData []byte) bool {
		return (len(extraData) == 32 || len(extraData) == 64) && bytes.Equal(extraData, kbs.Fit(reportData, len(extraData)))
	})
}

// VerifyWhole is Verify for a vTPM, whose quote holds the whole of the digest.
func VerifyWhole(e kbs.TPMEvidence, reportData []byte) (*Quote, error) {
	return verify(e, func(extraData []byte) bool { return bytes.Equal(extraData, reportData) })
}

func verify(e kbs.TPMEvidence, fresh func(extraData []byte) bool) (*Quote, error) {
	ak, err := ParseAK(e.AKPublic)
	if err != nil {
		return nil, err
	}
	if err := verifySignature(ak, e.Quote.Message, e.Quote.Signature); err != nil {
		return nil, err
	}
	info, err := parseAttest(e.Quote.Message)
	if err != nil {
		return nil, err
	}
	if !fresh(info.extraData) {
		return nil, ErrStale
	}

	if len(e.Quote.PCRs) != kbs.PCRCount {
		return nil, fmt.Errorf("the evidence lists %d PCR values; it needs %d", len(e.Quote.PCRs), kbs.PCRCount)
	}
	q := &Quote{signer: ak.Fingerprint(), counts: info.counts}
	all := sha256.New()
	for i, value := range e.Quote.PCRs {
		if len(value) != 2*sha256.Size {
			return nil, fmt.Errorf("PCR %d is not 64 hex digits", i)
		}
		if _, err := hex.Decode(q.pcrs[i][:], []byte(value)); err != nil {
			return nil, fmt.Errorf("PCR %d is not 64 hex digits", i)
		}
		all.Write(q.pcrs[i][:])
	}
	if !bytes.Equal(all.Sum(nil), info.pcrDigest) {
		return nil, errors.New("the listed PCR values do not give the quote's digest")
	}
	return q, nil
}

// The TPM structures are read with cryptobyte: go-tpm's reflection costs more
// than the signature check, and accepts bytes after the end.

func verifySignature(ak AK, message []byte, signature cryptobyte.String) error {
	var scheme, hash uint16
	var raw cryptobyte.String
	if !signature.ReadUint16(&scheme) || !signature.ReadUint16(&hash) ||
		!signature.ReadUint16LengthPrefixed(&raw) || !signature.Empty() {
		return errors.New("the quote's signature is not a TPMT_SIGNATURE")
	}
	if tpm2.TPMAlgID(scheme) != tpm2.TPMAlgRSASSA || tpm2.TPMAlgID(hash) != tpm2.TPMAlgSHA256 {
		return fmt.Errorf("the quote's signature uses scheme %#04x and hash %#04x; it needs RSASSA and SHA-256", scheme, hash)
	}
	digest := sha256.Sum256(message)
	if rsa.VerifyPKCS1v15(ak.key, crypto.SHA256, digest[:], raw) != nil {
		return errors.New("the quote's signature does not verify with the attestation key")
	}
	return nil
}

type quoteInfo struct {
	extraData, pcrDigest cryptobyte.String
	// counts are resetCount and restartCount. Waking from hibernation raises only the second.
	counts []byte
}

// parseAttest reads a TPMS_ATTEST that holds a TPMS_QUOTE_INFO.
func parseAttest(s cryptobyte.String) (info quoteInfo, err error) {
	const clock, counts, safeAndFirmware = 8, 4 + 4, 1 + 8
	malformed := errors.New("the quote is not a whole TPMS_ATTEST")

	var magic, selections uint32
	var kind, bank uint16
	var signer, selected cryptobyte.String
	if !s.ReadUint32(&magic) || !s.ReadUint16(&kind) {
		return info, malformed
	}
	// A restricted key signs outside data only if it does not start with this.
	if tpm2.TPMGenerated(magic) != tpm2.TPMGeneratedValue {
		return info, fmt.Errorf("the quote's magic is %#08x, so no TPM made it", magic)
	}
	if tpm2.TPMST(kind) != tpm2.TPMSTAttestQuote {
		return info, fmt.Errorf("the signed structure has type %#04x, which is not a quote", kind)
	}
	if !s.ReadUint16LengthPrefixed(&signer) || !s.ReadUint16LengthPrefixed(&info.extraData) ||
		!s.Skip(clock) || !s.ReadBytes(&info.counts, counts) || !s.Skip(safeAndFirmware) || !s.ReadUint32(&selections) {
		return info, malformed
	}
	// The values are numbered by their place in the list, which is true only for
	// this selection. A TPM with more registers has a longer bitmap, ending in zeros.
	if selections != 1 || !s.ReadUint16(&bank) || !s.ReadUint8LengthPrefixed(&selected) ||
		tpm2.TPMAlgID(bank) != tpm2.TPMAlgSHA256 || string(bytes.TrimRight(selected, "\x00")) != "\xff\xff\xff" {
		return info, errors.New("the quote's PCR selection is not exactly PCR 0 to 23 of the SHA-256 bank")
	}
	if !s.ReadUint16LengthPrefixed(&info.pcrDigest) || !s.Empty() {
		return info, malformed
	}
	return info, nil
}
