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
	"github.com/tecoperator/tec-operator/internal/wire/certs"
)

// maxIntermediates is the limit on what a node may send.
const maxIntermediates = 8

var (
	oidSubjectAltName      = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidDirectoryAttributes = asn1.ObjectIdentifier{2, 5, 29, 9}
	oidManufacturer        = asn1.ObjectIdentifier{2, 23, 133, 2, 1}
	oidEKCertificate       = asn1.ObjectIdentifier{2, 23, 133, 8, 1}
)

// parseChain reads the endorsement key's certificate, which may be missing, and the intermediates, as they lie
// in a TPM's memory. It gives each as DER, the leaf first. With an error it gives those before the fault.
func parseChain(leaf, intermediates []byte, ek v1alpha1.Fingerprint) (chain [][]byte, _ error) {
	certificate, _, err := certs.Next(leaf)
	if err != nil {
		return nil, fmt.Errorf("the endorsement key's certificate %w", err)
	} else if certificate != nil && fingerprint(certificate.PublicKey) != ek {
		return nil, errors.New("the certificate is for another key than any that the TPM makes")
	}
	for n := 1; certificate != nil; n++ {
		if !slices.ContainsFunc(chain, func(der []byte) bool { return bytes.Equal(der, certificate.Raw) }) {
			if len(chain) > maxIntermediates {
				return chain, fmt.Errorf("there are more than the limit of %d intermediate certificates", maxIntermediates)
			}
			chain = append(chain, certificate.Raw)
		}
		if certificate, intermediates, err = certs.Next(intermediates); err != nil {
			return chain, fmt.Errorf("intermediate certificate %d %w", n, err)
		}
	}
	return chain, nil
}

// Authorities reads a list of PEM bundles. With an error, which names the first fault, it gives the sound certificates.
func Authorities(bundles []string) (all certs.Bundle, fault error) {
	for i, bundle := range bundles {
		sound, err := certs.ReadPEM([]byte(bundle))
		if all = append(all, sound...); err != nil && fault == nil {
			fault = fmt.Errorf("entry %d %w", i+1, err)
		}
	}
	return all, fault
}

// VerifyChain checks a chain, which must not be empty, up to one of the authorities in the PEM
// bundles. It fetches nothing, and checks no revocation list.
func VerifyChain(chain [][]byte, authorities []string, now time.Time) error {
	roots, damaged := Authorities(authorities)
	for _, root := range roots {
		describesTPM(root)
	}
	intermediates := x509.NewCertPool()
	var leaf *x509.Certificate
	for _, der := range slices.Backward(chain) {
		certificate, err := certs.Parse(der)
		if err != nil {
			return err
		}
		describesTPM(certificate)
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
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots.Pool(), Intermediates: intermediates, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	if err != nil && damaged != nil {
		err = fmt.Errorf("%w; and %w", err, damaged)
	}
	if err != nil {
		return fmt.Errorf("its issuer is %.200q: %w", leaf.Issuer.String(), err)
	}
	return nil
}

// describesTPM passes the two extensions that describe a TPM, and restrict nothing. Go reads neither, and they may be critical.
func describesTPM(c *x509.Certificate) {
	c.UnhandledCriticalExtensions = slices.DeleteFunc(c.UnhandledCriticalExtensions, func(id asn1.ObjectIdentifier) bool {
		return id.Equal(oidSubjectAltName) || id.Equal(oidDirectoryAttributes)
	})
}

// makers spells out the TCG's vendor ids.
var makers = map[string]string{
	"AMD": "AMD", "ATML": "Atmel", "BRCM": "Broadcom", "GOOG": "Google", "IBM": "IBM", "IFX": "Infineon", "INTC": "Intel", "MSFT": "Microsoft",
	"CSCO": "Cisco", "HISI": "Huawei", "HPE": "HPE", "LEN": "Lenovo", "SMSN": "Samsung", "WEC": "Winbond",
	"NSG": "NSING", "NTC": "Nuvoton", "NTZ": "Nationz", "QCOM": "Qualcomm", "STM": "STMicroelectronics", "VMW": "VMware", "\x10\x14": "IBM",
}

// Certified reports whether e is a proof whose certificate leads to one of the administrator's authorities.
func Certified(spec v1alpha1.Enrollment, e *v1alpha1.Endorsement, now time.Time) bool {
	return e.ProvenEK() != "" && len(e.Certificates) > 0 && VerifyChain(e.Certificates, slices.Concat(spec.EndorsementCAs, spec.Google.EndorsementCAs), now) == nil
}

// Manufacturer is the TPM's maker as its certificate names it. It is "" unless that
// leads to one of the administrator's authorities. e may be nil.
func Manufacturer(spec v1alpha1.Enrollment, e *v1alpha1.Endorsement, now time.Time) string {
	if !Certified(spec, e, now) {
		return ""
	}
	certificate, err := certs.Parse(e.Certificates[0])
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
