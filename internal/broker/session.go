package broker

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kbs"
	"github.com/tecoperator/tec-operator/internal/policy"
)

// SessionLifetime is how long an exchange may take, from its challenge to the
// release of the key.
const SessionLifetime = 2 * time.Minute

var (
	errNoSession = errors.New("the request has no valid session cookie; start again at /kbs/v0/auth")
	errExpired   = errors.New("the session is stale: its challenge has expired; start again at /kbs/v0/auth")
)

// session is all the state of an exchange. It travels sealed in the cookie, so
// any replica can take the next step.
type session struct {
	Expires int64  `json:"t"`
	Nonce   string `json:"n"`
	// VM is set if the node is a confidential VM, and Legacy if it speaks kbs.LegacyVersion.
	VM     v1alpha1.VMKind `json:"vm,omitempty"`
	Legacy bool            `json:"old,omitzero"`
	// Attested is set once the challenge has been answered.
	Attested *attested `json:"a,omitempty"`
}

// attested says who proved what. Whether that still suffices is asked again at
// each release.
type attested struct {
	AK  v1alpha1.Fingerprint `json:"ak"`
	Key kbs.PublicKey        `json:"key"`
	// Loaders and Kernel are the stamps of the approvals that the boot rests on.
	Loaders string        `json:"l"`
	Kernel  string        `json:"k"`
	Traits  policy.Traits `json:"b"`
}

// cookie seals the session. Anyone can make us seal one, so the cipher is one
// whose random nonces never collide.
//
// It has no Expires, since a node whose clock runs ahead would drop it.
func (s session) cookie(key *fleet.SessionKey, secure bool) (*http.Cookie, error) {
	aead, err := chacha20poly1305.NewX(key[:])
	if err != nil {
		return nil, err
	}
	plain, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	nonce := make([]byte, aead.NonceSize(), aead.NonceSize()+len(plain)+aead.Overhead())
	_, _ = rand.Read(nonce) // it never fails
	return &http.Cookie{    //nolint:gosec // Secure over plain HTTP would stop the node from sending it
		Name:   kbs.CookieName,
		Value:  base64.RawURLEncoding.EncodeToString(aead.Seal(nonce, nonce, plain, nil)),
		Secure: secure, HttpOnly: true,
	}, nil
}

func openSession(r *http.Request, key *fleet.SessionKey, now time.Time) (session, error) {
	cookie, err := r.Cookie(kbs.CookieName)
	if err != nil {
		return session{}, errNoSession
	}
	aead, err := chacha20poly1305.NewX(key[:])
	if err != nil {
		return session{}, err
	}
	sealed, err := base64.RawURLEncoding.DecodeString(cookie.Value)
	if err != nil || len(sealed) < aead.NonceSize() {
		return session{}, errNoSession
	}
	var s session
	plain, err := aead.Open(nil, sealed[:aead.NonceSize()], sealed[aead.NonceSize():], nil)
	if err != nil || json.Unmarshal(plain, &s) != nil {
		return session{}, errNoSession
	}
	if now.Unix() >= s.Expires {
		return session{}, errExpired
	}
	return s, nil
}
