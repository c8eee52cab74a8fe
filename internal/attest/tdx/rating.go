package tdx

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-tdx-guest/pcs"
	pb "github.com/google/go-tdx-guest/proto/tdx"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/vendors"
)

func (v verifier) rate(library vendors.Library, p *tdPlatform) ([]v1alpha1.VendorStatus, error) {
	byRoot, err := vendors.ReadRevocations(library, RootCRL, v.root)
	if err != nil {
		return nil, err
	}
	byIssuer, err := vendors.ReadRevocations(library, pcs.PckCrlURL("platform"), p.issuer)
	if err != nil {
		return nil, err
	}
	if byRoot.Has(p.issuer) || byIssuer.Has(p.pck) {
		return []v1alpha1.VendorStatus{v1alpha1.VendorRevoked}, nil
	}
	enclave, err := v.enclaveIdentity(library, byRoot)
	if err != nil {
		return nil, err
	}
	info, err := v.tcbInfo(library, byRoot, p.certified.FMSPC)
	if err != nil {
		return nil, err
	}
	statuses := []v1alpha1.VendorStatus{ratePlatform(info, p), rateModule(info, p.body), rateEnclave(enclave, p.enclave)}
	slices.Sort(statuses)
	return slices.Compact(statuses), nil
}

// firstMet gives the status of the first level that is met. Intel lists the newest first.
func firstMet(levels []pcs.TcbLevel, met func(pcs.Tcb) bool) v1alpha1.VendorStatus {
	for _, level := range levels {
		if met(level.Tcb) {
			return v1alpha1.VendorStatus(level.TcbStatus)
		}
	}
	return v1alpha1.VendorUnrecognized
}

func ratePlatform(info pcs.TcbInfo, p *tdPlatform) v1alpha1.VendorStatus {
	if !strings.EqualFold(info.PceID, p.certified.PCEID) {
		return v1alpha1.VendorUnrecognized
	}
	atLeast := func(have []byte, least []pcs.TcbComponent, from int) bool {
		return len(have) == len(least) && len(have) > from &&
			slices.EqualFunc(have[from:], least[from:], func(svn byte, c pcs.TcbComponent) bool { return svn >= c.Svn })
	}
	svn, from := p.body.GetTeeTcbSvn(), 0
	if svn[1] > 0 {
		from = 2 // the first two are then the module's, which has levels of its own
	}
	return firstMet(info.TcbLevels, func(least pcs.Tcb) bool {
		return atLeast(p.certified.TCB.CPUSvnComponents, least.SgxTcbcomponents, 0) &&
			p.certified.TCB.PCESvn >= least.Pcesvn && atLeast(svn, least.TdxTcbcomponents, from)
	})
}

func rateModule(info pcs.TcbInfo, body *pb.TDQuoteBody) v1alpha1.VendorStatus {
	is := func(signer, attributes, mask pcs.HexBytes) bool {
		return bytes.Equal(body.GetMrSignerSeam(), signer.Bytes) && masked(body.GetSeamAttributes(), mask, attributes)
	}
	svn, major := body.GetTeeTcbSvn()[0], body.GetTeeTcbSvn()[1]
	if m := info.TdxModule; major == 0 && is(m.Mrsigner, m.Attributes, m.AttributesMask) {
		return v1alpha1.VendorUpToDate // its version is rated with the platform
	}
	for _, m := range info.TdxModuleIdentities {
		if strings.EqualFold(m.ID, fmt.Sprintf("TDX_%02x", major)) && is(m.Mrsigner, m.Attributes, m.AttributesMask) {
			return firstMet(m.TcbLevels, func(least pcs.Tcb) bool { return uint32(svn) >= least.Isvsvn })
		}
	}
	return v1alpha1.VendorUnrecognized
}

// rateEnclave is what shows that Intel's quoting enclave signed, and not any enclave on that host.
func rateEnclave(want pcs.EnclaveIdentity, have *pb.EnclaveReport) v1alpha1.VendorStatus {
	if !bytes.Equal(have.GetMrSigner(), want.Mrsigner.Bytes) || have.GetIsvProdId() != uint32(want.IsvProdID) ||
		!masked(have.GetAttributes(), want.AttributesMask, want.Attributes) ||
		!masked(binary.LittleEndian.AppendUint32(nil, have.GetMiscSelect()), want.MiscselectMask, want.Miscselect) {
		return v1alpha1.VendorUnrecognized
	}
	return firstMet(want.TcbLevels, func(least pcs.Tcb) bool { return have.GetIsvSvn() >= least.Isvsvn })
}

func masked(have []byte, mask, want pcs.HexBytes) bool {
	if len(have) != len(mask.Bytes) || len(have) != len(want.Bytes) {
		return false
	}
	for i := range have {
		if have[i]&mask.Bytes[i] != want.Bytes[i] {
			return false
		}
	}
	return true
}
