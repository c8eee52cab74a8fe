package release_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var (
	sessionKey = &release.SessionKey{1}
	b64        = base64.RawURLEncoding
)

func TestASessionSurvivesItsCookieAndShowsNothing(t *testing.T) {
	for _, changes := range [][]change{nil, {runsIgnition}, {inVM, func(s *scene) { s.Session.VM = v1alpha1.AzureSNP }}} {
		s := newScene(t).apply(changes...)
		attested, _, _ := s.attest()
		for _, session := range []release.Session{s.Session, attested} {
			cookie := fixture.Must(session.Seal(sessionKey))
			if got, err := release.OpenSession(cookie, sessionKey, now); err != nil || !reflect.DeepEqual(got, session) {
				t.Errorf("%+v came back as %+v, %v", session, got, err)
			}
			sealed, again := fixture.Must(b64.DecodeString(cookie)), fixture.Must(b64.DecodeString(fixture.Must(session.Seal(sessionKey))))
			if bytes.Contains(sealed, []byte(nonce)) || bytes.Equal(sealed[:16], again[:16]) {
				t.Error("the cookie is in the clear, or has the salt of another")
			}
		}
	}
}

func TestOnlyAWholeAndCurrentCookieOpens(t *testing.T) {
	session := newScene(t).attested().Session
	cookie, deadline := fixture.Must(session.Seal(sessionKey)), time.Unix(session.Expires, 0)
	opens := func(name, cookie string, key *release.SessionKey, at time.Time, want error) {
		t.Helper()
		if got, err := release.OpenSession(cookie, key, at); !errors.Is(err, want) || (got == release.Session{}) != (want != nil) {
			t.Errorf("%s: got %+v, %v; want %v", name, got, err, want)
		}
	}
	opens("in its last second", cookie, sessionKey, deadline.Add(-time.Second), nil)
	opens("at its deadline", cookie, sessionKey, deadline, release.ErrExpired)
	opens("another broker's", cookie, &release.SessionKey{2}, now, release.ErrNoSession)
	opens("not base64", "!"+cookie, sessionKey, now, release.ErrNoSession)
	sealed := fixture.Must(b64.DecodeString(cookie))
	opens("extended", b64.EncodeToString(append(bytes.Clone(sealed), 0)), sessionKey, now, release.ErrNoSession)
	for i := range sealed {
		opens("cut short", b64.EncodeToString(sealed[:i]), sessionKey, now, release.ErrNoSession)
		sealed[i] ^= 1
		opens("changed", b64.EncodeToString(sealed), sessionKey, now, release.ErrNoSession)
		sealed[i] ^= 1
	}
}

func TestASessionThatCannotBeEncodedIsNotSealed(t *testing.T) {
	if cookie, err := (release.Session{Nonce: "\xff"}).Seal(sessionKey); err == nil {
		t.Errorf("it gives %q", cookie)
	}
}

func FuzzSession(f *testing.F) {
	f.Add(fixture.Must(release.Session{Expires: 1}.Seal(&release.SessionKey{2})), int64(1))
	f.Add(`","Proven":{"Asker":{"AK":"k"}}`, int64(0))
	f.Fuzz(func(t *testing.T, text string, expires int64) {
		epoch := time.Unix(0, 0)
		if _, err := release.OpenSession(text, sessionKey, epoch); !errors.Is(err, release.ErrNoSession) {
			t.Fatalf("a cookie that we never sealed gives %v", err)
		}
		session := release.Session{Expires: expires, Nonce: text, VM: v1alpha1.VMKind(text)}
		cookie, err := session.Seal(sessionKey)
		if err != nil {
			return
		}
		if got, err := release.OpenSession(cookie, sessionKey, epoch); errors.Is(err, release.ErrExpired) != (expires <= 0) || (expires > 0 && got != session) {
			t.Fatalf("%+v came back as %+v, %v", session, got, err)
		}
	})
}
