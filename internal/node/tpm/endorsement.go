package tpm

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// The indexes that may hold a maker's intermediate certificates, back to back.
const (
	firstChainIndex = tpm2.TPMHandle(0x01c00100)
	chainIndexes    = 16
	// nvChunk is within every TPM's buffer.
	nvChunk = 512
)

// ekSlot is one of the TCG EK Credential Profile's endorsement keys.
type ekSlot struct {
	certificate, persistent tpm2.TPMHandle
	template                tpm2.TPMTPublic
}

// ekSlots is in order of preference.
var ekSlots = []ekSlot{
	{0x01c00002, ekHandle, tpm2.RSAEKTemplate},
	{0x01c0000a, 0x8101000a, tpm2.ECCEKTemplate},
	{0x01c00016, 0x81010016, highTemplate(tpm2.TPMAlgECC)},
	{0x01c0001c, 0x8101001c, highTemplate(tpm2.TPMAlgRSA)},
}

// highTemplate is the profile's H-3, on P-384, or its H-6, RSA-3072.
func highTemplate(kind tpm2.TPMAlgID) tpm2.TPMTPublic {
	policy, _ := hex.DecodeString("b26e7d28d11a50bc53d882bcf5fd3a1a074148bb35d3b4e4cb1c0ad9bde419cacb47ba09699646150f9fc000f3f80e12")
	symmetric := tpm2.TPMTSymDefObject{
		Algorithm: tpm2.TPMAlgAES, KeyBits: tpm2.NewTPMUSymKeyBits(tpm2.TPMAlgAES, tpm2.TPMKeyBits(256)), Mode: tpm2.NewTPMUSymMode(tpm2.TPMAlgAES, tpm2.TPMAlgCFB),
	}
	template := tpm2.TPMTPublic{
		Type: kind, NameAlg: tpm2.TPMAlgSHA384, ObjectAttributes: tpm2.RSAEKTemplate.ObjectAttributes, AuthPolicy: tpm2.TPM2BDigest{Buffer: policy},
		Parameters: tpm2.NewTPMUPublicParms(tpm2.TPMAlgRSA, &tpm2.TPMSRSAParms{Symmetric: symmetric, KeyBits: 3072}),
	}
	if template.ObjectAttributes.UserWithAuth = true; kind == tpm2.TPMAlgECC {
		template.Parameters = tpm2.NewTPMUPublicParms(kind, &tpm2.TPMSECCParms{Symmetric: symmetric, CurveID: tpm2.TPMECCNistP384})
	}
	return template
}

// endorsementKey is the key that vouches for this TPM.
type endorsementKey struct {
	tpm2.NamedHandle
	public      *tpm2.TPMTPublic
	certificate []byte
}

// withEK loads the first endorsement key that has a certificate, or else the RSA one.
// It leaves nothing loaded, since without a resource manager nothing else would free it.
func (t *TPM) withEK(use func(endorsementKey) error) (err error) {
	slot, ek := ekSlots[0], endorsementKey{}
	for _, candidate := range ekSlots {
		if ek.certificate, err = t.readNV(candidate.certificate); err != nil {
			return fmt.Errorf("reading the endorsement key's certificate: %w", err)
		} else if len(ek.certificate) > 0 {
			slot = candidate
			break
		}
	}
	if read, err := (tpm2.ReadPublic{ObjectHandle: slot.persistent}).Execute(t); err == nil {
		if ek.public, err = read.OutPublic.Contents(); err == nil && (ek.public.Type == slot.template.Type || ek.certificate == nil) {
			ek.NamedHandle = tpm2.NamedHandle{Handle: slot.persistent, Name: read.Name}
			return use(ek)
		}
	}
	created, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(slot.template)}.Execute(t)
	if err != nil {
		return fmt.Errorf("deriving the endorsement key: %w", err)
	}
	defer func() {
		_, flushErr := tpm2.FlushContext{FlushHandle: created.ObjectHandle}.Execute(t)
		err = errors.Join(err, flushErr)
	}()
	ek.NamedHandle = tpm2.NamedHandle{Handle: created.ObjectHandle, Name: created.Name}
	if ek.public, err = created.OutPublic.Contents(); err != nil {
		return err
	}
	return use(ek)
}

