// Package evidence turns what a node sends into verified facts. It does no I/O,
// and decides nothing: whether the facts are acceptable is for package policy.
package evidence

import (
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
)

// The sizes of RSA key that we accept. The upper one bounds the work that a
// stranger can ask of the broker.
const (
	minKeyBits = 2048
	maxKeyBits = 4096
)

// AK is the public half of an attestation key. Nothing here shows that its
// private half is in a TPM.
type AK struct {
	key *rsa.PublicKey
	der []byte
}

// ParseAK reads a DER SubjectPublicKeyInfo.
func ParseAK(der []byte) (AK, error) {
	parsed, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return AK{}, errors.New("the attestation key is not a valid SubjectPublicKeyInfo")
	}
	key, ok := parsed.(*rsa.PublicKey)
	if !ok {
		return AK{}, errors.New("the attestation key is not an RSA key")
	} else if bits := key.N.BitLen(); bits < minKeyBits || bits > maxKeyBits {
		return AK{}, fmt.Errorf("the attestation key has %d bits; it needs %d to %d", bits, minKeyBits, maxKeyBits)
	}
	// Encoded afresh, so that one key has one fingerprint however it was spelled.
	der, err = x509.MarshalPKIXPublicKey(key)
	return AK{key, der}, err
}

// AKOf reads an AttestationKey's key, which a person may have pasted there.
func AKOf(ak *v1alpha1.AttestationKey) (AK, error) {
	return ParseAKPEM(string(text.Pasted([]byte(ak.Spec.PublicKey))))
}

// ParseAKPEM reads one PEM block of type PUBLIC KEY.
func ParseAKPEM(s string) (AK, error) {
	block, rest := pem.Decode([]byte(s))
	if block == nil || block.Type != "PUBLIC KEY" {
		return AK{}, errors.New(`the attestation key is not PEM that starts with "-----BEGIN PUBLIC KEY-----"`)
	}
	if next, _ := pem.Decode(rest); next != nil {
		return AK{}, errors.New("the attestation key is followed by a second PEM block")
	}
	return ParseAK(block.Bytes)
}

// Fingerprint identifies the key.
func (k AK) Fingerprint() v1alpha1.Fingerprint {
	sum := sha256.Sum256(k.der)
	return v1alpha1.Fingerprint("sha256:" + hex.EncodeToString(sum[:]))
}

// DER is the key as a quote comes with it.
func (k AK) DER() []byte { return slices.Clone(k.der) }

// PEM spells the key as tpm2-tools does.
func (k AK) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: k.der}))
}
