package azure_test

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-tdx-guest/pcs"
	tdxtesting "github.com/google/go-tdx-guest/testing"
	"github.com/google/go-tdx-guest/testing/testdata"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/azure"
	intel "github.com/tecoperator/tec-operator/internal/attest/tdx"
	"github.com/tecoperator/tec-operator/internal/collateral"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

// realVerifier has the vendors' own roots, and no way to fetch.
func realVerifier(year int, month time.Month) verifier {
	return verifier{collateral.Vendors{Roots: collateral.RealVendors().Roots}, time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)}
}

// intelCollateral is Intel's own, of June 2023, as go-tdx-guest ships it.
func intelCollateral() []v1alpha1.CollateralDocument {
	return []v1alpha1.CollateralDocument{
		{URL: intel.RootCRL, Body: testdata.RootCrlBody},
		{URL: pcs.PckCrlURL("platform"), Body: testdata.PckCrlBody},
		{URL: pcs.QeIdentityURL(), Body: testdata.QeIdentityBody, IssuerChain: tdxtesting.QeIdentityHeader["Sgx-Enclave-Identity-Issuer-Chain"][0]},
		{URL: pcs.TcbInfoURL("50806f000000"), Body: testdata.TcbInfoBody, IssuerChain: tdxtesting.TcbInfoHeader["Tcb-Info-Issuer-Chain"][0]},
	}
}

func TestRealEvidence(t *testing.T) {
	v2 := fixture.Must(hex.DecodeString("982f5c6e45df0ed3f10b6f60b02f0c8390e281300f3805e2279c16168cd6ae9aa398f647caa2338748cd0fd9f5f819ef"))
	for _, c := range []struct {
		kind       v1alpha1.VMKind
		version    string
		reportData []byte
		// lacks is the first document that we have no copy of.
		lacks string
	}{
		{snp, "0", []byte("challenge"), "Milan/crl"},
		{snp, "1", []byte("challenge"), "Milan/crl"},
		{snp, "2", v2, "Milan/crl"},
		{tdx, "1", []byte("challenge"), "tcb?fmspc=00806f050000"},
	} {
		t.Run(string(c.kind)+" v"+c.version, func(t *testing.T) {
			raw, err := os.ReadFile(filepath.Join(fixture.Root(), "..", "shared", "public", "trustee", string(c.kind), "evidence-v"+c.version+".json"))
			if errors.Is(err, fs.ErrNotExist) {
				t.Skip("Trustee's test data is not in ../shared/public; the other tests cover the same ground under test roots")
			}
			fixture.Check(err)
			v := realVerifier(2025, time.March)
			vm, err := v.Verify(c.kind, raw, c.reportData)
			if err != nil {
				t.Fatal(err)
			}
			l, milan := vm.Launch(), v1alpha1.SNPTCB{Product: v1alpha1.Milan, BootLoader: 4, SNP: 24, Microcode: 219}
			if l.Debug || l.Migratable || l.VMPL != 0 || l.Fresh != (c.version == "2") ||
				(c.kind == snp && *l.SNPTCB != milan) || (c.kind == tdx && l.TDXTCB != "02010600000000000000000000000000") {
				t.Errorf("got %+v, %+v", l, l.SNPTCB)
			}
			wantError(t, vm.Consult(v.library(t, v1alpha1.Collateral{Documents: intelCollateral(), GraceDays: 1000})), c.lacks)

			_, err = v.Verify(c.kind, raw, challenge)
			wantError(t, err, "stale")
			_, err = realVerifier(2040, time.March).Verify(c.kind, raw, c.reportData)
			wantError(t, err, "expired")
			if c.version != "0" { // the bytes of version 1
				e := azuretest.Evidence{Version: int(c.version[0] - '0')}
				e.Signature, e.Message, e.PCRs, e.HCL, e.VCEK, e.TDQuote, err = azure.Parts(c.kind, raw)
				fixture.Check(err)
				refusesChanges(t, v, c.kind, e, c.reportData)
			}
		})
	}
}

// That quote's platform is older than any level in that TCB info; its module and enclave are known.
func TestIntelsOwnCollateralIsRead(t *testing.T) {
	v := realVerifier(2023, time.July)
	report := fixture.Must(intel.Verify(v.Intel, testdata.RawQuote, v.now))
	got, err := report.Rate(v.library(t, v1alpha1.Collateral{Documents: intelCollateral()}))
	if want := []v1alpha1.VendorStatus{v1alpha1.VendorUnrecognized, v1alpha1.VendorUpToDate}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
