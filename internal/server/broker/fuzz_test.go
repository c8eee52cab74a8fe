package broker_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// FuzzExchange feeds the broker all that it reads of a request: bodies, cookie and path.
func FuzzExchange(f *testing.F) {
	snapshot := index.NewSnapshot(func() error { return nil })
	fixture.Check(snapshot.Load(fleet.Objects{Cluster: &kube.Cluster{}}))
	b := broker.FromSnapshot(f.Context(), snapshot, broker.Options{Log: slog.New(slog.DiscardHandler)})

	attest := fixture.Must(os.ReadFile(fixture.Testdata("stock-node", "attest-request.json")))
	var recorded kbs.AttestRequest
	fixture.Check(json.Unmarshal(attest, &recorded))
	for _, auth := range []string{`"0.4.0","tee":"tpm"`, `"0.4.0","tee":"az-snp-vtpm"`, `"0.2.0","tee":"aztdxvtpm"`} {
		f.Add(`{"version":`+auth+`,"extra-params":""}`, string(attest), kbs.CookieName+"=AAAA", "default/a/root-1")
	}

	f.Fuzz(func(t *testing.T, auth, attest, cookie, path string) {
		send := func(method, route, cookie, body string) *httptest.ResponseRecorder {
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), method, "/", strings.NewReader(body))
			r.URL.Path = kbs.BasePath + route
			r.Header.Set("Cookie", cookie)
			b.ServeHTTP(w, r)
			if w.Code >= 500 || (w.Code == http.StatusOK && route != "/auth") {
				t.Fatalf("%s got %d from a broker that has no Machine: %s", route, w.Code, w.Body)
			}
			return w
		}
		opened := send(http.MethodPost, "/auth", "", auth)
		var challenge kbs.Challenge
		_ = json.Unmarshal(opened.Body.Bytes(), &challenge) // a refusal has none
		for _, cookie := range []string{cookie, opened.Header().Get("Set-Cookie")} {
			send(http.MethodPost, "/attest", cookie, strings.Replace(attest, recorded.RuntimeData.Nonce, challenge.Nonce, 1))
			send(http.MethodGet, "/resource/default/"+strings.ReplaceAll(path, "..", ""), cookie, "")
		}
	})
}
