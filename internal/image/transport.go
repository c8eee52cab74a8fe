package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
)

// stallTimeout ends a connection that goes silent, in the middle of a layer too.
const stallTimeout = time.Minute

const maxRootsFile = 4 << 20

// LoadRoots adds the certificates in PEM files to the system's.
func LoadRoots(files []string) (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, file := range files {
		content, err := text.ReadFile(file, maxRootsFile)
		if err != nil {
			return nil, err
		}
		bundle, err := certs.ReadPEM(content)
		if err != nil {
			return nil, fmt.Errorf("%s %w", file, err)
		}
		roots.AppendCertsFromPEM(bundle.PEM())
	}
	return roots, nil
}

func (r Registry) allowsHTTP(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return host == "localhost" || net.ParseIP(host).IsLoopback() || slices.Contains(r.Insecure, hostPort)
}

func (r Registry) transport() http.RoundTripper {
	dialer := net.Dialer{Timeout: 15 * time.Second}
	return tlsGuard{registry: r, next: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSClientConfig:     &tls.Config{RootCAs: r.Roots, MinVersion: tls.VersionTLS12},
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
