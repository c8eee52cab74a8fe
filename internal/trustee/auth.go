// Package trustee configures a Trustee, and keeps it in step through its admin API.
package trustee

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/text"
)

// AuthSecret holds the keys. Its first two entries have upstream's names and formats.
const (
	AuthSecret = component.TrusteeSecret

	// AdminKeyField signs admin tokens. It never leaves the operator.
	AdminKeyField    = "private.key"
	AdminPublicField = "public.pub"
	// SignerKeyField signs the tokens that Trustee gives to nodes.
	SignerKeyField  = "token.key"
	SignerCertField = "token.crt"
)

const (
	issuer = "tec-operator"
	// PodAudience is the audience of the Trustee that we deploy. No other can have it
	// for a name, so none can pass its tokens on.
	PodAudience = "tec:trustee-deployment"

	// adminRole is the only one. Trustee's access lists ignore the method, so a role
	// that may read a route may write to it too.
	adminRole          = "admin"
	adminTokenLifetime = 2 * time.Minute
)

// never is the end of what must not expire, since no node could boot after it.
var never = time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)

// AdminKey signs tokens for the admin API.
type AdminKey struct {
	// A function, so that no way of printing an AdminKey shows the key.
	private func() ed25519.PrivateKey
}

// ParseAdminKey reads AdminKeyField. Its error never quotes the input.
func ParseAdminKey(encoded []byte) (AdminKey, error) {
	if block, _ := pem.Decode(text.Pasted(encoded)); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return AdminKey{func() ed25519.PrivateKey { return key }}, nil
		}
	}
	return AdminKey{}, errors.New(AdminKeyField + " of the Secret " + AuthSecret + " is not an Ed25519 key in PKCS #8 PEM")
}

func (k AdminKey) token(audience string, expiry time.Time) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: k.private()}, (&jose.SignerOptions{}).WithType("JWT"))
	if err != nil {
		return "", err
	}
	return jwt.Signed(signer).Claims(struct {
		jwt.Claims
		Role string `json:"role"`
	}{jwt.Claims{Issuer: issuer, Audience: jwt.Audience{audience}, Expiry: jwt.NewNumericDate(expiry)}, adminRole}).Serialize()
}

// CompleteAuth returns the entries of AuthSecret, making those that are missing. It
// never replaces the admin key, which a Trustee elsewhere may trust.
func CompleteAuth(have map[string][]byte) (map[string][]byte, error) {
	data := map[string][]byte{AdminKeyField: have[AdminKeyField], SignerKeyField: have[SignerKeyField], SignerCertField: have[SignerCertField]}
	if len(data[AdminKeyField]) == 0 {
		_, private, err := ed25519.GenerateKey(rand.Reader)
		if err != nil {
			return nil, err
		}
		der, err := x509.MarshalPKCS8PrivateKey(private)
		if err != nil {
			return nil, err
		}
		data[AdminKeyField] = encodePEM("PRIVATE KEY", der)
	}
	admin, err := ParseAdminKey(data[AdminKeyField])
	if err != nil {
		return nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(admin.private().Public())
	if err != nil {
		return nil, err
	}
	data[AdminPublicField] = encodePEM("PUBLIC KEY", public)

	if len(data[SignerKeyField]) == 0 || len(data[SignerCertField]) == 0 {
		// Its own trust anchor and no CA, so that trusting it trusts one key.
		signer, err := authority.Issue(&x509.Certificate{
			Subject: pkix.Name{CommonName: "Trustee token signer"}, NotBefore: time.Unix(0, 0), NotAfter: never,
			BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
		}, nil)
		if err != nil {
			return nil, fmt.Errorf("making the token signer: %w", err)
		}
		data[SignerKeyField], data[SignerCertField] = signer.Key, signer.Cert
	}
	return data, nil
}

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
