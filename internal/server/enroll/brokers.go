package enroll

import (
	"context"
	"fmt"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Brokers lists the servers that a node's token should name now.
func (s *Server) Brokers(ctx context.Context, spec v1alpha1.TrustedExecutionClusterSpec) ([]pin.Server, error) {
	spec.PublicAttestationKeyRegisterAddr = "" // a token does not keep it
	config, err := s.pinConfig(ctx, spec, "")
	return config.Servers, err
}

// withFallbacks adds the brokers outside the cluster to a list that begins with the cluster's own.
func withFallbacks(servers []pin.Server, spec v1alpha1.TrustedExecutionClusterSpec) ([]pin.Server, error) {
	for _, b := range spec.FallbackBrokers {
		server := pin.Server{URL: strings.TrimSuffix(b.URL, "/"), Cert: string(pin.Certificates([]byte(b.CA)))}
		if b.CA != "" && server.Cert == "" {
			return nil, fmt.Errorf("spec.fallbackBrokers: the ca of %s holds no PEM certificate", b.URL)
		} else if b.CA == "" && strings.HasPrefix(b.URL, "https:") {
			server.Cert = servers[0].Cert
		}
		servers = append(servers, server)
	}
	return servers, nil
}
