package confidential

import (
	"context"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"

	"github.com/google/go-tdx-guest/pcs"
	pb "github.com/google/go-tdx-guest/proto/tdx"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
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

func (v *Verifier) verifyTDX(raw []byte, claims claimsDigest) (*VM, error) {
	p, err := v.verifyTDQuote(raw)
	if err != nil {
		return nil, err
	}
	if err := claims.linkedBy(p.body.GetReportData()); err != nil {
		return nil, err
	}
	attributes := binary.LittleEndian.Uint64(p.body.GetTdAttributes())
	return &VM{
		Launch: &v1alpha1.Launch{
			Measurement: v1alpha1.LaunchMeasurement(hex.EncodeToString(p.body.GetMrTd())),
			Debug:       attributes&tdUnderDebug != 0, Migratable: attributes&tdMigratable != 0,
			TDXTCB: v1alpha1.TDXTCB(hex.EncodeToString(p.body.GetTeeTcbSvn())),
		},
		statuses: func(ctx context.Context, settings v1alpha1.Collateral) ([]v1alpha1.VendorStatus, error) {
			return v.intelStatuses(ctx, settings, p)
		},
	}, nil
}
