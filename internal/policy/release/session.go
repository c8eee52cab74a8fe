package release

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"time"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// SessionLifetime is how long an exchange may take, from its challenge to the release of the key.
const SessionLifetime = 2 * time.Minute

// The errors of OpenSession.
var (
	ErrNoSession = errors.New("the request has no valid session cookie; start again at /kbs/v0/auth")
	ErrExpired   = errors.New("the session is stale: its challenge has expired; start again at /kbs/v0/auth")
)

// Session is all the state of an exchange. It travels sealed in the cookie, so any replica can
// take the next step. Only Attest makes one that has proven anything, and only OpenSession reads one back.
type Session struct {
	Expires int64
	Nonce   string
	// VM is the kind of confidential VM that the node says it is, or "".
	VM v1alpha1.VMKind
	// Issuer is the replica that made the challenge.
	Issuer uint64

	proven *proven
}

// proven says who proved what. Whether that still suffices is asked again at each release.
type proven struct {
	Asker     asker
	Recipient kbs.PublicKey
	// Loaders and Kernel are the stamps of the approvals that the boot rests on.
	Loaders, Kernel string
	Traits          bootpolicy.Traits
	// Repeated is Input.Repeated, as it was for the quote.
	Repeated bool
}

// AK is the attestation key that has attested, or "".
func (s Session) AK() v1alpha1.Fingerprint {
	if s.proven == nil {
		return ""
	}
	return s.proven.Asker.AK
}

// BootID is that of the boot that has attested, or "".
func (s Session) BootID() v1alpha1.BootID {
	if s.proven == nil {
		return ""
	}
	return s.proven.Traits.ID
}

// SessionKey seals sessions. A broker's replicas share it.
type SessionKey [32]byte

type sealedSession struct {
	Session Session
	Proven  *proven
}

const saltSize = 24

// cipher derives a key for one cookie. Anyone can make us seal a session, and under a single key
// GCM's random nonces would collide in the end, after which cookies could be forged.
//
// Change the "tec session" number with sealedSession's fields. A node that crosses versions then starts again.
func (k *SessionKey) cipher(salt []byte) (cipher.AEAD, error) {
	derived, err := hkdf.Expand(sha256.New, k[:], "tec session 3"+string(salt), len(k))
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal gives the cookie's value.
func (s Session) Seal(key *SessionKey) (string, error) {
	plain, err := jsonv2.Marshal(sealedSession{s, s.proven}, jsonv2.OmitZeroStructFields(true))
	if err != nil {
		return "", err
	}
	salt := make([]byte, saltSize)
	_, _ = rand.Read(salt) // it never fails
	aead, err := key.cipher(salt)
	if err != nil {
		return "", err
	}
	return base64.RawURLEncoding.EncodeToString(aead.Seal(salt, nil, plain, nil)), nil
}

// OpenSession undoes Seal, unless the session has expired.
func OpenSession(cookie string, key *SessionKey, now time.Time) (Session, error) {
	sealed, err := base64.RawURLEncoding.DecodeString(cookie)
	if err != nil || len(sealed) < saltSize {
		return Session{}, ErrNoSession
	}
	aead, err := key.cipher(sealed[:saltSize])
	if err != nil {
		return Session{}, err
	}
	var s sealedSession
	if plain, err := aead.Open(nil, nil, sealed[saltSize:], nil); err != nil || jsonv2.Unmarshal(plain, &s) != nil {
		return Session{}, ErrNoSession
	} else if now.Unix() >= s.Session.Expires {
		return Session{}, ErrExpired
	}
	s.Session.proven = s.Proven
	return s.Session, nil
}
