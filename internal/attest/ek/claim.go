// Package ek proves that an attestation key lives in the TPM that has a given endorsement key
// (EK), and checks that key's certificate. Whether the TPM is trusted is for package binding.
package ek

import (
	"crypto"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// challengeLifetime is how long a node has to answer. Some TPMs take a minute to
// derive their endorsement key.
const challengeLifetime = 5 * time.Minute

// Claim is what a node says of its TPM. It is well-formed, and nothing more.
type Claim struct {
	// Record is what goes on the AttestationKey. It is not yet proven.
	Record v1alpha1.Endorsement
	// Flaw says why the attestation key would prove nothing even in a TPM, or is "".
	Flaw string

	ek     tpm2.LabeledEncapsulationKey
	akName []byte
}

// Parse reads a node's claim about the given attestation key.
func Parse(e *pin.Endorsement, ak evidence.AK) (*Claim, error) {
	ekArea, ekKey, err := parsePublic(e.EKPublic)
	if err != nil {
		return nil, fmt.Errorf("ek_public: %w", err)
	}
	akArea, akKey, err := parsePublic(e.AKPublic)
	if err != nil {
		return nil, fmt.Errorf("ak_public: %w", err)
	} else if fingerprint(akKey) != ak.Fingerprint() {
		return nil, errors.New("ak_public is another key than attestation_key")
	}
	c := &Claim{Record: v1alpha1.Endorsement{EK: fingerprint(ekKey)}, Flaw: flaw(akArea)}
	if c.ek, err = tpm2.ImportEncapsulationKey(ekArea); err != nil {
		return nil, fmt.Errorf("ek_public is not an RSA or ECC storage key: %w", err)
	}
	name, err := tpm2.ObjectName(akArea)
	if err != nil {
		return nil, fmt.Errorf("ak_public: %w", err)
	}
	c.akName = name.Buffer
	// A maker's mistake cannot be mended on the node, and a TPM may be trusted without a certificate.
	if c.Record.Certificates, err = parseChain(e.Certificate, e.Intermediates, c.Record.EK); err != nil {
		c.Record.Detail = text.Line(err.Error(), 300)
	}
	return c, nil
}

// parsePublic reads a TPMT_PUBLIC of a key that is neither weak nor costly.
func parsePublic(raw []byte) (*tpm2.TPMTPublic, crypto.PublicKey, error) {
	area, err := tpm2.Unmarshal[tpm2.TPMTPublic](raw)
	if err != nil || string(tpm2.Marshal(area)) != string(raw) {
		return nil, nil, errors.New("it is not a whole TPMT_PUBLIC")
	}
	if hash, err := area.NameAlg.Hash(); err != nil || hash.Size() < sha256.Size {
		return nil, nil, errors.New("its name algorithm is not SHA-256 or stronger")
	}
	if n, err := area.Unique.RSA(); err == nil && (len(n.Buffer) < 256 || len(n.Buffer) > 512) {
		return nil, nil, fmt.Errorf("it is an RSA key of %d bits; it needs 2048 to 4096", 8*len(n.Buffer))
	}
	key, err := tpm2.Pub(*area)
	if err != nil || fingerprint(key) == "" {
		return nil, nil, errors.New("it is not a valid RSA or ECC key")
	}
	return area, key, nil
}

// fingerprint is "" for a key that cannot be encoded, such as a point off its curve.
func fingerprint(key crypto.PublicKey) v1alpha1.Fingerprint {
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return ""
	}
	return v1alpha1.Fingerprint("sha256:" + boot.Sum(der))
}

func flaw(ak *tpm2.TPMTPublic) string {
	var flaws []string
	for _, need := range []struct {
		holds bool
		not   string
	}{
		// Any other key would sign a made-up quote.
		{ak.ObjectAttributes.Restricted && ak.ObjectAttributes.SignEncrypt && !ak.ObjectAttributes.Decrypt, "it is not a restricted signing key"},
		{ak.ObjectAttributes.FixedTPM && ak.ObjectAttributes.FixedParent, "it can leave its TPM"},
		{ak.ObjectAttributes.SensitiveDataOrigin, "it was not made inside a TPM"},
	} {
		if !need.holds {
			flaws = append(flaws, need.not)
		}
	}
	return strings.Join(flaws, ", and ")
}

// secret follows from the claim and a key that the replicas share, so that any of
// them can check an answer with nothing stored.
func (c *Claim) secret(key []byte, machineID string, expires int64) []byte {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%d %x %s %q", expires, c.akName, c.Record.EK, machineID)
	return mac.Sum(nil)
}

// Challenge encrypts a secret that a TPM gives up only if it has the endorsement
// key, and a key with exactly the claimed public area.
func (c *Claim) Challenge(key []byte, machineID string, now time.Time) (*pin.Challenge, error) {
	challenge := &pin.Challenge{Expires: now.Add(challengeLifetime).Unix()}
	var err error
	if challenge.Credential, challenge.Secret, err = tpm2.CreateCredential(rand.Reader, c.ek, c.akName, c.secret(key, machineID, challenge.Expires)); err != nil {
		return nil, fmt.Errorf("ek_public cannot be encrypted to: %w", err)
	}
	return challenge, nil
}

// ErrExpired is returned for an answer that came too late. The node may start again.
var ErrExpired = errors.New("the challenge has expired; register again")

// Check reports whether the node has recovered the secret.
func (c *Claim) Check(key []byte, machineID string, proof *pin.Proof, now time.Time) (bool, error) {
	if now.Unix() > proof.Expires {
		return false, ErrExpired
	}
	return hmac.Equal(proof.Secret, c.secret(key, machineID, proof.Expires)), nil
}
