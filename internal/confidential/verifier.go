// Package confidential turns the evidence of Azure's confidential VMs into verified
// facts. Whether they are acceptable is for package policy.
//
// go-sev-guest and go-tdx-guest are never allowed to fetch: all collateral comes
// through a Source.
package confidential

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	_ "embed" // for Intel's root
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/go-sev-guest/verify/trust"
	"github.com/google/go-tdx-guest/pcs"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Vendors are the processor makers that are trusted, and the way to reach them.
type Vendors struct {
	AMD   map[v1alpha1.AMDProduct]*trust.ProductCerts
	Intel *x509.Certificate
	// Source is nil if nothing may be fetched.
	Source Source
}

// go-tdx-guest has this certificate too, but does not export it.
//
//go:embed intel-sgx-root-ca.pem
var intelRoot []byte

// RealVendors are AMD and Intel.
func RealVendors(source Source) (*Vendors, error) {
	v := &Vendors{AMD: map[v1alpha1.AMDProduct]*trust.ProductCerts{}, Source: source}
	for _, product := range []v1alpha1.AMDProduct{v1alpha1.Milan, v1alpha1.Genoa, v1alpha1.Turin} {
		roots, err := trust.GetDefaultRootCerts(string(product))
		if err != nil {
			return nil, err
		}
		v.AMD[product] = roots.ProductCerts
	}
	var err error
	v.Intel, _, err = nextCertificate(intelRoot)
	return v, err
}

// Verifier is safe for concurrent use.
type Verifier struct {
	vendors    Vendors
	intelRoots *x509.CertPool
	now        func() time.Time

	revocations cache[*x509.RevocationList]
	tcbInfos    cache[signed[pcs.TcbInfo]]
	enclaves    cache[signed[pcs.EnclaveIdentity]]
}

// NewVerifier makes one that has fetched nothing yet. With nil it trusts no vendor.
func NewVerifier(vendors *Vendors, now func() time.Time) *Verifier {
	v := &Verifier{intelRoots: x509.NewCertPool(), now: now}
	if vendors != nil {
		v.vendors = *vendors
	}
	if v.vendors.Intel != nil {
		v.intelRoots.AddCert(v.vendors.Intel)
	}
	return v
}

// VM is verified evidence: a vendor's processor launched this VM, which named the
// key that signed this quote in answer to our challenge.
type VM struct {
	Quote *evidence.Quote
	// Launch has no VendorStatuses until Consult has succeeded.
	Launch *v1alpha1.Launch

	statuses func(context.Context, v1alpha1.Collateral) ([]v1alpha1.VendorStatus, error)
}

// Consult asks the vendor's collateral about the platform. An error means that the
// collateral cannot be had, and says nothing against the node.
func (vm *VM) Consult(ctx context.Context, settings v1alpha1.Collateral) (err error) {
	vm.Launch.VendorStatuses, err = vm.statuses(ctx, settings)
	return err
}

// Verify checks all of the evidence that needs no collateral, and does no I/O. It
// must answer one of the digests in reportData.
func (v *Verifier) Verify(kind v1alpha1.VMKind, raw []byte, reportData ...[]byte) (*VM, error) {
	e, err := parseEvidence(kind, raw)
	if err != nil {
		return nil, err
	}
	hcl, err := parseHCL(kind, e.hcl)
	if err != nil {
		return nil, err
	}
	quote, err := evidence.VerifyWhole(kbs.TPMEvidence{AKPublic: hcl.ak, Quote: e.quote}, reportData...)
	if err != nil {
		return nil, err
	}
	fresh := slices.ContainsFunc(reportData, hcl.answers)
	if e.promisesFresh && !fresh {
		return nil, errors.New("the hardware report is stale: the evidence is of version 2, but its user-data is not this challenge's")
	}

	var vm *VM
	switch kind {
	case v1alpha1.AzureSNP:
		vm, err = v.verifySNP(hcl.hardware, e.vcek, hcl.digest)
	case v1alpha1.AzureTDX:
		vm, err = v.verifyTDX(e.tdQuote, hcl.digest) // the TDREPORT in the HCL report is not signed
	default:
		err = fmt.Errorf("%.20q is not a kind of confidential VM", kind)
	}
	if err != nil {
		return nil, err
	}
	vm.Quote, vm.Launch.Kind, vm.Launch.Fresh = quote, kind, fresh
	return vm, nil
}

// claimsDigest is the hash of the claims that name the vTPM's key.
type claimsDigest [sha256.Size]byte

// linkedBy checks the report data of a hardware report.
func (d claimsDigest) linkedBy(reportData []byte) error {
	if len(reportData) < len(d) || claimsDigest(reportData) != d {
		return errors.New("the hardware report does not vouch for this vTPM: its report data is not the hash of the HCL report's claims")
	}
	return nil
}
