package trusteetest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// Launch starts a Trustee with that config, and returns once it listens.
type Launch func(t *testing.T, config trustee.Config) (kill func())

// Site is the files and the address of one Trustee.
type Site struct {
	Config   trustee.Config
	Endpoint trustee.Endpoint
	Key      trustee.AdminKey
	// Probe is the token in a pod's readiness probe.
	Probe string
}

// NewSite writes the keys of a trustee-auth Secret, or new ones for nil, and a certificate
// if one is wanted.
func NewSite(t *testing.T, host, audience string, auth map[string][]byte, withTLS bool) Site {
	auth = fixture.Must(trustee.CompleteAuth(auth))
	s := Site{
		Config: trustee.Config{Listen: harness.Address(host, fixture.Must(harness.FreePorts(host, 1))[0]), Audience: audience, KeyDir: t.TempDir()},
		Key:    fixture.Must(trustee.ParseAdminKey(auth[trustee.AdminKeyField])),
		Probe:  fixture.Must(trustee.ProbeToken(auth)),
	}
	s.Endpoint = trustee.Endpoint{URL: "http://" + s.Config.Listen, Audience: audience}
	delete(auth, trustee.AdminKeyField)
	if withTLS {
		auth["tls.crt"], auth["tls.key"] = fixture.Certificate(host)
		s.Config.TLSDir, s.Endpoint.URL, s.Endpoint.CA = s.Config.KeyDir, "https://"+s.Config.Listen, string(auth["tls.crt"])
	}
	for name, content := range auth {
		fixture.Check(os.WriteFile(filepath.Join(s.Config.KeyDir, name), content, 0o600))
	}
	return s
}

// Dial connects for the rest of the test.
func (s Site) Dial(t *testing.T) *trustee.Conn {
	t.Helper()
	c, err := trustee.Dial(t.Context(), s.Endpoint, s.Key)
	succeeds(t, err)
	t.Cleanup(c.Close)
	return c
}

func succeeds(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, kind kbs.ProblemKind) {
	t.Helper()
	if r, ok := errors.AsType[*trustee.RefusedError](err); !ok || r.Status != http.StatusUnauthorized || !strings.HasPrefix(string(r.Kind), string(kind)) {
		t.Fatalf("got %v, want a 401 of the kind %s", err, kind)
	}
}

type subject struct {
	*testing.T
	Site
	restart func()
}

// ask sends a request with the probe's token.
func (s subject) ask(method, path, body string) int {
	status, err := request(s.Context(), method, s.Endpoint.URL+path, http.Header{"Authorization": {"Bearer " + s.Probe}}, body)
	succeeds(s.T, err)
	return status
}

// Contract checks all that the operator relies on in the admin API.
func Contract(t *testing.T, launch Launch) {
	for name, check := range map[string]func(subject){
		"values": checkValues, "resources": checkResources, "tokens": checkTokens, "probe": checkProbe, "restart": checkRestart,
	} {
		for scheme, withTLS := range map[string]bool{"http": false, "https": true} {
			t.Run(name+"/"+scheme, func(t *testing.T) {
				site := NewSite(t, "127.0.0.1", trustee.PodAudience, nil, withTLS)
				kill := launch(t, site.Config)
				defer func() { kill() }()
				check(subject{t, site, func() { kill(); kill = launch(t, site.Config) }})
			})
		}
	}
}

func checkValues(s subject) {
	c, ctx := s.Dial(s.T), s.Context()
	sized := func(n int) error {
		return c.SetValues(ctx, map[string]json.RawMessage{"c": []byte(`"` + strings.Repeat("x", n) + `"`)})
	}
	succeeds(s.T, sized(1<<20))
	if sized(2<<20) == nil {
		s.Fatal("a body over the limit was taken")
	}
}

func checkResources(s subject) {
	c, ctx, path := s.Dial(s.T), s.Context(), kbs.ResourcePath("a.b-0")
	succeeds(s.T, c.DeleteKey(ctx, path))
	succeeds(s.T, c.PutKey(ctx, path, kbs.NewDiskKey()))
	succeeds(s.T, c.PutKey(ctx, path, kbs.NewDiskKey()))
	refused(s.T, c.PutKey(ctx, "two/segments", kbs.NewDiskKey()), "PluginInternalError")
	refused(s.T, c.PutKey(ctx, "/"+path, kbs.NewDiskKey()), "PluginInternalError")
	refused(s.T, c.DeleteKey(ctx, "two/segments"), "PluginInternalError")
	succeeds(s.T, c.DeleteKey(ctx, path)) // so a refusal leaves the connection open
	succeeds(s.T, c.DeleteKey(ctx, path))
}

