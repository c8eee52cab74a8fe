package standby

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
)

// certificate fails if a node needs TLS and the snapshot cannot give it. Otherwise a later snapshot may.
func (s *Server) certificate() (httpd.Certificate, error) {
	certificate := server.Reloading(s.Log, func(context.Context) (cert, key []byte, err error) {
		pair, err := keyPair(s.served.Load())
		return pair.Cert, pair.Key, err
	})
	b := s.served.Load()
	needed := !s.index.ServesHTTP() || slices.ContainsFunc(b.Machines, func(m *v1alpha1.Machine) bool { return m.State().Scheme == v1alpha1.HTTPS })
	if _, err := certificate(&tls.ClientHelloInfo{}); err != nil && needed {
		return nil, fmt.Errorf("the cluster's broker serves TLS, but %w; give --cert-path and --key-path", err)
	}
	return certificate, nil
}

// keyPair gives the certificate to serve. Under managed TLS it makes its own, which is
// valid however old the snapshot is, and has the fallback brokers' names in it too.
func keyPair(b *backup.Backup) (pair authority.Pair, _ error) {
	spec := b.Cluster.Spec
	name := cmp.Or(spec.TrusteeSecret, component.CASecret)
	if b.Secret(name) == nil {
		return pair, fmt.Errorf("the snapshot lacks the Secret %s", name)
	} else if pair = authority.PairIn(b.Secret(name)); name != component.CASecret {
		return pair, nil
	}
	hosts := component.Broker.Hosts(b.Namespace, spec)
	for _, fallback := range spec.FallbackBrokers {
		if u, err := url.Parse(fallback.URL); err == nil {
			hosts = append(hosts, strings.TrimSuffix(u.Hostname(), "."))
		}
	}
	ca, err := authority.Load(pair)
	if err != nil {
		return pair, fmt.Errorf("the Secret %s is unusable: %w", name, err)
	}
	pair, _, err = ca.Ensure(authority.Pair{}, hosts, time.Now())
	return pair, err
}
