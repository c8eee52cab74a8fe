// Package httpd runs our HTTP servers, with the limits that they share.
package httpd

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	// requestTimeout covers the TLS handshake and the headers too. When a whole fleet boots at once, a shorter one would only have it ask twice.
	requestTimeout = 30 * time.Second
	idleTimeout    = time.Minute
	maxHeaderBytes = 16 << 10
	drainTimeout   = 10 * time.Second
)

// Certificate supplies a server's current certificate.
type Certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// AlsoPlain is a handler that some clients may have to reach without TLS, on the same port.
type AlsoPlain interface {
	// ServesHTTP is asked for each connection.
	ServesHTTP() bool
}

// Run serves until ctx ends, and then lets requests in progress finish. With a
// certificate it speaks only TLS, unless the handler is an AlsoPlain.
func Run(ctx context.Context, listener net.Listener, handler http.Handler, certificate Certificate, limits Limits, log *slog.Logger) error {
	limited := newLimiter(listener, limits, log)
	listener = limited
	server := &http.Server{
		Handler:        hearingOut(limited.handler(handler)),
		ConnContext:    withSource,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   requestTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	if certificate != nil {
		// A node connects once in a boot, so it would never use a ticket.
		config := &tls.Config{GetCertificate: certificate, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true}
		if both, ok := handler.(AlsoPlain); ok {
			listener = listenBoth(listener, config, both)
		} else {
			listener = tls.NewListener(listener, config)
		}
	}
	log.Info("listening", "address", listener.Addr().String(), "tls", certificate != nil)
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if server.Shutdown(drain) != nil {
		return server.Close()
	}
	return nil
}

// NewMux makes a mux with /healthz, and a /readyz that asks ready.
func NewMux(ready func(context.Context) error) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	return mux
}