func checkTokens(s subject) {
	stranger, elsewhere := s.Site, s.Site
	stranger.Key = NewSite(s.T, "127.0.0.1", "", nil, false).Key
	elsewhere.Endpoint.Audience = "another"
	for _, site := range []Site{stranger, elsewhere} {
		c := site.Dial(s.T)
		refused(s.T, c.PutKey(s.Context(), kbs.ResourcePath("a"), kbs.NewDiskKey()), "AdminAuth")
		refused(s.T, c.DeleteKey(s.Context(), kbs.ResourcePath("a")), "AdminAuth")
		refused(s.T, c.SetResourcePolicy(s.Context(), "package policy"), "AdminAuth")
		refused(s.T, c.SetValues(s.Context(), map[string]json.RawMessage{"a": []byte("[]")}), "AdminAuth")
	}
}

func checkProbe(s subject) {
	expect := func(want int, when string) {
		s.Helper()
		if status := s.ask(http.MethodGet, trustee.ReadyPath, ""); status != want {
			s.Fatalf("%s, Trustee answers the probe with %d", when, status)
		}
	}
	// Each body is one that an admin's token would have had taken.
	value := `{"version":"0.1.0","type":"sample","payload":"` + base64.StdEncoding.EncodeToString([]byte(`{"planted":[]}`)) + `"}`
	policy := `{"type":"rego","policy_id":"default_cpu","policy":"` + base64.RawURLEncoding.EncodeToString([]byte("package policy")) + `"}`
	doesNothingElse := func() {
		s.Helper()
		for call, body := range map[string]string{
			"POST /reference-value": value, "POST /reference-value/tec_boots_00": value, "GET /reference-value/tec_boots_00": "",
			"POST /resource-policy": policy, "POST /attestation-policy": policy,
			"GET /resource/default/a/root": "", "POST /resource/default/a/root": "{}", "DELETE /resource/default/a/root": "",
			"POST /resource/" + trustee.ReadyResource: "{}", "PUT /resource/" + trustee.ReadyResource: "{}", "DELETE /resource/" + trustee.ReadyResource: "",
		} {
			method, route, _ := strings.Cut(call, " ")
			if status := s.ask(method, kbs.BasePath+route, body); status != http.StatusUnauthorized {
				s.Fatalf("the probe's token gets %d for %s", status, call)
			}
		}
	}
	doesNothingElse()
	expect(http.StatusUnauthorized, "empty")
	content := &trustee.Content{Keys: map[string]kbs.DiskKey{kbs.ResourcePath("a"): kbs.NewDiskKey()}}
	succeeds(s.T, new(trustee.Mirror).Sync(s.Context(), s.Dial(s.T), content).Err)
	doesNothingElse()
	expect(http.StatusOK, "filled")
	s.restart()
	expect(http.StatusUnauthorized, "restarted")
}

func checkRestart(s subject) {
	var mirror trustee.Mirror
	content := &trustee.Content{Keys: map[string]kbs.DiskKey{kbs.ResourcePath("a"): kbs.NewDiskKey()}}
	sync := func(fills bool) {
		s.Helper()
		if o := mirror.Sync(s.Context(), s.Dial(s.T), content); o.Err != nil || len(o.Refused) > 0 || o.Filled != fills {
			s.Fatalf("got %+v, want a fill to be %t", o, fills)
		}
	}
	sync(true)
	sync(false)
	sync(false) // so the marker was put back
	old := s.Dial(s.T)
	succeeds(s.T, old.DeleteKey(s.Context(), kbs.ResourcePath("b")))
	s.restart()
	if old.PutKey(s.Context(), kbs.ResourcePath("a"), kbs.NewDiskKey()) == nil {
		s.Fatal("a key reached a process that has no policy of ours")
	}
	sync(true)
}
