package image_test

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/test/fixture"
)

type login struct{}

func (login) Resolve(authn.Resource) (authn.Authenticator, error) {
	return &authn.Basic{Username: "user", Password: "password"}, nil
}

// The registry goes by the name localhost, so its helper at 127.0.0.1 is another host, at an address that counts as private.
func TestARegistrySendsUsOnlyToPrivateAddressesThatAreAllowed(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"object store", "token realm"} {
		r := startRegistry(t)
		layer := fixture.Layer(entry{Path: fixture.UKIPath, Data: uki})
		reference := strings.Replace(r.Push("os", fixture.Image(layer)), "127.0.0.1", "localhost", 1)
		var asked atomic.Int32
		helper := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			asked.Add(1)
			_, _, hasLogin := req.BasicAuth()
			// An object store's signature covers the host.
			if !strings.HasPrefix(req.Host, "127.0.0.1:") || hasLogin != (role == "token realm") {
				t.Errorf("%s: asked as %s, with credentials: %t", role, req.Host, hasLogin)
			}
			if hasLogin {
				fmt.Fprint(w, `{"token":"granted"}`)
				return
			}
			req.Header.Set("Authorization", "the store's own")
			r.Config.Handler.ServeHTTP(w, req)
		}))
		t.Cleanup(helper.Close)
		r.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
			switch given := req.Header.Get("Authorization"); {
			case role == "token realm" && given != "Bearer granted":
				w.Header().Set("WWW-Authenticate", `Bearer realm="`+helper.URL+`/token",service="registry"`)
				w.WriteHeader(http.StatusUnauthorized)
			case strings.HasPrefix(given, "Basic") && strings.Contains(req.URL.Path, "/blobs/"):
				http.Redirect(w, req, helper.URL+req.URL.Path+"?signature=1", http.StatusTemporaryRedirect)
			default:
				return false
			}
			return true
		})
		read := func(registry image.Registry) error {
			registry.Keychain = login{}
			remote, err := registry.Open(t.Context(), reference)
			if err == nil {
				_, err = remote.Measure()
			}
			return err
		}
		address := helper.Listener.Addr().String()
		host, _, _ := net.SplitHostPort(address)
		for _, allowed := range [][]string{nil, {host + ":1"}} {
			if err := read(image.Registry{Allowed: allowed}); !errors.Is(err, image.ErrUnreachable) || !strings.Contains(err.Error(), "--registry-allow") || asked.Load() > 0 {
				t.Errorf("%s, with %v allowed: %d requests, and %v", role, allowed, asked.Load(), err)
			}
		}
		for _, registry := range []image.Registry{{Allowed: []string{host}}, {Allowed: []string{address}}, {Insecure: []string{address}}} {
			if err := read(registry); err != nil || asked.Swap(0) == 0 {
				t.Errorf("%s, with %+v: %v", role, registry, err)
			}
		}
	}
}

func TestADamagedCertificateAmongTheRegistryCAsIsNamed(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	sound := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	file := filepath.Join(t.TempDir(), "ca.pem")
	fixture.Check(os.WriteFile(file, []byte(strings.Replace(sound, "MII", "M!I", 1)+sound), 0o600))
	if _, err := image.LoadRoots([]string{file}); err == nil || !strings.Contains(err.Error(), "line 1") {
		t.Error(err)
	}
}
