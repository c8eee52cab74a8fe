// Package azure verifies the evidence of Azure's confidential VMs: a hardware report that
// names a vTPM's key, and a quote by that key.
package azure

import (
	"bytes"
	"crypto/x509"
	"errors"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/attest/snp"
	"github.com/tecoperator/tec-operator/internal/attest/tdx"
	"github.com/tecoperator/tec-operator/internal/attest/vendors"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Roots are the processor makers that are trusted. The zero value trusts none.
type Roots struct {
	AMD   snp.Roots
	Intel *x509.Certificate
}

// VM is verified evidence: a vendor's processor launched this VM, which named the key that
// signed this quote in answer to our challenge. Only Verify makes one.
type VM struct {
	quote  *evidence.Quote
	report *vendors.Report
}

// Quote is the vTPM's.
func (vm *VM) Quote() *evidence.Quote { return vm.quote }

// Launch has no VendorStatuses until Consult has succeeded.
func (vm *VM) Launch() *v1alpha1.Launch { return vm.report.Launch.DeepCopy() }

// Consult asks the vendor's documents about the platform.
func (vm *VM) Consult(library vendors.Library) (err error) {
	vm.report.Launch.VendorStatuses, err = vm.report.Rate(library)
	return err
}

// Verify checks all of the evidence that needs no vendor's document. reportData binds it to
// one challenge and one session key.
func (r Roots) Verify(kind v1alpha1.VMKind, raw, reportData []byte, now time.Time) (*VM, error) {
	e, err := parseEvidence(kind, raw)
	if err != nil {
		return nil, err
	}
	hcl, err := parseHCL(kind, e.hcl)
	if err != nil {
		return nil, err
	}
	vm := &VM{}
	if vm.quote, err = evidence.VerifyWhole(kbs.TPMEvidence{AKPublic: hcl.ak, Quote: e.quote}, reportData); err != nil {
		return nil, err
	}
	fresh := bytes.HasPrefix(hcl.userData, reportData)
	if e.promisesFresh && !fresh {
		return nil, errors.New("the hardware report is stale: the evidence is of version 2, but its user-data is not this challenge's")
	}
	if kind == v1alpha1.AzureSNP {
		vm.report, err = r.AMD.Verify(hcl.hardware, e.vcek, now)
	} else {
		vm.report, err = tdx.Verify(r.Intel, e.tdQuote, now) // the TDREPORT in the HCL report is not signed
	}
	if err != nil {
		return nil, err
	} else if !bytes.HasPrefix(vm.report.Data, hcl.digest[:]) {
		return nil, errors.New("the hardware report does not vouch for this vTPM: its report data is not the hash of the HCL report's claims")
	}
	vm.report.Launch.Kind, vm.report.Launch.Fresh = kind, fresh
	return vm, nil
}
