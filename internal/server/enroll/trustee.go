package enroll

import (
	"crypto/x509"
	"fmt"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// externalTrustees are the servers that a node tries after the broker.
func externalTrustees(spec v1alpha1.TrustedExecutionClusterSpec) (servers []pin.Server, err error) {
	for _, t := range spec.ExternalTrustees {
		if t.Drain {
			continue
		}
		server := pin.Server{URL: strings.TrimSuffix(string(t.URL), "/")}
		if t.CA != "" {
			ca := text.CleanPEM([]byte(t.CA))
			if !x509.NewCertPool().AppendCertsFromPEM(ca) {
				return nil, fmt.Errorf("spec.externalTrustees: the ca of %s holds no PEM certificate", t.Name)
			}
			server.Cert = string(ca)
		}
		servers = append(servers, server)
	}
	return servers, nil
}
