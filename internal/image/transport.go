package image

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// stallTimeout ends a connection that goes silent, in the middle of a layer too.
const stallTimeout = time.Minute

func (r Registry) allowsHTTP(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return host == "localhost" || net.ParseIP(host).IsLoopback() || slices.Contains(r.Insecure, hostPort)
}

func (r Registry) transport() http.RoundTripper {
	dialer := net.Dialer{Timeout: 15 * time.Second}
	return tlsGuard{registry: r, next: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSHandshakeTimeout: 15 * time.Second,
		IdleConnTimeout:     10 * time.Second,
		MaxIdleConnsPerHost: parallelLayers,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return stallGuard{conn}, nil
		},
	}}
}

// tlsGuard refuses plain HTTP. Left alone, the registry library falls back to it
// for private addresses and .local names.
type tlsGuard struct {
	registry Registry
	next     http.RoundTripper
}

func (g tlsGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" && !g.registry.allowsHTTP(req.URL.Host) {
		return nil, fmt.Errorf("plain HTTP to %s is refused; --insecure-registry allows it", req.URL.Host)
	}
	return g.next.RoundTrip(req)
}

type stallGuard struct{ net.Conn }

func (c stallGuard) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
