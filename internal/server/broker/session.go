package broker

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"net/http"
	"time"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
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
	Expires int64
	Nonce   string
	// VM is set if the node is a confidential VM, and Legacy if it speaks kbs.LegacyVersion.
	VM     v1alpha1.VMKind
	Legacy bool
	// Attested is set once the challenge has been answered.
	Attested *attested
}

// attested says who proved what. Whether that still suffices is asked again at
// each release.
type attested struct {
	AK  v1alpha1.Fingerprint
	Key kbs.PublicKey
	// Loaders and Kernel are the stamps of the approvals that the boot rests on.
	Loaders string
	Kernel  string
	Traits  bootpolicy.Traits
}

// layout is sealed in with each session. Change it with fields, so that a replica of another
// version asks the node to start again.
var layout = []byte("tec session 1")

// fields lists all but Expires, in their order in the cookie. JSON would cost a thirtieth of an unlock.
func (s *session) fields(a *attested, isAttested *bool) ([4]*bool, [12]*string) {
	k := &a.Key
	return [...]*bool{isAttested, &s.Legacy, &a.Traits.EventLog, &a.Traits.FirstBoot},
		[...]*string{&s.Nonce, (*string)(&s.VM), (*string)(&a.AK), &a.Loaders, &a.Kernel, &k.Type, &k.Curve, &k.Alg, &k.X, &k.Y, &k.N, &k.E}
}

func (s session) encode() []byte {
	flags, texts := s.fields(cmp.Or(s.Attested, &attested{}), new(s.Attested != nil))
	var bits byte
	for i, flag := range flags {
		if *flag {
			bits |= 1 << i
		}
	}
	b := binary.AppendVarint(append(make([]byte, 0, 384), bits), s.Expires)
	for _, text := range texts {
		b = append(binary.AppendUvarint(b, uint64(len(*text))), *text...)
	}
	return b
}

func (s *session) decode(b []byte) bool {
	if len(b) == 0 {
		return false
	}
	a, isAttested := &attested{}, false
	flags, texts := s.fields(a, &isAttested)
	for i, flag := range flags {
		*flag = b[0]&(1<<i) != 0
	}
	var n int
	if s.Expires, n = binary.Varint(b[1:]); n <= 0 {
		return false
	}
	b = b[1+n:]
	for _, text := range texts {
		size, n := binary.Uvarint(b)
		if n <= 0 || size > uint64(len(b[n:])) {
			return false
		}
		*text, b = string(b[n:][:size]), b[n:][size:]
	}
	if isAttested {
		s.Attested = a
	}
	return len(b) == 0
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
	plain := s.encode()
	nonce := make([]byte, aead.NonceSize(), aead.NonceSize()+len(plain)+aead.Overhead())
	_, _ = rand.Read(nonce) // it never fails
	return &http.Cookie{    //nolint:gosec // Secure over plain HTTP would stop the node from sending it
		Name:   kbs.CookieName,
		Value:  base64.RawURLEncoding.EncodeToString(aead.Seal(nonce, nonce, plain, layout)),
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
	plain, err := aead.Open(nil, sealed[:aead.NonceSize()], sealed[aead.NonceSize():], layout)
	if err != nil || !s.decode(plain) {
		return session{}, errNoSession
	}
	if now.Unix() >= s.Expires {
		return session{}, errExpired
	}
	return s, nil
}
