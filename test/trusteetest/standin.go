// Package trusteetest stands in for what Trustee mode needs and CI lacks: Trustee's
// admin API, and a kubelet. Contract holds the stand-in to the real server.
package trusteetest

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

const maxBody = 2 << 20

// State is what a stand-in holds.
type State struct {
	// Policies, Values and Resources are by name. The probe's resource and the markers are left out.
	Policies, Values, Resources map[string]string
	// Calls lists the requests that it authorised, as "METHOD route".
	Calls []string
	// Exposed lists the resources that arrived before both policies had.
	Exposed []string
}

// Mentions reports whether any reference value has the text in it.
func (s State) Mentions(text string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Values)), func(v string) bool { return strings.Contains(v, text) })
}

// Writes are the calls that were not for a marker.
func (s State) Writes() []string {
	return slices.DeleteFunc(slices.Clone(s.Calls), func(call string) bool { return strings.Contains(call, trustee.MarkerPrefix) })
}

// StandIn is the admin API of a Trustee that keeps everything in memory. It serves no
// node, and does not read the policies.
type StandIn struct {
	config trustee.Config
	admin  ed25519.PublicKey
	signer crypto.PublicKey
	stop   func()

	mu    sync.Mutex
	state State
	fault func(call string) bool
	// forgiving lets the deletion of an absent resource succeed.
	forgiving bool
}

// StartStandIn starts one. Kill it when done.
func StartStandIn(config trustee.Config) *StandIn {
	block, _ := pem.Decode(fixture.Must(os.ReadFile(filepath.Join(config.KeyDir, "public.pub"))))
	s := &StandIn{config: config}
	s.admin, _ = fixture.Must(x509.ParsePKIXPublicKey(block.Bytes)).(ed25519.PublicKey)
	block, _ = pem.Decode(fixture.Must(os.ReadFile(filepath.Join(config.KeyDir, "token.crt"))))
	s.signer = fixture.Must(x509.ParseCertificate(block.Bytes)).PublicKey
	s.state = State{Policies: map[string]string{}, Values: map[string]string{}, Resources: map[string]string{}}
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	listener := fixture.Must((&net.ListenConfig{}).Listen(context.Background(), "tcp", config.Listen))
	if config.TLSDir != "" {
		pair := fixture.Must(tls.LoadX509KeyPair(filepath.Join(config.TLSDir, "tls.crt"), filepath.Join(config.TLSDir, "tls.key")))
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12})
	}
	go func() { _ = server.Serve(listener) }()
	s.stop = func() { _, _ = listener.Close(), server.Close() }
	return s
}

// Kill drops its connections, as the end of a process does.
func (s *StandIn) Kill() { s.stop() }

// State is a copy.
func (s *StandIn) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, keys := s.state, maps.Clone(s.state.Resources)
	maps.DeleteFunc(keys, func(name, _ string) bool {
		return name == trustee.ReadyResource || strings.HasPrefix(name, trustee.MarkerPrefix)
	})
	return State{maps.Clone(c.Policies), maps.Clone(c.Values), keys, slices.Clone(c.Calls), slices.Clone(c.Exposed)}
}

// Fail makes its storage fail each call for which fault is true. Nil repairs it.
func (s *StandIn) Fail(fault func(call string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// Forgive makes it answer 200 to the deletion of a resource that it does not have, as other storage may.
func (s *StandIn) Forgive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgiving = true
}

type claims struct {
	Role, Aud string
	Exp       int64
	Probe     bool `json:"tec.probe"`
}

// bearer reads the request's token, if it is signed by that key and has not expired.
func bearer(r *http.Request, key crypto.PublicKey) (c claims, ok bool) {
	token, err := jwt.ParseSigned(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), []jose.SignatureAlgorithm{jose.EdDSA, jose.ES256})
	var payload json.RawMessage
	ok = err == nil && token.Claims(key, &payload) == nil && json.Unmarshal(payload, &c) == nil && c.Exp > time.Now().Unix()
	return c, ok
}

func (s *StandIn) authorised(r *http.Request) bool {
	c, ok := bearer(r, s.admin)
	return ok && c.Role == "admin" && c.Aud == s.config.Audience
}

// ready reports whether the request is the probe's, and finds what it asks for.
func (s *StandIn) ready(r *http.Request) bool {
	c, ok := bearer(r, s.signer)
	s.mu.Lock()
	defer s.mu.Unlock()
	return ok && c.Probe && r.Method == http.MethodGet && r.URL.Path == trustee.ReadyPath && s.state.Resources[trustee.ReadyResource] != ""
}

func (s *StandIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/healthz" || s.ready(r) {
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		return
	}
	failure := kbs.ProblemKind("AdminAuthAccess")
	if s.authorised(r) {
		failure = s.handle(r.Method, strings.TrimPrefix(r.URL.Path, kbs.BasePath+"/"), body)
	}
	if failure != "" {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = w.Write(fixture.Must(json.Marshal(kbs.NewProblem(failure, "the stand-in refuses"))))
	}
}

func (s *StandIn) handle(method, route string, body []byte) (failure kbs.ProblemKind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	call := method + " " + route
	s.state.Calls = append(s.state.Calls, call)
	api, name, _ := strings.Cut(route, "/")
	failure, known := map[string]kbs.ProblemKind{
		"resource": "PluginInternalError", "reference-value": "RvpsError", "resource-policy": "ParsePolicyError", "attestation-policy": "AttestationError",
	}[api]
	if !known {
		return "PluginNotFound"
	} else if s.fault != nil && s.fault(call) {
		return failure
	}
	ok := false
	switch method + " " + api {
	case "POST resource":
		if ok = strings.Count(name, "/") == 2; ok {
			s.state.Resources[name] = string(body)
		}
		if len(s.state.Policies) < 2 {
			s.state.Exposed = append(s.state.Exposed, name)
		}
	case "DELETE resource":
		_, ok = s.state.Resources[name]
		ok = ok || s.forgiving
		delete(s.state.Resources, name)
	case "POST reference-value":
		ok = s.setValues(body)
	case "POST resource-policy", "POST attestation-policy":
		var request struct{ Policy string }
		_ = json.Unmarshal(body, &request)
		rego, err := base64.RawURLEncoding.DecodeString(request.Policy)
		if ok = err == nil && len(rego) > 0; ok {
			s.state.Policies[api] = string(rego)
		}
	}
	if !ok {
		return failure
	}
	return ""
}

func (s *StandIn) setValues(body []byte) bool {
	var request struct {
		Version, Type string
		Payload       []byte
	}
	var values map[string]json.RawMessage
	if json.Unmarshal(body, &request) != nil || request.Version != "0.1.0" || request.Type != "sample" || json.Unmarshal(request.Payload, &values) != nil {
		return false
	}
	for name, value := range values {
		s.state.Values[name] = string(value)
	}
	return true
}
