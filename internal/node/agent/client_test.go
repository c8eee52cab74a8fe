package agent_test

import (
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestOnlyTheServersOwnCAIsTrusted(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"nonce":"n"}`) }))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	own := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	for ca, trusted := range map[string]bool{own: true, own[:100] + own: true, fixture.NewMaker("other", nil).PEM(): false, "": false} {
		if _, err := fixture.Must(agent.NewClient(pin.Server{URL: server.URL, Cert: ca})).Auth(t.Context()); (err == nil) != trusted {
			t.Errorf("with %q: %v", ca, err)
		}
	}
	if _, err := agent.NewClient(pin.Server{URL: server.URL, Cert: "junk"}); err == nil {
		t.Error("a CA that does not parse means the system's")
	}
}

func TestAnswersThatAreNoChallengeAreNamed(t *testing.T) {
	for words, c := range map[string]struct {
		status int
		body   string
	}{
		"is this a key broker?": {http.StatusOK, "<html>"},
		"(401): in its words":   {http.StatusUnauthorized, `{"type":"x","detail":"in its words"}`},
		"(502): a proxy's page": {http.StatusBadGateway, "a proxy's page"},
		"(307): not followed":   {http.StatusTemporaryRedirect, "not followed"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}))
		t.Cleanup(server.Close)
		_, err := fixture.Must(agent.NewClient(pin.Server{URL: server.URL})).Auth(t.Context())
		if _, refused := errors.AsType[*agent.RefusedError](err); err == nil || !strings.Contains(err.Error(), words) || refused != (c.status != http.StatusOK) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
}
