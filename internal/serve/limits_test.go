package serve

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
)

func TestCrowdedSourcesLeaveRoomForAProbe(t *testing.T) {
	l := newLimiter(nil, Limits{Connections: 100}, slog.New(slog.DiscardHandler))
	admitted := func(host byte) (n int) {
		for l.admit(netip.PrefixFrom(netip.AddrFrom4([4]byte{127, 0, 0, host}), 32)) != nil {
			n++
		}
		return n
	}
	for host, want := range []int{50, 50, 4, 4, 2, 0} {
		if got := admitted(byte(host)); got != want {
			t.Errorf("source %d got %d connections; want %d", host, got, want)
		}
	}
}

func TestLargeBodiesShareABoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(nil, Limits{}, slog.New(slog.DiscardHandler))
		handler := l.handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
		send := func(remote string, size int64, body io.Reader) int {
			l.admit(sourceOf(remote))
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", body)
			r.RemoteAddr, r.ContentLength = remote, size
			handler.ServeHTTP(w, r)
			return w.Code
		}
		expect := func(want int, remote string, size int64) {
			t.Helper()
			if got := send(remote, size, strings.NewReader("")); got != want {
				t.Errorf("%d bytes from %s: got %d; want %d", size, remote, got, want)
			}
		}
		var slow sync.WaitGroup
		stalled, end := io.Pipe()
		fill := func(remote string) {
			for range bodyMemory / MaxBody / 2 {
				slow.Go(func() { send(remote, MaxBody, stalled) })
			}
			synctest.Wait()
		}

		fill("127.0.0.1:1")
		expect(http.StatusServiceUnavailable, "127.0.0.1:1", smallBody+1)
		expect(http.StatusServiceUnavailable, "127.0.0.1:1", -1)
		expect(http.StatusOK, "127.0.0.3:1", MaxBody)
		fill("127.0.0.2:1")
		expect(http.StatusServiceUnavailable, "127.0.0.3:1", smallBody+1)
		expect(http.StatusOK, "127.0.0.1:1", smallBody)
		_ = end.Close()
		slow.Wait()
		expect(http.StatusOK, "127.0.0.1:1", MaxBody)
	})
}
