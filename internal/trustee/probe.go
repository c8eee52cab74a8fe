package trustee

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"errors"
	"math/big"

	"github.com/go-jose/go-jose/v4"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const (
	// ReadyResource is stored once every key is. The resource policy spells it too.
	ReadyResource = "tec/status/filled"
	// ReadyPath answers 200, to the probe's token, only once this very process has been filled.
	ReadyPath = kbs.BasePath + "/resource/" + ReadyResource
)

// ProbeToken lets the kubelet ask for ReadyPath. auth holds the entries of AuthSecret.
//
// Whoever can read a pod has this token, so it is of a node's kind, which the admin API
// does not take. Our resource policy gives it nothing else, and a Trustee without that
// policy has no key. What it does get is encrypted to the signer.
func ProbeToken(auth map[string][]byte) (string, error) {
	pair, err := tls.X509KeyPair(auth[SignerCertField], auth[SignerKeyField])
	key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
	if err != nil || !ok || key.Curve != elliptic.P256() {
		return "", errors.New(SignerKeyField + " and " + SignerCertField + " of the Secret " + AuthSecret + " are not a P-256 key and its certificate")
	}
	recipient, err := key.PublicKey.ECDH()
	if err != nil {
		return "", err
	}
	header := encode(struct {
		Algorithm jose.SignatureAlgorithm `json:"alg"`
		Key       jose.JSONWebKey         `json:"jwk"`
	}{jose.ES256, jose.JSONWebKey{Key: key.Public(), Algorithm: string(jose.ES256), Certificates: []*x509.Certificate{pair.Leaf}}})
	claims := encode(struct {
		Expiry    int64         `json:"exp"`
		Probe     bool          `json:"tec.probe"`
		Recipient kbs.PublicKey `json:"tee-pubkey"`
	}{never.Unix(), true, kbs.NewPublicKey(recipient)})
	return signRepeatably(key, header, claims)
}

// signRepeatably makes an ES256 JWT by RFC 6979. go-jose's would differ every time, and
// so roll the pods.
func signRepeatably(key *ecdsa.PrivateKey, header, claims string) (string, error) {
	b64 := base64.RawURLEncoding.EncodeToString
	signed := b64([]byte(header)) + "." + b64([]byte(claims))
	digest := sha256.Sum256([]byte(signed))
	der, err := key.Sign(nil, digest[:], crypto.SHA256)
	if err != nil {
		return "", err
	}
	var signature struct{ R, S *big.Int }
	if _, err := asn1.Unmarshal(der, &signature); err != nil {
		return "", err
	}
	return signed + "." + b64(append(signature.R.FillBytes(make([]byte, 32)), signature.S.FillBytes(make([]byte, 32))...)), nil
}
