package confidential

import (
	"context"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/google/go-tdx-guest/abi"
	"github.com/google/go-tdx-guest/pcs"
	pb "github.com/google/go-tdx-guest/proto/tdx"
	"github.com/google/go-tdx-guest/verify"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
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

func (v *Verifier) verifyTDQuote(raw []byte) (*tdPlatform, error) {
	if err := checkTDFraming(raw); err != nil {
		return nil, err
	}
	parsed, err := abi.QuoteToProto(raw)
	if err != nil {
		return nil, fmt.Errorf("the TD quote is malformed: %s", text.Line(err.Error(), 200))
	}
	quote, ok := parsed.(*pb.QuoteV4)
	if !ok {
		return nil, errors.New("the TD quote is not of version 4")
	}
	// Without GetCollateral, this checks the chain and the signatures and fetches nothing.
	if err := verify.TdxQuote(quote, &verify.Options{TrustedRoots: v.intelRoots, Now: v.now()}); err != nil {
		return nil, fmt.Errorf("the TD quote does not verify up to Intel's root: %s", text.Line(err.Error(), 300))
	}
	certification := quote.GetSignedData().GetCertificationData().GetQeReportCertificationData()
	p := &tdPlatform{body: quote.GetTdQuoteBody(), enclave: certification.GetQeReport()}
	var rest []byte
	if p.pck, rest, err = nextCertificate(certification.GetPckCertificateChainData().GetPckCertChain()); err != nil {
		return nil, err
	}
	if p.issuer, _, err = nextCertificate(rest); err != nil {
		return nil, err
	}
	p.certified, err = pcs.PckCertificateExtensions(p.pck)
	return p, err
}

// checkTDFraming checks the lengths that go-tdx-guest's parser takes on trust.
func checkTDFraming(b []byte) error {
	const (
		signedData = 48 + 584 + 4           // after the header, the body and a length
		authData   = 64 + 64 + 6 + 384 + 64 // in it: after a signature, a key, a tag, the QE's report and its signature
		chainTag   = 6
	)
	short := errors.New("the evidence has no whole TD quote")
	if len(b) < signedData {
		return short
	}
	if version := binary.LittleEndian.Uint16(b); version != abi.QuoteVersion {
		return fmt.Errorf("the TD quote is of version %d; only version 4 is supported", version)
	}
	size := int64(binary.LittleEndian.Uint32(b[signedData-4:]))
	if size > int64(len(b)-signedData) || size < authData+2 ||
		size < authData+2+int64(binary.LittleEndian.Uint16(b[signedData+authData:]))+chainTag {
		return short
	}
	return nil
}

func nextCertificate(chain []byte) (cert *x509.Certificate, rest []byte, err error) {
	block, rest := pem.Decode(chain)
	if block == nil {
		return nil, nil, errors.New("a certificate is missing from the chain")
	}
	cert, err = x509.ParseCertificate(block.Bytes)
	return cert, rest, err
}
