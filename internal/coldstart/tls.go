package coldstart

import (
	"crypto/tls"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/backup"
	"github.com/tecoperator/tec-operator/internal/component"
	"github.com/tecoperator/tec-operator/internal/serve"
	"github.com/tecoperator/tec-operator/internal/text"
)

// certificate serves TLS if the cluster's broker does. It is nil for plain HTTP.
func (s *Server) certificate() (serve.Certificate, error) {
	from := s.served.Load()
	if component.Broker.TLSSecret(from.Cluster.Spec) == "" {
		return nil, nil
	}
	pair, err := keyPair(from)
	if err != nil {
		return nil, fmt.Errorf("the cluster's broker serves TLS, but %w; give --cert-path and --key-path", err)
	}
	var mu sync.Mutex
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if now := s.served.Load(); now != from {
			from = now
			if renewed, err := keyPair(now); err == nil {
				pair = renewed
			} else {
				s.Log.Error("keeping the last TLS certificate", "error", err)
			}
		}
		return pair, nil
	}, nil
}

func secret(b *backup.Backup, name string) (*corev1.Secret, error) {
	i := slices.IndexFunc(b.Secrets, func(s *corev1.Secret) bool { return s.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("the snapshot lacks the Secret %s", name)
	}
	return b.Secrets[i], nil
}

func keyPair(b *backup.Backup) (*tls.Certificate, error) {
	s, err := secret(b, component.Broker.TLSSecret(b.Cluster.Spec))
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(text.CleanPEM(s.Data[corev1.TLSCertKey]), text.CleanPEM(s.Data[corev1.TLSPrivateKeyKey]))
	if err != nil {
		return nil, fmt.Errorf("the Secret %s holds no key pair: %w", s.Name, err)
	}
	return &pair, nil
}
