// Package tdx verifies the quotes of Intel TDX. It rates a platform itself, because go-tdx-guest
// accepts UpToDate alone, and does not tell a vendor's failure from a node's.
package tdx

import (
	"crypto/x509"
	_ "embed" // for Intel's root
	"encoding/binary"
	"encoding/hex"
	"time"

	"github.com/google/go-tdx-guest/pcs"
	pb "github.com/google/go-tdx-guest/proto/tdx"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/vendors"
)

// Bits of a TD's attributes. Each of the low eight opens it to its host in some way.
const (
	tdUnderDebug = 0xff
	tdMigratable = 1 << 29
)

// tdPlatform is what Intel's collateral is compared with. All of it is verified.
type tdPlatform struct {
	body        *pb.TDQuoteBody
	enclave     *pb.EnclaveReport
	pck, issuer *x509.Certificate
	certified   *pcs.PckExtensions
}

// go-tdx-guest has this certificate too, but does not export it.
//
//go:embed intel-sgx-root-ca.pem
var intelRoot []byte

// Intel gives Intel's own root.
func Intel() *x509.Certificate {
	root, _, _ := nextCertificate(intelRoot) // nil would trust nobody
	return root
}

// verifier checks one quote, and its documents.
type verifier struct {
	root  *x509.Certificate
	roots *x509.CertPool
	now   time.Time
}

// Verify checks a quote up to the root, which may be nil. It fetches nothing.
func Verify(root *x509.Certificate, raw []byte, now time.Time) (*vendors.Report, error) {
	v := verifier{root, x509.NewCertPool(), now} // a nil pool would mean the library's own root
	if root != nil {
		v.roots.AddCert(root)
	}
	p, err := v.verifyTDQuote(raw)
	if err != nil {
		return nil, err
	}
	attributes := binary.LittleEndian.Uint64(p.body.GetTdAttributes())
	return &vendors.Report{
		Data: p.body.GetReportData(),
		Launch: v1alpha1.Launch{
			Measurement: v1alpha1.LaunchMeasurement(hex.EncodeToString(p.body.GetMrTd())),
			Debug:       attributes&tdUnderDebug != 0, Migratable: attributes&tdMigratable != 0,
			TDXTCB: v1alpha1.TDXTCB(hex.EncodeToString(p.body.GetTeeTcbSvn())),
		},
		Rate: func(library vendors.Library) ([]v1alpha1.VendorStatus, error) { return v.rate(library, p) },
	}, nil
}
