package tpm

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

const (
	// usualHandle is where software stores an endorsement key, of whatever kind.
	usualHandle tpm2.TPMHandle = 0x81010001
	// A key that a certificate names may be anywhere.
	firstPersistent, lastPersistent tpm2.TPMHandle = 0x81000000, 0x81ffffff
	// maxChain keeps a registration within the server's limit.
	maxChain = 12 << 10
)

// preferred are tried first, so that a TPM keeps the fingerprint by which it is listed or banned.
var preferred = []tpm2.TPMHandle{lowRSA, lowECC, 0x01c00016, 0x01c0001c}

// EK is the endorsement key that vouches for this TPM.
type EK struct {
	// Certificate is nil if the TPM has none that can be used. Problem then says why not, if it has any.
	Certificate *x509.Certificate
	Problem     error

	key *key
	// stored is that certificate, or else the first that cannot be used, as the TPM has it.
	stored []byte
}

// Fingerprint identifies the key as the cluster does.
func (ek *EK) Fingerprint() string { return ek.key.fingerprint() }

// EK finds the first certificate whose key the TPM has, or can make. With none, it gives a bare key. It stores nothing.
func (t *TPM) EK() (*EK, error) {
	stored, err := t.storedKeys(firstPersistent, lastPersistent)
	if err != nil {
		return nil, err
	}
	stored = slices.DeleteFunc(stored, func(k *key) bool { return !t.canActivate(k) })
	high, err := t.handles(firstHigh, lastHigh)
	if err != nil {
		return nil, err
	}
	high = slices.DeleteFunc(high, func(index tpm2.TPMHandle) bool {
		return index%2 == 1 || (index >= firstChain && index <= lastChain) || slices.Contains(preferred, index)
	})
	bare := &EK{}
	for _, index := range slices.Concat(preferred, high) {
		ek := t.certified(index, stored)
		if t.silent != nil {
			return nil, t.silent
		} else if ek.key != nil {
			return ek, nil
		} else if bare.Problem == nil && ek.Problem != nil {
			bare = ek
		}
	}
	if i := slices.IndexFunc(stored, func(k *key) bool { return k.handle == usualHandle }); i >= 0 {
		bare.key = stored[i]
	} else if bare.key, err = t.derive(tpm2.TPMRHEndorsement, tpm2.RSAEKTemplate); err != nil {
		return nil, fmt.Errorf("deriving the endorsement key: %w", err)
	}
	return bare, nil
}

// canActivate reports whether the server can make a challenge for a stored key, and we can answer it.
func (t *TPM) canActivate(k *key) bool {
	hash, err := k.public.NameAlg.Hash()
	if modulus, notRSA := k.public.Unique.RSA(); err != nil || hash.Size() < sha256.Size || (notRSA == nil && len(modulus.Buffer) < 256) {
		return false
	}
	a, policyA := k.public.ObjectAttributes, tpm2.RSAEKTemplate.AuthPolicy.Buffer
	return a.Restricted && a.Decrypt && a.FixedTPM &&
		(a.UserWithAuth || (bytes.Equal(k.public.AuthPolicy.Buffer, policyA) && t.open(tpm2.TPMRHEndorsement) == nil))
}

// certified has no key unless that index has a certificate which can be used.
func (t *TPM) certified(index tpm2.TPMHandle, stored []*key) *EK {
	content, err := t.readNV(index)
	if err != nil {
		return &EK{Problem: err}
	}
	certificate, _, err := certs.Next(content)
	if certificate == nil && err == nil {
		return &EK{}
	}
	ek := &EK{stored: content}
	if err == nil {
		ek.key, err = t.keyOf(index, certificate, stored)
	}
	if err != nil {
		ek.Problem = fmt.Errorf("the certificate at %#08x %w", index, err)
	} else {
		ek.Certificate = certificate
	}
	return ek
}

func (t *TPM) keyOf(index tpm2.TPMHandle, certificate *x509.Certificate, stored []*key) (*key, error) {
	want, err := x509.MarshalPKIXPublicKey(certificate.PublicKey)
	if err != nil {
		return nil, errors.New("is for a kind of key that is not supported")
	} else if i := slices.IndexFunc(stored, func(k *key) bool { return bytes.Equal(k.der, want) }); i >= 0 {
		return stored[i], nil
	}
	var failed error
	for _, template := range t.templates(index, certificate.PublicKey) {
		k, err := t.derive(tpm2.TPMRHEndorsement, template)
		if err == nil && bytes.Equal(k.der, want) && k.public.ObjectAttributes.Decrypt {
			return k, nil
		}
		failed = cmp.Or(failed, err)
	}
	return nil, fmt.Errorf("is for a key that the TPM does not make: %w", cmp.Or(failed, errors.New("no template gives it")))
}

// Endorsement describes the TPM and its attestation key. It has a certificate that cannot be used
// too, so that the server can say why.
func (t *TPM) Endorsement() (*pin.Endorsement, error) {
	ak, ek, err := t.bothKeys()
	if err != nil {
		return nil, err
	}
	if ek.Problem != nil {
		t.Say("%v", ek.Problem)
	}
	e := &pin.Endorsement{AKPublic: tpm2.Marshal(ak.public), EKPublic: tpm2.Marshal(ek.key.public), Certificate: ek.stored}
	// A certificate may run on from one index into the next.
	chain, err := t.handles(firstChain, lastChain)
	for _, index := range chain {
		part, _ := t.readNV(index) // the cluster may have what is missing
		e.Intermediates = append(e.Intermediates, part...)
	}
	e.Intermediates = e.Intermediates[:min(len(e.Intermediates), maxChain)]
	return e, cmp.Or(err, t.silent)
}

func (t *TPM) bothKeys() (ak *key, ek *EK, err error) {
	if ak, err = t.attestationKey(); err == nil {
		ek, err = t.EK()
	}
	return ak, ek, err
}

// EKFingerprint is that of the key that EK gives.
func (t *TPM) EKFingerprint() (string, error) {
	ek, err := t.EK()
	if err != nil {
		return "", err
	}
	return ek.Fingerprint(), nil
}

// Activate recovers a challenge's secret, which takes both keys.
func (t *TPM) Activate(challenge *pin.Challenge) (secret []byte, err error) {
	ak, ek, err := t.bothKeys()
	if err != nil {
		return nil, err
	}
	err = t.with(ak, func(signer tpm2.AuthHandle) error {
		return t.with(ek.key, func(decrypter tpm2.AuthHandle) error {
			if public := ek.key.public; !public.ObjectAttributes.UserWithAuth {
				decrypter.Auth = tpm2.Policy(public.NameAlg, 16, endorsementPolicy)
			}
			activated, err := tpm2.ActivateCredential{
				ActivateHandle: signer, KeyHandle: decrypter,
				CredentialBlob: tpm2.TPM2BIDObject{Buffer: challenge.Credential},
				Secret:         tpm2.TPM2BEncryptedSecret{Buffer: challenge.Secret},
			}.Execute(t)
			if err != nil {
				return fmt.Errorf("the TPM cannot answer the challenge: %w", err)
			}
			secret = activated.CertInfo.Buffer
			return nil
		})
	})
	return secret, err
}

// endorsementPolicy satisfies the policy of the profile's low-range keys.
func endorsementPolicy(t transport.TPM, session tpm2.TPMISHPolicy, nonce tpm2.TPM2BNonce) error {
	_, err := tpm2.PolicySecret{AuthHandle: tpm2.TPMRHEndorsement, PolicySession: session, NonceTPM: nonce}.Execute(t)
	return err
}
