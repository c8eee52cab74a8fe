package ek

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Limits on what a node may send.
const (
	maxCertificate   = 4096
	maxIntermediates = 8
)

var (
	oidSubjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidManufacturer   = asn1.ObjectIdentifier{2, 23, 133, 2, 1}
	oidEKCertificate  = asn1.ObjectIdentifier{2, 23, 133, 8, 1}
)

// parseChain reads the endorsement key's certificate, which may be missing, and the
// intermediates, as they lie in a TPM's memory. It gives each as DER, the leaf first.
func parseChain(leaf, intermediates []byte, ek v1alpha1.Fingerprint) (chain [][]byte, err error) {
	if isPadding(leaf) {
		return nil, nil
	}
	certificate, _, err := nextCertificate(leaf)
	if err != nil {
		return nil, fmt.Errorf("the endorsement key's certificate %w", err)
	} else if fingerprint(certificate.PublicKey) != ek {
		return nil, errors.New("the certificate is for another key than ek_public")
	}
	for chain = [][]byte{certificate.Raw}; !isPadding(intermediates); chain = append(chain, certificate.Raw) {
		if len(chain) > maxIntermediates {
			return nil, fmt.Errorf("there are more than the limit of %d intermediate certificates", maxIntermediates)
		}
		if certificate, intermediates, err = nextCertificate(intermediates); err != nil {
			return nil, fmt.Errorf("intermediate certificate %d %w", len(chain), err)
		}
	}
	return chain, nil
}

func isPadding(b []byte) bool {
	return !slices.ContainsFunc(b, func(c byte) bool { return c != 0 && c != 0xff })
}

// nextCertificate takes one off the front. Makers pad theirs to the size of its slot,
// and some put TPM 1.2's TCG_PCCLIENT_STORED_CERT header before it.
func nextCertificate(stored []byte) (_ *x509.Certificate, rest []byte, err error) {
	if len(stored) > 5 && bytes.HasPrefix(stored, []byte{0x10, 0x01}) {
		stored = bytes.TrimPrefix(stored[5:], []byte{0x10, 0x02})
	}
	var raw asn1.RawValue
	if rest, err = asn1.Unmarshal(stored, &raw); err != nil {
		return nil, nil, fmt.Errorf("is truncated, or is not DER: it has %d bytes", len(stored))
	} else if len(raw.FullBytes) > maxCertificate {
		return nil, nil, fmt.Errorf("exceeds the limit of %d bytes", maxCertificate)
	}
	certificate, err := x509.ParseCertificate(raw.FullBytes)
	if err != nil {
		return nil, nil, fmt.Errorf("does not parse: %w", err)
	}
	return certificate, rest, nil
}

// VerifyChain checks a chain, which must not be empty, up to one of the authorities in the PEM
// bundles. It fetches nothing, and checks no revocation list.
func VerifyChain(chain [][]byte, authorities []string, now time.Time) error {
	roots, intermediates := x509.NewCertPool(), x509.NewCertPool() // never nil, which would mean the system's
	for _, bundle := range authorities {
		roots.AppendCertsFromPEM(pin.Certificates([]byte(bundle)))
	}
	var leaf *x509.Certificate
	for _, der := range slices.Backward(chain) {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		// It names the TPM in a critical extension of a kind that Go does not read.
		certificate.UnhandledCriticalExtensions = slices.DeleteFunc(certificate.UnhandledCriticalExtensions, oidSubjectAltName.Equal)
		if leaf != nil {
			intermediates.AddCert(leaf)
		}
		leaf = certificate
	}
	// The same authority may certify keys that are in no TPM.
	forOtherUse := len(leaf.ExtKeyUsage)+len(leaf.UnknownExtKeyUsage) > 0 && !slices.ContainsFunc(leaf.UnknownExtKeyUsage, oidEKCertificate.Equal)
	if leaf.IsCA || forOtherUse {
		return errors.New("it is not an endorsement key's certificate")
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}); err != nil {
		return fmt.Errorf("its issuer is %.200q: %w", leaf.Issuer.String(), err)
	}
	return nil
}

// makers spells out the TCG's vendor ids.
var makers = map[string]string{
	"AMD": "AMD", "ATML": "Atmel", "BRCM": "Broadcom", "GOOG": "Google", "IBM": "IBM", "IFX": "Infineon", "INTC": "Intel", "MSFT": "Microsoft",
	"NSG": "NSING", "NTC": "Nuvoton", "NTZ": "Nationz", "QCOM": "Qualcomm", "STM": "STMicroelectronics", "VMW": "VMware", "\x10\x14": "IBM",
}

// Certified reports whether e is a proof whose certificate leads to one of the administrator's authorities.
func Certified(spec v1alpha1.Enrollment, e *v1alpha1.Endorsement, now time.Time) bool {
	return e.ProvenEK() != "" && len(e.Certificates) > 0 && VerifyChain(e.Certificates, spec.EndorsementCAs, now) == nil
}

// Manufacturer is the TPM's maker as its certificate names it. It is "" unless that
// leads to one of the administrator's authorities. e may be nil.
func Manufacturer(spec v1alpha1.Enrollment, e *v1alpha1.Endorsement, now time.Time) string {
	if !Certified(spec, e, now) {
		return ""
	}
	certificate, err := x509.ParseCertificate(e.Certificates[0])
	if err != nil {
		return ""
	}
	id := manufacturerID(certificate)
	code, _ := hex.DecodeString(strings.TrimPrefix(id, "id:")) // anything else is shown as it is
	if name := makers[strings.Trim(string(code), "\x00 ")]; name != "" {
		return name + " (" + id + ")"
	}
	return text.Line(cmp.Or(id, strings.Join(certificate.Issuer.Organization, ", "), certificate.Issuer.CommonName), 100)
}

func manufacturerID(certificate *x509.Certificate) string {
	var names []asn1.RawValue
	for _, extension := range certificate.Extensions {
		if extension.Id.Equal(oidSubjectAltName) {
			_, _ = asn1.Unmarshal(extension.Value, &names) // then it names no maker
		}
	}
	for _, name := range names {
		var directory pkix.RDNSequence
		_, _ = asn1.Unmarshal(name.Bytes, &directory) // likewise
		for _, attribute := range slices.Concat(directory...) {
			if id, ok := attribute.Value.(string); ok && attribute.Type.Equal(oidManufacturer) {
				return id
			}
		}
	}
	return ""
}
