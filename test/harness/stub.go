package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"

	ignition "github.com/coreos/ignition/v2/config/v3_6/types"
)

// Stub is the config that "tec ignition" prints, as Ignition's own types read it.
type Stub struct {
	ignition.Config
	// Via, unless empty, is the host:port to connect to in place of the URL's.
	Via string
}

// ParseStub reads one.
func ParseStub(config []byte) (s Stub, err error) {
	if err = json.Unmarshal(config, &s.Config); err == nil && len(s.Ignition.Config.Merge) != 1 {
		err = errors.New("the stub does not merge one config")
	}
	return s, err
}

// RoundTrip trusts the stub's CA, and sends its headers.
func (s Stub) RoundTrip(r *http.Request) (*http.Response, error) {
	roots := x509.NewCertPool()
	for _, ca := range s.Ignition.Security.TLS.CertificateAuthorities {
		_, encoded, _ := strings.Cut(*ca.Source, ",")
		pem, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, err
		}
		roots.AppendCertsFromPEM(pem)
	}
	r = r.Clone(r.Context())
	for _, header := range s.Ignition.Config.Merge[0].HTTPHeaders {
		r.Header.Set(header.Name, *header.Value)
	}
	return (&http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, cmp.Or(s.Via, address))
		},
	}).RoundTrip(r)
}

// Enrol does what Ignition does first with it.
func (s Stub) Enrol(ctx context.Context) (Enrolment, error) {
	source, err := url.Parse(*s.Ignition.Config.Merge[0].Source)
	if err != nil {
		return Enrolment{}, err
	}
	return EnrolWith(ctx, &http.Client{Transport: s}, source.Scheme+"://"+source.Host)
}
