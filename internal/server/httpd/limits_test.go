package httpd

import (
	"log/slog"
	"net/netip"
	"testing"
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
