package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
)

const (
	reloadInterval = 5 * time.Second
	maxKeyPairFile = 1 << 20
	reloadTimeout  = 5 * time.Second
)

// FileCertificate serves the key pair in two files, and notices when they change.
func FileCertificate(certPath, keyPath string, log *slog.Logger) (httpd.Certificate, error) {
	certificate := Reloading(log, func(context.Context) (cert, key []byte, err error) {
		if cert, err = text.ReadFile(certPath, maxKeyPairFile); err == nil {
			key, err = text.ReadFile(keyPath, maxKeyPairFile)
		}
		return cert, key, err
	})
	if _, err := certificate(&tls.ClientHelloInfo{}); err != nil {
		return nil, fmt.Errorf("reading the TLS certificate: %w", err)
	}
	return certificate, nil
}

// secretCertificate serves the key pair in a Secret.
func secretCertificate(c *kube.Client, name string, log *slog.Logger) httpd.Certificate {
	return Reloading(log, func(ctx context.Context) (cert, key []byte, err error) {
		var secret corev1.Secret
		err = c.Get(ctx, c.Key(name), &secret)
		return secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey], err
	})
}

// Reloading reads a key pair on first use, and again in the background when a
// handshake finds it a few seconds old. A pair that cannot be read leaves the last
// good one in use. With none, handshakes fail: it never means plain HTTP.
func Reloading(log *slog.Logger, read func(context.Context) (cert, key []byte, err error)) httpd.Certificate {
	load := func() (*tls.Certificate, error) {
		ctx, cancel := context.WithTimeout(context.Background(), reloadTimeout)
		defer cancel()
		cert, key, err := read(ctx)
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(text.Pasted(cert), text.Pasted(key))
		if err != nil {
			return nil, err
		}
		// What is left may still serve, and no node should be stranded for the rest.
		if _, err := certs.ReadPEM(cert); err != nil {
			log.Warn("serving a part of the TLS chain", "error", "tls.crt "+err.Error())
		}
		return &pair, nil
	}

	var mu sync.Mutex
	var current *tls.Certificate
	var failure error
	var tried time.Time
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if current == nil && time.Since(tried) > time.Second {
			current, failure = load()
			tried = time.Now()
		} else if current != nil && time.Since(tried) > reloadInterval {
			tried = time.Now()
			go func() {
				pair, err := load()
				if err != nil {
					log.Error("cannot read the TLS certificate again; keeping the last one", "error", err)
					return
				}
				mu.Lock()
				defer mu.Unlock()
				current = pair
			}()
		}
		return current, failure
	}
}
