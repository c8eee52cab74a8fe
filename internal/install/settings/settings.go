// Package settings finds the values in a cluster object's spec that cannot work. The API refuses the plainest
// of them, but an earlier release may have stored any.
package settings

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// maxAddress is the API's limit.
const maxAddress = 300

// Usable names each such value, and gives a spec that the API takes. An address loses its scheme, a bundle keeps
// its sound certificates, and whatever else cannot work is left out. So the result trusts nothing more.
func Usable(given v1alpha1.TrustedExecutionClusterSpec) (_ v1alpha1.TrustedExecutionClusterSpec, found []string) {
	spec, f := *given.DeepCopy(), &faults{}
	f.address("publicTrusteeAddr", &spec.PublicTrusteeAddr)
	f.address("publicRegisterServerAddr", &spec.PublicRegisterServerAddr)
	f.address("publicAttestationKeyRegisterAddr", &spec.PublicAttestationKeyRegisterAddr)
	f.port("trusteeKbsPort", &spec.TrusteeKbsPort)
	f.port("registerServerPort", &spec.RegisterServerPort)
	f.port("attestationKeyRegisterPort", &spec.AttestationKeyRegisterPort)

	// A server goes with its ca, since it would otherwise be trusted under another.
	spec.FallbackBrokers = keep("fallbackBrokers", spec.FallbackBrokers, func(at string, b *v1alpha1.FallbackBroker) bool {
		return f.url(at+".url", v1alpha1.ServerURL(b.URL)) && (b.CA == "" || f.bundle(at+".ca", &b.CA))
	})
	spec.ExternalTrustees = keep("externalTrustees", spec.ExternalTrustees, func(at string, t *v1alpha1.ExternalTrustee) bool {
		return f.url(at+".url", t.URL) && f.url(at+".adminURL", t.AdminURL) && (t.CA == "" || f.bundle(at+".ca", &t.CA))
	})
	if !f.url("recovery.endpoint", spec.Recovery.Endpoint) {
		if spec.Recovery.Endpoint = ""; strings.HasPrefix(spec.Recovery.URL, "s3:") {
			spec.Recovery.URL = ""
		}
	}

	e := &spec.Enrollment
	e.EndorsementCAs = keep("enrollment.endorsementCAs", e.EndorsementCAs, f.bundle)
	if e.Google.EndorsementCAs = keep("enrollment.google.endorsementCAs", e.Google.EndorsementCAs, f.bundle); len(e.Google.EndorsementCAs) == 0 {
		e.Google = v1alpha1.GoogleEnrollment{}
	}
	if e.EKChain != "" {
		f.bundle("enrollment.ekChain", &e.EKChain)
	}
	return spec, *f
}

type faults []string

// sound notes the error, if there is one.
func (f *faults) sound(field string, err error) bool {
	if err != nil {
		*f = append(*f, "spec."+field+" "+err.Error())
	}
	return err == nil
}

func keep[T any](field string, list []T, usable func(at string, entry *T) bool) (kept []T) {
	for i, entry := range list {
		if usable(fmt.Sprintf("%s[%d]", field, i), &entry) {
			kept = append(kept, entry)
		}
	}
	return kept
}

func parseAddress(address string) (string, error) {
	if len(address) > maxAddress {
		return "", fmt.Errorf("is longer than %d characters", maxAddress)
	}
	return pin.ParseAddress(address)
}

func withoutScheme(url string) string {
	whole, rest, _ := strings.Cut(url, "://")
	return cmp.Or(rest, whole)
}

func (f *faults) address(field string, address *string) {
	if _, err := parseAddress(*address); *address != "" && !f.sound(field, err) {
		*address, _ = parseAddress(withoutScheme(*address))
	}
}

func (f *faults) url(field string, url v1alpha1.ServerURL) bool {
	_, err := pin.ParseAddress(withoutScheme(string(url)))
	return url == "" || f.sound(field, err)
}

func (f *faults) port(field string, port *int32) {
	if *port < 0 || *port > 65535 {
		f.sound(field, fmt.Errorf("is %d, which is not from 1 to 65535", *port))
		*port = 0
	}
}

// bundle reports whether a certificate is left.
func (f *faults) bundle(field string, pem *string) bool {
	sound, err := certs.ReadPEM([]byte(*pem))
	if !f.sound(field, err) {
		*pem = string(sound.PEM())
	}
	return len(sound) > 0
}
