package kbs

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"slices"

	josecipher "github.com/go-jose/go-jose/v4/cipher"
)

const (
	keyTypeEC  = "EC"
	keyTypeRSA = "RSA"
	algECDH    = "ECDH-ES+A256KW"
	algOAEP    = "RSA-OAEP-256"
)

var (
	b64    = base64.RawURLEncoding
	curves = map[string]ecdh.Curve{"P-256": ecdh.P256(), "P-384": ecdh.P384(), "P-521": ecdh.P521()}
)

// PublicKey is a node's session key, as a JWK. The members stay text because the
// quote covers them as sent.
type PublicKey struct {
	Type  string `json:"kty"`
	Curve string `json:"crv,omitempty"`
	Alg   string `json:"alg"`
	X     string `json:"x,omitempty"`
	Y     string `json:"y,omitempty"`
	N     string `json:"n,omitempty"`
	E     string `json:"e,omitempty"`
}

// NewPublicKey spells an elliptic-curve key as a JWK.
func NewPublicKey(key *ecdh.PublicKey) PublicKey {
	point := key.Bytes()[1:]
	x, y := point[:len(point)/2], point[len(point)/2:]
	return PublicKey{Type: keyTypeEC, Curve: fmt.Sprint(key.Curve()), Alg: algECDH, X: b64.EncodeToString(x), Y: b64.EncodeToString(y)}
}

// Recipient is a session key that has been checked, and can be encrypted to.
type Recipient struct {
	ec  *ecdh.PublicKey
	rsa *rsa.PublicKey
}

// Recipient checks the key.
func (k PublicKey) Recipient() (Recipient, error) {
	switch {
	case k.Type == keyTypeEC && k.Alg == algECDH && curves[k.Curve] != nil:
		x, errX := b64.DecodeString(k.X)
		y, errY := b64.DecodeString(k.Y)
		key, err := curves[k.Curve].NewPublicKey(slices.Concat([]byte{4}, x, y))
		if errors.Join(errX, errY, err) != nil || len(x) != len(y) {
			return Recipient{}, fmt.Errorf("tee-pubkey is not a point on %s; try again with a new key", k.Curve)
		}
		return Recipient{ec: key}, nil
	case k.Type == keyTypeRSA && k.Alg == algOAEP:
		rawN, errN := b64.DecodeString(k.N)
		rawE, errE := b64.DecodeString(k.E)
		n, e := new(big.Int).SetBytes(rawN), new(big.Int).SetBytes(rawE)
		if errors.Join(errN, errE) != nil || n.BitLen() < 2048 || len(rawN) > 512 || n.Bit(0) == 0 ||
			len(rawE) > 4 || e.BitLen() < 2 || e.BitLen() > 31 || e.Bit(0) == 0 {
			return Recipient{}, errors.New("tee-pubkey is not an RSA key of 2048 to 4096 bits")
		}
		return Recipient{rsa: &rsa.PublicKey{N: n, E: int(e.Int64())}}, nil
	}
	return Recipient{}, fmt.Errorf("tee-pubkey has kty %.20q, alg %.20q and crv %.20q; it needs %s on P-256, P-384 or P-521, or %s",
		k.Type, k.Alg, k.Curve, algECDH, algOAEP)
}

// JWE is a resource encrypted to a session key, in flattened JSON form.
type JWE struct {
	Protected    string `json:"protected"`
	EncryptedKey string `json:"encrypted_key"`
	IV           string `json:"iv"`
	Ciphertext   string `json:"ciphertext"`
	Tag          string `json:"tag"`
}

// Encrypt seals a resource. It is written by hand because the stock client does
// not authenticate the header as sent: it parses it and writes it out again with
// its members sorted, and go-jose orders them otherwise.
func (r Recipient) Encrypt(plaintext []byte) (JWE, error) {
	secrets := make([]byte, 32+12)
	_, _ = rand.Read(secrets) // it never fails
	contentKey, iv := secrets[:32], secrets[32:]

	header, wrapped, err := r.wrap(contentKey)
	if err != nil {
		return JWE{}, err
	}
	block, err := aes.NewCipher(contentKey)
	if err != nil {
		return JWE{}, err
	}
	gcm, err := cipher.NewGCM(block)
	if err != nil {
		return JWE{}, err
	}
	protected := b64.EncodeToString([]byte(header))
	sealed := gcm.Seal(nil, iv, plaintext, []byte(protected))
	return JWE{
		Protected:    protected,
		EncryptedKey: b64.EncodeToString(wrapped),
		IV:           b64.EncodeToString(iv),
		Ciphertext:   b64.EncodeToString(sealed[:len(plaintext)]),
		Tag:          b64.EncodeToString(sealed[len(plaintext):]),
	}, nil
}

func (r Recipient) wrap(contentKey []byte) (header string, wrapped []byte, err error) {
	if r.rsa != nil {
		wrapped, err = rsa.EncryptOAEP(sha256.New(), rand.Reader, r.rsa, contentKey, nil)
		return `{"alg":"` + algOAEP + `","enc":"A256GCM"}`, wrapped, err
	}
	ephemeral, err := r.ec.Curve().GenerateKey(rand.Reader)
	if err != nil {
		return "", nil, err
	}
	shared, err := ephemeral.ECDH(r.ec)
	if err != nil {
		return "", nil, err
	}
	// RFC 7518, 4.6.2: one round of the Concat KDF, with no party information.
	const otherInfo = "\x00\x00\x00\x0e" + algECDH + "\x00\x00\x00\x00" + "\x00\x00\x00\x00" + "\x00\x00\x01\x00"
	kek := sha256.Sum256(slices.Concat([]byte{0, 0, 0, 1}, shared, []byte(otherInfo)))
	block, err := aes.NewCipher(kek[:])
	if err != nil {
		return "", nil, err
	}
	epk := NewPublicKey(ephemeral.PublicKey())
	header = `{"alg":"` + algECDH + `","enc":"A256GCM","epk":{"crv":"` + epk.Curve + `","kty":"EC","x":"` + epk.X + `","y":"` + epk.Y + `"}}`
	wrapped, err = josecipher.KeyWrap(block, contentKey)
	return header, wrapped, err
}
