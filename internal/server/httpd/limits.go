package httpd

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// Limits bound what strangers can take of a server. A source is an IPv4 address or an
// IPv6 /64. The defaults leave room for 5,000 nodes that reboot behind one address.
type Limits struct {
	// Connections is the most that are open at once. One source may have half. A tenth
	// more are kept for sources that have few, such as the kubelet with its probes.
	Connections int
	// Rate is requests a second from one source, after a burst of ten seconds' worth.
	Rate int
}

// The defaults. An unlock is three requests, and a refused stock node makes about 15 a round.
const (
	DefaultConnections = 20000
	DefaultRate        = 10000

	burstSeconds   = 10
	fewConnections = 4
	// maxIdleSources bounds the memory for sources that have no connection open.
	maxIdleSources = 50000
)

type source struct {
	open     int
	requests *rate.Limiter
}

// limiter is a listener that closes at once what is over the limit.
type limiter struct {
	net.Listener
	Limits
	log      *slog.Logger
	complain rate.Sometimes

	mu      sync.Mutex
	open    int
	sources map[netip.Prefix]*source
}

func newLimiter(listener net.Listener, limits Limits, log *slog.Logger) *limiter {
	return &limiter{
		Listener: listener, Limits: Limits{cmp.Or(limits.Connections, DefaultConnections), cmp.Or(limits.Rate, DefaultRate)},
		log: log, complain: rate.Sometimes{Interval: 10 * time.Second}, sources: map[netip.Prefix]*source{},
	}
}

func sourceOf(remote net.Addr) netip.Prefix {
	tcp, _ := remote.(*net.TCPAddr) // all that is not TCP counts as one
	address := tcp.AddrPort().Addr().Unmap().WithZone("")
	prefix, _ := address.Prefix(min(address.BitLen(), 64))
	return prefix
}

func (l *limiter) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if from := l.admit(sourceOf(conn.RemoteAddr())); from != nil {
			return &countedConn{Conn: conn, limiter: l, from: from}, nil
		}
		l.complain.Do(func() {
			l.log.Warn("closing connections over the limit", "limit", l.Connections, "remote", conn.RemoteAddr().String())
		})
		_ = conn.Close()
	}
}

func (l *limiter) admit(prefix netip.Prefix) *source {
	l.mu.Lock()
	defer l.mu.Unlock()
	from := l.sources[prefix]
	limit := l.Connections
	if from == nil || from.open < fewConnections {
		limit += limit / 10
	}
	if l.open >= limit || (from != nil && from.open >= max(l.Connections/2, 1)) {
		return nil
	}
	if from == nil {
		if len(l.sources) >= l.open+maxIdleSources {
			maps.DeleteFunc(l.sources, func(_ netip.Prefix, s *source) bool { return s.open == 0 })
		}
		from = &source{requests: rate.NewLimiter(rate.Limit(l.Rate), burstSeconds*l.Rate)}
		l.sources[prefix] = from
	}
	l.open++
	from.open++
	return from
}

func (l *limiter) release(from *source) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open--
	from.open--
}

type sourceKey struct{}

// withSource tells a connection's requests where they are from.
func withSource(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, sourceKey{}, conn.(*countedConn).from) //nolint:forcetypeassert // as Accept made it
}

// handler says 503 and not 429, on which Ignition would give up for good.
func (l *limiter) handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		from, _ := r.Context().Value(sourceKey{}).(*source)
		if r.URL.Path == "/healthz" || r.URL.Path == "/readyz" || from.requests.Allow() {
			next.ServeHTTP(w, r)
			return
		}
		l.complain.Do(func() { l.log.Warn("refusing requests over the rate limit", "limit", l.Rate, "remote", r.RemoteAddr) })
		w.Header().Set("Retry-After", "1")
		http.Error(w, fmt.Sprintf("this address has sent more than the limit of %d requests a second; try again", l.Rate), http.StatusServiceUnavailable)
	})
}

type countedConn struct {
	net.Conn
	limiter *limiter
	from    *source
	closed  atomic.Bool
	// peeked has been taken from the connection, and not yet read.
	peeked []byte
}

func (c *countedConn) Read(p []byte) (int, error) {
	if len(c.peeked) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.peeked)
	c.peeked = c.peeked[n:]
	return n, nil
}

func (c *countedConn) Close() error {
	if !c.closed.Swap(true) {
		c.limiter.release(c.from)
	}
	return c.Conn.Close()
}

// CloseWrite lets the HTTP server finish an answer to a request that it has not read whole.
func (c *countedConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}
