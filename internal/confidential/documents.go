package confidential

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/google/go-tdx-guest/pcs"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
)

// IntelRootCRL is the revocation list that Intel's root certificate names.
const IntelRootCRL = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der"

func (v *Verifier) revocationList(ctx context.Context, settings v1alpha1.Collateral, at string, issuer *x509.Certificate) (*x509.RevocationList, error) {
	return v.revocations.get(ctx, v, settings, at, func(d v1alpha1.CollateralDocument) (*dated[*x509.RevocationList], error) {
		if block, _ := pem.Decode(text.CleanPEM(d.Body)); block != nil {
			d.Body = block.Bytes
		}
		list, err := x509.ParseRevocationList(d.Body)
		if err != nil {
			return nil, fmt.Errorf("it is not a DER revocation list, nor one in PEM: %w", err)
		}
		if err := list.CheckSignatureFrom(issuer); err != nil {
			return nil, fmt.Errorf("it is not signed by %s: %w", issuer.Subject.CommonName, err)
		}
		return &dated[*x509.RevocationList]{list, list.ThisUpdate, list.NextUpdate}, nil
	})
}

func revokes(list *x509.RevocationList, cert *x509.Certificate) bool {
	return slices.ContainsFunc(list.RevokedCertificateEntries, func(e x509.RevocationListEntry) bool {
		return e.SerialNumber.Cmp(cert.SerialNumber) == 0
	})
}

// signed is one of Intel's JSON documents, whose signer may be revoked after we have read it.
type signed[T any] struct {
	content T
	signer  *x509.Certificate
}

func (s signed[T]) unlessRevoked(byRoot *x509.RevocationList, err error) (content T, _ error) {
	if err != nil {
		return content, err
	} else if revokes(byRoot, s.signer) {
		return content, errors.New("the key that signed Intel's collateral has been revoked, so newer collateral is needed")
	}
	return s.content, nil
}

func (v *Verifier) tcbInfo(ctx context.Context, settings v1alpha1.Collateral, byRoot *x509.RevocationList, fmspc string) (pcs.TcbInfo, error) {
	s, err := v.tcbInfos.get(ctx, v, settings, pcs.TcbInfoURL(fmspc), func(d v1alpha1.CollateralDocument) (*dated[signed[pcs.TcbInfo]], error) {
		s, err := readSigned[pcs.TcbInfo](v, d, "tcbInfo")
		if c := s.content; err == nil && (c.ID != "TDX" || c.Version != 3 || !strings.EqualFold(c.Fmspc, fmspc)) {
			err = fmt.Errorf("it is not version 3 of the TDX TCB info for FMSPC %s", fmspc)
		}
		return &dated[signed[pcs.TcbInfo]]{s, s.content.IssueDate, s.content.NextUpdate}, err
	})
	return s.unlessRevoked(byRoot, err)
}

func (v *Verifier) enclaveIdentity(ctx context.Context, settings v1alpha1.Collateral, byRoot *x509.RevocationList) (pcs.EnclaveIdentity, error) {
	s, err := v.enclaves.get(ctx, v, settings, pcs.QeIdentityURL(), func(d v1alpha1.CollateralDocument) (*dated[signed[pcs.EnclaveIdentity]], error) {
		s, err := readSigned[pcs.EnclaveIdentity](v, d, "enclaveIdentity")
		if c := s.content; err == nil && (c.ID != "TD_QE" || c.Version != 2) {
			err = errors.New("it is not version 2 of the identity of the TD quoting enclave")
		}
		return &dated[signed[pcs.EnclaveIdentity]]{s, s.content.IssueDate, s.content.NextUpdate}, err
	})
	return s.unlessRevoked(byRoot, err)
}

// readSigned decodes the very bytes that the signature covers, and no others.
func readSigned[T any](v *Verifier, d v1alpha1.CollateralDocument, member string) (s signed[T], err error) {
	chain, err := url.PathUnescape(d.IssuerChain)
	if err == nil {
		// The header's name may have been copied with it.
		s.signer, _, err = nextCertificate(text.CleanPEM([]byte(chain[max(strings.Index(chain, "-----BEGIN"), 0):])))
	}
	if err == nil {
		// With no intermediates, so that no platform's own key can sign.
		_, err = s.signer.Verify(x509.VerifyOptions{Roots: v.intelRoots, CurrentTime: v.now()})
	}
	if err != nil {
		return s, fmt.Errorf("its issuer chain: %w", err)
	} else if name := s.signer.Subject.CommonName; name != "Intel SGX TCB Signing" {
		return s, fmt.Errorf("its signer is %.64q, not Intel's TCB signing key", name)
	}
	var members map[string]json.RawMessage
	var signature hexBytes
	if json.Unmarshal(bytes.TrimPrefix(d.Body, []byte("\ufeff")), &members) != nil || json.Unmarshal(members["signature"], &signature) != nil {
		return s, errors.New("it is not signed JSON")
	}
	if !signedBy(s.signer.PublicKey, members[member], signature) {
		return s, errors.New("its signature does not verify, as after any change to the JSON, even of its white space")
	}
	err = json.Unmarshal(members[member], &s.content)
	return s, err
}
