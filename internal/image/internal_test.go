package image

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

type neverSends struct{}

var errReached = errors.New("the request would have been sent")

func (neverSends) RoundTrip(*http.Request) (*http.Response, error) { return nil, errReached }

func TestPlainHTTPNeedsLoopbackOrASetting(t *testing.T) {
	guard := tlsGuard{Registry{Insecure: []string{"lab.example:5000"}}, neverSends{}}
	for url, allowed := range map[string]bool{
		"http://127.0.0.9:5000": true, "http://[::1]:5000": true, "http://localhost": true, "http://lab.example:5000": true, "https://any.example": true,
		"http://10.0.0.1:5000": false, "http://registry.local": false, "http://lab.example": false, "http://localhost.example": false,
	} {
		_, err := guard.RoundTrip(fixture.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))) //nolint:bodyclose // there is none
		if errors.Is(err, errReached) != allowed {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func FuzzLayer(f *testing.F) {
	f.Add(fixture.Tar(append(fixture.Ostree(fixture.KernelPath, []byte("MZ")), fixture.Entry{Path: "lib", Symlink: "usr/lib"}, fixture.Entry{Path: "lib/.wh.x"})...))
	f.Fuzz(func(t *testing.T, archive []byte) {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
		if _, err := fromLayers([]layer{{open: open, skipped: func() {}}, {open: open, skipped: func() {}}}, NewLayerCache()); err != nil && !errors.Is(err, ErrUnusable) {
			t.Fatal("bad content is taken for a passing fault:", err)
		}
	})
}

func FuzzDecodeHandoff(f *testing.F) {
	f.Add(fixture.Must(EncodeHandoff(&v1alpha1.Measurements{Kernels: []v1alpha1.Kernel{{Version: "6.1"}}})))
	f.Fuzz(func(t *testing.T, message string) {
		if m, err := DecodeHandoff(message); err == nil && len(m.Kernels)+len(m.UKIs) == 0 {
			t.Fatal("a message that names nothing approves an image")
		}
	})
}

func TestLayerCacheDropsTheOldestPastItsLimit(t *testing.T) {
	cache, name := NewLayerCache(), func(hex string) v1.Hash { return v1.Hash{Hex: hex} }
	third := func() *listing { return &listing{index: maxCacheBytes/3 - 1000} }
	for _, hex := range []string{"a", "b", "b", "c"} {
		cache.add(name(hex), third())
	}
	cache.get(name("a"))
	cache.add(name("d"), third())
	cache.add(name("huge"), &listing{index: maxCacheBytes})
	for hex, want := range map[string]bool{"a": true, "b": false, "c": true, "d": true, "huge": false} {
		if (cache.get(name(hex)) != nil) != want {
			t.Errorf("%s: want held = %t", hex, want)
		}
	}
}

func FuzzRetryAfter(f *testing.F) {
	now := time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
	known := map[string]time.Duration{
		"120": 2 * time.Minute, "Sun, 01 Mar 2026 12:30:00 GMT": 30 * time.Minute, "Sun, 01 Mar 2026 11:00:00 GMT": 0,
		"99999999999999999999": 6 * time.Hour, "-5": 0, "soon": 0, "": 0,
	}
	for header := range known {
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		want, isKnown := known[header]
		if got := retryAfter(header, now); got < 0 || got > maxPause || (isKnown && got != want) {
			t.Fatal(got)
		}
	})
}

func TestARegistryIsAskedAgainOnceItsWaitIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPauses()
		p.note("busy", &http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"60"}}})
		if time.Sleep(59 * time.Second); p.check("busy") == nil || p.check("another") != nil {
			t.Error("the wait is not kept, or not for that registry alone")
		}
		if time.Sleep(time.Second); p.check("busy") != nil {
			t.Error("the wait does not end")
		}
	})
}
