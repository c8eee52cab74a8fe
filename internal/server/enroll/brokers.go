package enroll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Brokers lists the servers that a node's token should name now.
func (s *Server) Brokers(ctx context.Context, spec v1alpha1.TrustedExecutionClusterSpec) ([]pin.Server, error) {
	spec.PublicAttestationKeyRegisterAddr = "" // a token does not keep it
	config, err := s.pinConfig(ctx, spec, "")
	return config.Servers, err
}

// withOthers adds the external Trustees, and then the standby brokers, to the cluster's own broker.
func withOthers(own pin.Server, spec v1alpha1.TrustedExecutionClusterSpec) (servers []pin.Server, err error) {
	add := func(field, name, url, ca string) {
		roots, damaged := certs.ReadPEM([]byte(ca))
		if servers = append(servers, pin.Server{URL: strings.TrimSuffix(url, "/"), Cert: string(roots.PEM())}); ca != "" && damaged != nil {
			err = fmt.Errorf("spec.%s: the ca of %s %w", field, name, damaged)
		}
	}
	servers = []pin.Server{own}
	for _, t := range spec.ExternalTrustees {
		if !t.Drain {
			add("externalTrustees", t.Name, string(t.URL), t.CA)
		}
	}
	for _, b := range spec.FallbackBrokers {
		if b.CA == "" && strings.HasPrefix(b.URL, "https:") {
			b.CA = own.Cert
		}
		add("fallbackBrokers", b.URL, b.URL, b.CA)
	}
	return servers, err
}

func (s *Server) readCA(ctx context.Context, secret string) ([]byte, error) {
	if s.CADir != "" {
		return os.ReadFile(filepath.Join(s.CADir, filepath.Base(secret), "ca.crt"))
	}
	found, err := s.listSecret(ctx, secret)
	if err != nil {
		return nil, err
	}
	return found.Data["ca.crt"], nil
}

// listSecret is for the broker's role, which has list, and no get.
func (s *Server) listSecret(ctx context.Context, secret string) (*corev1.Secret, error) {
	var list corev1.SecretList
	if err := s.Client.ListHere(ctx, &list, client.MatchingFields{"metadata.name": secret}); err != nil || len(list.Items) == 0 {
		return nil, cmp.Or(err, errors.New("there is no Secret "+secret))
	}
	return &list.Items[0], nil
}
