package backup

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha512"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
)

// Anyone who has the public recipient can encrypt a file of their own to it. A signature shows that
// a backup was made by someone who could read the cluster's Secrets.

const signerPrefix = "ed25519:"

// ph has Ed25519 sign a digest, so that a backup can be written as a stream.
var ph = &ed25519.Options{Hash: crypto.SHA512, Context: "tec backup"}

// Signature is a backup's.
type Signature struct {
	Signer v1alpha1.Signer `json:"signer"`
	Value  []byte          `json:"value"`
}

// NewSigner draws the content of the Secret component.SignerSecret.
func NewSigner() *corev1.Secret {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // it never fails
	return &corev1.Secret{Data: map[string][]byte{component.RandomKeyField: seed}}
}

// SignerIn gives that Secret's public key, or "" if it has none or is nil.
func SignerIn(s *corev1.Secret) v1alpha1.Signer {
	if s == nil || len(s.Data[component.RandomKeyField]) != ed25519.SeedSize {
		return ""
	}
	return v1alpha1.Signer(fmt.Sprintf("%s%x", signerPrefix, ed25519.NewKeyFromSeed(s.Data[component.RandomKeyField]).Public()))
}

// ParseSigner reads one as a person may type it. Its error never quotes it.
func ParseSigner(typed string) (v1alpha1.Signer, error) {
	digits, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(typed)), signerPrefix)
	if key, err := hex.DecodeString(digits); !ok || err != nil || len(key) != ed25519.PublicKeySize {
		return "", errors.New("a signer is " + signerPrefix + " and 64 hex digits, as in the cluster object's status.backupSigner")
	}
	return v1alpha1.Signer(signerPrefix + digits), nil
}

// sign gives nil if there is no signer.
func sign(signer *corev1.Secret, digest []byte) *Signature {
	if SignerIn(signer) == "" {
		return nil
	}
	value, _ := ed25519.NewKeyFromSeed(signer.Data[component.RandomKeyField]).Sign(nil, digest, ph) // the digest has the right size
	return &Signature{SignerIn(signer), value}
}

// ending closes the JSON. s may be nil.
func (s *Signature) ending() []byte {
	if s == nil {
		return []byte("}\n")
	}
	member, _ := json.Marshal(s) //nolint:errchkjson // a string and bytes
	return slices.Concat([]byte(`,"signature":`), member, []byte("}\n"))
}

// covers reports whether the text ends in this signature, and that is of all the rest. s may be nil.
func (s *Signature) covers(plain []byte) bool {
	signed, ends := bytes.CutSuffix(plain, s.ending())
	if s == nil || !ends {
		return false
	}
	key, _ := hex.DecodeString(strings.TrimPrefix(string(s.Signer), signerPrefix))
	digest := sha512.Sum512(signed)
	return len(key) == ed25519.PublicKeySize && ed25519.VerifyWithOptions(key, digest[:], s.Value, ph) == nil
}
