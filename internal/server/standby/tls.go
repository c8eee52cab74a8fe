package standby

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/text"
)

// certificate serves TLS if the cluster's broker does. It is nil for plain HTTP.
func (s *Server) certificate() (httpd.Certificate, error) {
	from := s.served.Load()
	if component.Broker.TLSSecret(from.Cluster.Spec) == "" {
		return nil, nil
	}
	pair, err := keyPair(from)
	if err != nil {
		return nil, fmt.Errorf("the cluster's broker serves TLS, but %w; give --cert-path and --key-path", err)
	}
	var mu sync.Mutex
	made := time.Now()
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if now := s.served.Load(); now != from || time.Since(made) > time.Hour {
			from, made = now, time.Now()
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

// keyPair gives the certificate to serve. Under managed TLS it makes its own, which is
// valid however old the snapshot is, and has the fallback brokers' names in it too.
func keyPair(b *backup.Backup) (*tls.Certificate, error) {
	spec := b.Cluster.Spec
	name := component.Broker.TLSSecret(spec)
	managed := name == component.Broker.ManagedSecret()
	if managed {
		name = component.CASecret
	}
	s, err := secret(b, name)
	if err != nil {
		return nil, err
	}
	pair := authority.Pair{Cert: s.Data[corev1.TLSCertKey], Key: s.Data[corev1.TLSPrivateKeyKey]}
	if managed {
		hosts := component.Broker.Hosts(b.Namespace, spec)
		for _, fallback := range spec.FallbackBrokers {
			if u, err := url.Parse(fallback.URL); err == nil {
				hosts = append(hosts, strings.TrimSuffix(u.Hostname(), "."))
			}
		}
		var ca *authority.CA
		if ca, err = authority.Load(pair); err == nil {
			pair, _, err = ca.Ensure(authority.Pair{}, hosts, time.Now())
		}
		if err != nil {
			return nil, fmt.Errorf("the Secret %s is unusable: %w", name, err)
		}
	}
	certificate, err := tls.X509KeyPair(text.Pasted(pair.Cert), text.Pasted(pair.Key))
	if err != nil {
		return nil, fmt.Errorf("the Secret %s holds no key pair: %w", name, err)
	}
	return &certificate, nil
}
