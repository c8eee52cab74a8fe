package tdx

import (
	"cmp"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/google/go-tdx-guest/pcs"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/vendors"
)

// RootCRL is the revocation list that Intel's root certificate names.
const RootCRL = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der"

func (v verifier) tcbInfo(library vendors.Library, byRoot vendors.Revocations, fmspc string) (pcs.TcbInfo, error) {
	return vendors.Read(library, pcs.TcbInfoURL(fmspc), func(d v1alpha1.CollateralDocument) (pcs.TcbInfo, vendors.Validity, error) {
		c, err := readSigned[pcs.TcbInfo](v, byRoot, d, "tcbInfo")
		if err == nil && (c.ID != "TDX" || c.Version != 3 || !strings.EqualFold(c.Fmspc, fmspc)) {
			err = fmt.Errorf("it is not version 3 of the TDX TCB info for FMSPC %s", fmspc)
		}
		return c, vendors.Validity{Issued: c.IssueDate, Expires: c.NextUpdate}, err
	})
}

func (v verifier) enclaveIdentity(library vendors.Library, byRoot vendors.Revocations) (pcs.EnclaveIdentity, error) {
	return vendors.Read(library, pcs.QeIdentityURL(), func(d v1alpha1.CollateralDocument) (pcs.EnclaveIdentity, vendors.Validity, error) {
		c, err := readSigned[pcs.EnclaveIdentity](v, byRoot, d, "enclaveIdentity")
		if err == nil && (c.ID != "TD_QE" || c.Version != 2) {
			err = errors.New("it is not version 2 of the identity of the TD quoting enclave")
		}
		return c, vendors.Validity{Issued: c.IssueDate, Expires: c.NextUpdate}, err
	})
}

// readSigned decodes the very bytes that the signature covers, and no others.
func readSigned[T any](v verifier, byRoot vendors.Revocations, d v1alpha1.CollateralDocument, member string) (content T, _ error) {
	var signer *x509.Certificate
	chain, err := url.PathUnescape(d.IssuerChain)
	if err == nil {
		// The header's name may have been copied with it.
		signer, _, err = nextCertificate([]byte(chain[max(strings.Index(chain, "-----BEGIN"), 0):]))
	}
	if err == nil {
		// With no intermediates, so that no platform's own key can sign.
		_, err = signer.Verify(x509.VerifyOptions{Roots: v.roots, CurrentTime: v.now})
	}
	if err != nil {
		return content, fmt.Errorf("its issuer chain: %w", err)
	} else if name := signer.Subject.CommonName; name != "Intel SGX TCB Signing" {
		return content, fmt.Errorf("its signer is %.64q, not Intel's TCB signing key", name)
	} else if byRoot.Has(signer) {
		return content, errors.New("the key that signed it has been revoked, so newer collateral is needed")
	}
	var members map[string]json.RawMessage
	var digits string
	if err := cmp.Or(json.Unmarshal(d.Body, &members), json.Unmarshal(members["signature"], &digits)); err != nil {
		return content, fmt.Errorf("it is not signed JSON: %w", err)
	}
	if signature, err := hex.DecodeString(digits); err != nil || !signedBy(signer.PublicKey, members[member], signature) {
		return content, errors.New("its signature does not verify, as after any change to the JSON, even of its white space")
	}
	err = json.Unmarshal(members[member], &content)
	return content, err
}
