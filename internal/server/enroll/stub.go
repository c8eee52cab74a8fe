package enroll

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/url"

	ignition "github.com/coreos/ignition/v2/config/v3_6/types"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// StubConfig is what a new node boots with.
type StubConfig struct{ pin.Stub }

// Stub has a node merge the registration server's answer: over TLS if there is a CA.
func Stub(address string, ca []byte) (stub StubConfig) {
	scheme := "http://"
	if len(ca) > 0 {
		scheme = "https://"
		stub.Ignition.Security.TLS.CertificateAuthorities = []pin.Resource{{Source: pin.InlinePEM + base64.StdEncoding.EncodeToString(ca)}}
	}
	stub.Ignition.Version = ignition.MaxVersion.String()
	stub.Ignition.Config.Merge = []pin.Resource{{Source: scheme + address + pin.IgnitionPath}}
	return stub
}

// Encrypt has the node ask for these volumes in place of the default. A merged config overrides
// the one that merges it, so they must be in the server's answer.
func (s *StubConfig) Encrypt(volumes []pin.Volume) {
	query := url.Values{}
	for _, v := range volumes {
		query.Add(pin.VolumeParameter, v.String())
	}
	s.Ignition.Config.Merge[0].Source += "?" + query.Encode()
}

// Present has the node present a join token.
func (s *StubConfig) Present(token string) {
	s.Ignition.Config.Merge[0].HTTPHeaders = []pin.Header{{Name: tokenHeader, Value: tokenScheme + token}}
}

const maxCABundle = 1 << 20

// StubFor takes the address and the CA from the cluster, unless they are given.
func StubFor(ctx context.Context, c *kube.Client, cluster *kube.Cluster, address, caFile string) (stub StubConfig, err error) {
	if address == "" {
		if address, err = component.RegisterAddress(cluster.Spec); err != nil {
			return stub, fmt.Errorf("%w; or give --address", err)
		}
	}
	var ca []byte
	secret := component.Register.TLSSecret(cluster.Spec)
	if caFile != "" {
		ca, err = text.ReadFile(caFile, maxCABundle)
	} else if secret != "" {
		ca, err = (&Server{Client: c}).readCA(ctx, secret)
	}
	if err != nil || caFile+secret == "" {
		return Stub(address, nil), err
	}
	roots, err := certs.ReadPEM(ca)
	for _, root := range roots {
		if _, strict := x509.ParseCertificate(root.Raw); strict != nil && err == nil {
			err = fmt.Errorf("has a certificate that Ignition would refuse, that of %.100q: %w", root.Subject.String(), strict)
		}
	}
	if err != nil {
		return stub, fmt.Errorf("%s %w; --ca names a file with the CA that signed the server's", cmp.Or(caFile, "ca.crt of the Secret "+secret), err)
	}
	return Stub(address, roots.PEM()), nil
}
