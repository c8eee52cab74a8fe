// Package evidence turns what a node sends into verified facts. It does no I/O,
// and decides nothing: whether the facts are acceptable is for package policy.
package evidence

import (
	"bytes"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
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
	key := canonicalKey(der)
	if key == nil {
		parsed, err := x509.ParsePKIXPublicKey(der)
		if err != nil {
			return AK{}, errors.New("the attestation key is not a valid SubjectPublicKeyInfo")
		}
		var ok bool
		if key, ok = parsed.(*rsa.PublicKey); !ok {
			return AK{}, errors.New("the attestation key is not an RSA key")
		}
		// Encoded afresh, so that one key has one fingerprint however it was spelled.
		if der, err = x509.MarshalPKIXPublicKey(key); err != nil {
			return AK{}, err
		}
	}
	if bits := key.N.BitLen(); bits < minKeyBits || bits > maxKeyBits {
		return AK{}, fmt.Errorf("the attestation key has %d bits; it needs %d to %d", bits, minKeyBits, maxKeyBits)
	}
	return AK{key: key, der: slices.Clone(der)}, nil
}

// The DER of a usual key, before and after its 2,048 bits.
const (
	usualHead = "\x30\x82\x01\x22\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00\x03\x82\x01\x0f\x00\x30\x82\x01\x0a\x02\x82\x01\x01\x00"
	usualTail = "\x02\x03\x01\x00\x01"
)

// canonicalKey reads a usual key that is spelled as crypto/x509 would, and gives nil for any
// other. That package's reflection costs half as much as the signature check.
func canonicalKey(der []byte) *rsa.PublicKey {
	rest, head := bytes.CutPrefix(der, []byte(usualHead))
	modulus, tail := bytes.CutSuffix(rest, []byte(usualTail))
	if !head || !tail || len(modulus) != 256 || modulus[0] < 0x80 {
		return nil
	}
	return &rsa.PublicKey{N: new(big.Int).SetBytes(modulus), E: 65537}
}

// ParseAKPEM reads one PEM block of type PUBLIC KEY.
func ParseAKPEM(s string) (AK, error) {
	block, rest := pem.Decode(text.CleanPEM([]byte(s)))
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
