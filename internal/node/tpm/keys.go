package tpm

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
)

// Where the stock pin and attester expect the keys.
const (
	ekHandle tpm2.TPMHandle = 0x81010001
	akHandle tpm2.TPMHandle = 0x81010002
)

// ErrNoAK is returned when the TPM has no attestation key.
var ErrNoAK = errors.New("the TPM has no attestation key at 0x81010002; if it was cleared or replaced, " +
	`an administrator must bind the key that "tec-agent ak" prints`)

// akTemplate is a restricted signing key that cannot leave its TPM. NoDA keeps
// power cuts, which a TPM counts as guesses, from locking the node out of its disk.
var akTemplate = tpm2.TPMTPublic{
	Type:    tpm2.TPMAlgRSA,
	NameAlg: tpm2.TPMAlgSHA256,
	ObjectAttributes: tpm2.TPMAObject{
		FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, UserWithAuth: true,
		NoDA: true, Restricted: true, SignEncrypt: true,
	},
	Parameters: tpm2.NewTPMUPublicParms(tpm2.TPMAlgRSA, &tpm2.TPMSRSAParms{
		KeyBits: 2048,
		Scheme: tpm2.TPMTRSAScheme{
			Scheme:  tpm2.TPMAlgRSASSA,
			Details: tpm2.NewTPMUAsymScheme(tpm2.TPMAlgRSASSA, &tpm2.TPMSSigSchemeRSASSA{HashAlg: tpm2.TPMAlgSHA256}),
		},
	}),
}

type attestationKey struct {
	name tpm2.TPM2BName
	// der is a SubjectPublicKeyInfo, and public a TPMT_PUBLIC.
	der, public []byte
}

func (t *TPM) readAK() (attestationKey, error) {
	read, err := tpm2.ReadPublic{ObjectHandle: akHandle}.Execute(t)
	if errors.Is(err, tpm2.TPMRCHandle) {
		return attestationKey{}, ErrNoAK
	} else if err != nil {
		return attestationKey{}, fmt.Errorf("reading the TPM's attestation key: %w", err)
	}
	public, err := read.OutPublic.Contents()
	if err != nil {
		return attestationKey{}, err
	}
	if a := public.ObjectAttributes; public.Type != tpm2.TPMAlgRSA || !a.Restricted || !a.SignEncrypt {
		return attestationKey{}, errors.New("the TPM's handle 0x81010002 holds something that is not a restricted RSA signing key; " +
			"if nothing needs it, remove it with tpm2_evictcontrol")
	}
	key, err := tpm2.Pub(*public)
	if err != nil {
		return attestationKey{}, err
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	return attestationKey{read.Name, der, tpm2.Marshal(public)}, err
}

// EnsureAK returns the attestation key as PEM. It creates that key, and the
// endorsement key above it, if they are missing.
func (t *TPM) EnsureAK() (string, error) {
	ak, err := t.readAK()
	if errors.Is(err, ErrNoAK) {
		if err := t.createAK(); err != nil {
			return "", fmt.Errorf("creating the attestation key: %w", err)
		}
		ak, err = t.readAK()
	}
	if err != nil {
		return "", err
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: ak.der})), nil
}

func (t *TPM) createAK() error {
	ekName, err := t.ensureEK()
	if err != nil {
		return err
	}
	parent := tpm2.AuthHandle{Handle: ekHandle, Name: ekName, Auth: tpm2.Policy(tpm2.TPMAlgSHA256, 16, endorsementPolicy)}
	created, err := tpm2.Create{ParentHandle: parent, InPublic: tpm2.New2B(akTemplate)}.Execute(t)
	if err != nil {
		return err
	}
	loaded, err := tpm2.Load{ParentHandle: parent, InPrivate: created.OutPrivate, InPublic: created.OutPublic}.Execute(t)
	if err != nil {
		return err
	}
	return t.persist(tpm2.NamedHandle{Handle: loaded.ObjectHandle, Name: loaded.Name}, akHandle)
}

func (t *TPM) ensureEK() (tpm2.TPM2BName, error) {
	read, err := tpm2.ReadPublic{ObjectHandle: ekHandle}.Execute(t)
	if err == nil {
		return read.Name, nil
	} else if !errors.Is(err, tpm2.TPMRCHandle) {
		return tpm2.TPM2BName{}, err
	}
	ek, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(tpm2.RSAEKTemplate)}.Execute(t)
	if err != nil {
		return tpm2.TPM2BName{}, fmt.Errorf("creating the endorsement key: %w", err)
	}
	return ek.Name, t.persist(tpm2.NamedHandle{Handle: ek.ObjectHandle, Name: ek.Name}, ekHandle)
}

// persist also frees the transient handle, which nothing else would on a TPM with
// no resource manager.
func (t *TPM) persist(object tpm2.NamedHandle, at tpm2.TPMHandle) error {
	_, err := tpm2.EvictControl{Auth: tpm2.TPMRHOwner, ObjectHandle: object, PersistentHandle: at}.Execute(t)
	_, flushErr := tpm2.FlushContext{FlushHandle: object.Handle}.Execute(t)
	return errors.Join(err, flushErr)
}

// endorsementPolicy satisfies the policy of the standard endorsement key.
func endorsementPolicy(t transport.TPM, session tpm2.TPMISHPolicy, nonce tpm2.TPM2BNonce) error {
	_, err := tpm2.PolicySecret{AuthHandle: tpm2.TPMRHEndorsement, PolicySession: session, NonceTPM: nonce}.Execute(t)
	return err
}
