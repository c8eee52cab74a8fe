// Package vendors holds what the checks of AMD's and Intel's reports share: the verified
// report, and the way to the vendor's signed documents.
package vendors

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Report is a hardware report whose signatures lead to its vendor's root.
type Report struct {
	// Launch has no VendorStatuses: Rate gives those.
	Launch v1alpha1.Launch
	// Data is what the guest asked the processor to sign.
	Data []byte
	// Rate says what the vendor's documents say of the platform. An error means that a
	// document cannot be had, and says nothing against the node.
	Rate func(Library) ([]v1alpha1.VendorStatus, error)
}

// Validity is when a document was issued, and when its successor is due.
type Validity struct{ Issued, Expires time.Time }

// Check verifies a document's signature.
type Check func(v1alpha1.CollateralDocument) (Validity, error)

// Library gives the newest copy of a document that passes the check and has not expired.
// Package collateral has the one that fetches.
type Library func(url string, check Check) (v1alpha1.CollateralDocument, error)

// Read takes a document from the library. read must verify it as it decodes it.
func Read[T any](from Library, url string, read func(v1alpha1.CollateralDocument) (T, Validity, error)) (content T, _ error) {
	d, err := from(url, func(d v1alpha1.CollateralDocument) (Validity, error) {
		_, validity, err := read(d)
		return validity, err
	})
	if err == nil {
		content, _, err = read(d)
	}
	return content, err
}

// Revocations is a verified revocation list.
type Revocations []x509.RevocationListEntry

// ReadRevocations takes an issuer's list from the library.
func ReadRevocations(from Library, url string, issuer *x509.Certificate) (Revocations, error) {
	return Read(from, url, func(d v1alpha1.CollateralDocument) (Revocations, Validity, error) {
		if block, _ := pem.Decode(d.Body); block != nil {
			d.Body = block.Bytes
		}
		list, err := x509.ParseRevocationList(d.Body)
		if err != nil {
			return nil, Validity{}, fmt.Errorf("it is not a DER revocation list, nor one in PEM: %w", err)
		} else if err := list.CheckSignatureFrom(issuer); err != nil {
			return nil, Validity{}, fmt.Errorf("it is not signed by %s: %w", issuer.Subject.CommonName, err)
		}
		return list.RevokedCertificateEntries, Validity{list.ThisUpdate, list.NextUpdate}, nil
	})
}

// Has reports whether the list revokes the certificate.
func (r Revocations) Has(cert *x509.Certificate) bool {
	return slices.ContainsFunc(r, func(e x509.RevocationListEntry) bool { return e.SerialNumber.Cmp(cert.SerialNumber) == 0 })
}