// readNV gives nil for an index that is not defined, or never written.
func (t *TPM) readNV(index tpm2.TPMHandle) (content []byte, err error) {
	read, err := tpm2.NVReadPublic{NVIndex: index}.Execute(t)
	if errors.Is(err, tpm2.TPMRCHandle) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	public, err := read.NVPublic.Contents()
	if err != nil || !public.Attributes.Written {
		return nil, err
	}
	named := tpm2.NamedHandle{Handle: index, Name: read.NVName}
	authority := tpm2.AuthHandle{Handle: tpm2.TPMRHOwner, Auth: tpm2.PasswordAuth(nil)}
	if public.Attributes.AuthRead {
		authority.Handle, authority.Name = index, read.NVName
	}
	for offset := 0; offset < int(public.DataSize); offset += nvChunk {
		size := min(nvChunk, int(public.DataSize)-offset)
		chunk, err := tpm2.NVRead{AuthHandle: authority, NVIndex: named, Size: uint16(size), Offset: uint16(offset)}.Execute(t) //nolint:gosec // below DataSize
		if err != nil {
			return nil, err
		}
		content = append(content, chunk.Data.Buffer...)
	}
	return content, nil
}

// Endorsement describes the TPM and its attestation key.
func (t *TPM) Endorsement() (*pin.Endorsement, error) {
	ak, err := t.readAK()
	if err != nil {
		return nil, err
	}
	e := &pin.Endorsement{AKPublic: ak.public}
	for i := range tpm2.TPMHandle(chainIndexes) {
		part, err := t.readNV(firstChainIndex + i)
		if err != nil {
			return nil, fmt.Errorf("reading the maker's intermediate certificates: %w", err)
		} else if part == nil {
			break
		}
		e.Intermediates = append(e.Intermediates, part...)
	}
	return e, t.withEK(func(ek endorsementKey) error {
		e.EKPublic, e.Certificate = tpm2.Marshal(ek.public), ek.certificate
		return nil
	})
}

// EKFingerprint identifies the endorsement key as the cluster does.
func (t *TPM) EKFingerprint() (fingerprint string, err error) {
	err = t.withEK(func(ek endorsementKey) error {
		key, err := tpm2.Pub(*ek.public)
		if err != nil {
			return err
		}
		der, err := x509.MarshalPKIXPublicKey(key)
		fingerprint = fmt.Sprintf("sha256:%x", sha256.Sum256(der))
		return err
	})
	return fingerprint, err
}

// Activate recovers a challenge's secret, which takes both keys.
func (t *TPM) Activate(challenge *pin.Challenge) (secret []byte, err error) {
	ak, err := t.readAK()
	if err != nil {
		return nil, err
	}
	err = t.withEK(func(ek endorsementKey) error {
		auth := tpm2.Policy(tpm2.TPMAlgSHA256, 16, endorsementPolicy)
		if ek.public.ObjectAttributes.UserWithAuth {
			auth = tpm2.PasswordAuth(nil)
		}
		activated, err := tpm2.ActivateCredential{
			ActivateHandle: tpm2.AuthHandle{Handle: akHandle, Name: ak.name, Auth: tpm2.PasswordAuth(nil)},
			KeyHandle:      tpm2.AuthHandle{Handle: ek.Handle, Name: ek.Name, Auth: auth},
			CredentialBlob: tpm2.TPM2BIDObject{Buffer: challenge.Credential},
			Secret:         tpm2.TPM2BEncryptedSecret{Buffer: challenge.Secret},
		}.Execute(t)
		if err != nil {
			return fmt.Errorf("the TPM cannot answer the challenge: %w", err)
		}
		secret = activated.CertInfo.Buffer
		return nil
	})
	return secret, err
}
