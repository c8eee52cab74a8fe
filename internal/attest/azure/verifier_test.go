package azure_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/azure"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/attest/vendors"
	"github.com/tecoperator/tec-operator/internal/collateral"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

const snp, tdx = v1alpha1.AzureSNP, v1alpha1.AzureTDX

var (
	challenge = bytes.Repeat([]byte{7}, 48)
	vtpm      = sync.OnceValue(func() *fixture.SoftTPM { return fixture.NewSoftTPM(fixture.MadeUpBoot("a", "a")) })
)

// verifier is whom a broker trusts, and when it looks.
type verifier struct {
	collateral.Vendors
	now time.Time
}

func trusting(vendor *azuretest.Vendor) verifier { return verifier{*vendor.Vendors(), time.Now()} }

func (v verifier) Verify(kind v1alpha1.VMKind, raw, reportData []byte) (*azure.VM, error) {
	return v.Roots.Verify(kind, raw, reportData, v.now)
}

func (v verifier) library(t *testing.T, settings v1alpha1.Collateral) vendors.Library {
	return collateral.NewCache(v.Source, func() time.Time { return v.now }).Library(t.Context(), settings)
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v; want an error with %q", err, words)
	}
}

func set(at int, values ...byte) func([]byte) { return func(b []byte) { copy(b[at:], values) } }

// refusesChanges changes one byte at a time, all through each signed part.
func refusesChanges(t *testing.T, v verifier, kind v1alpha1.VMKind, e azuretest.Evidence, reportData []byte) {
	t.Helper()
	parts := map[string][]byte{
		"quote": e.Message, "quote's signature": e.Signature, "PCRs": e.PCRs,
		"claims": e.HCL[1236:][:binary.LittleEndian.Uint32(e.HCL[1232:])],
	}
	if kind == snp {
		parts["report"], parts["report's signature"], parts["VCEK"] = e.HCL[32:][:0x2a0], e.HCL[32+0x2a0:][:144], e.VCEK
	} else {
		q := e.TDQuote
		signed, certificates := 632, 3
		if q[0] == 5 { // its copy of the root is not read
			signed, certificates = 54+int(binary.LittleEndian.Uint32(q[50:])), 2
			parts["TD body's type"], parts["TD body's size"] = q[48:50], q[50:54]
		}
		proof := q[signed+4:]
		parts["TD header"], parts["TD body"], parts["TD signature"], parts["TD key"] = q[:48], q[48:signed], proof[:64], proof[64:128]
		parts["QE report"], parts["QE signature"], parts["QE data"] = proof[134:518], proof[518:582], proof[584:616]
		for i, block := range bytes.Split(q, []byte("-----BEGIN CERTIFICATE-----\n"))[1:][:certificates] {
			parts[fmt.Sprint("certificate ", i)] = block[:bytes.Index(block, []byte("-----END"))-6] // the last digits have spare bits
		}
	}
	for name, part := range parts {
		for i := 0; i < len(part); i += 23 {
			part[i] ^= 1
			if _, err := v.Verify(kind, e.JSON(), reportData); err == nil {
				t.Errorf("a change in byte %d of the %s is accepted", i, name)
			}
			part[i] ^= 1
		}
	}
	if _, err := v.Verify(kind, e.JSON(), reportData); err != nil {
		t.Errorf("unchanged: %v", err)
	}
}

func TestEachVersionVerifiesAndNoChangeDoes(t *testing.T) {
	vendor := azuretest.NewVendor(t)
	v := trusting(vendor)
	for _, kind := range azuretest.Kinds {
		vm := vendor.NewVM(kind, vtpm())
		for vm.Version = range 3 {
			got, err := v.Verify(kind, vm.Evidence(challenge).JSON(), challenge)
			if err != nil {
				t.Fatal(kind, vm.Version, err)
			}
			if l := got.Launch(); string(got.Quote().Signer()) != vtpm().Fingerprint() || l.Measurement != azuretest.Paravisor || l.Fresh != (vm.Version == 2) {
				t.Errorf("%s v%d: %+v", kind, vm.Version, l)
			}
		}
		refusesChanges(t, v, kind, vm.Evidence(challenge), challenge)
	}
	if n := vendor.Requests.Load(); n != 0 {
		t.Errorf("Verify made %d requests", n)
	}
}

func TestWellSignedButUnsoundEvidenceIsRefused(t *testing.T) {
	vendor, other := azuretest.NewVendor(t), azuretest.NewVendor(t)
	v := trusting(vendor)
	verify := func(vm azuretest.VM, e azuretest.Evidence) error {
		_, err := v.Verify(vm.Kind, e.JSON(), challenge)
		return err
	}
	impostor := fixture.NewSoftTPM(vtpm().Boot)
	for i, kind := range azuretest.Kinds {
		vm := vendor.NewVM(kind, vtpm())
		wantError(t, verify(vm, other.NewVM(kind, vtpm()).Evidence(challenge)), "'s root")
		wantError(t, verify(vm, vendor.NewVM(azuretest.Kinds[1-i], vtpm()).Evidence(challenge)), "not that of "+string(kind))
		wantError(t, verify(vm, vm.Evidence(challenge[:32])), "stale")

		stored := vm
		stored.Version = 1
		e := stored.Evidence(challenge)
		e.Version = 2
		wantError(t, verify(vm, e), "hardware report is stale")
		e.Version = 3
		wantError(t, verify(vm, e), "version 3")

		// Another VM's sound report, around claims that name a key of one's own.
		sound, own := vm.Evidence(challenge), vendor.NewVM(kind, impostor).Evidence(challenge)
		copy(own.HCL[:1216], sound.HCL)
		own.VCEK, own.TDQuote = sound.VCEK, sound.TDQuote
		wantError(t, verify(vm, own), "does not vouch for this vTPM")

		vm.TPM = vtpm().Booted(vtpm().Boot)
		vm.TPM.Tamper = func(_ *tpm2.TPMSAttest, q *tpm2.TPMSQuoteInfo) { q.PCRSelect.PCRSelections[0].PCRSelect[0] = 0xef }
		wantError(t, verify(vm, vm.Evidence(challenge)), "PCR selection")
	}
}

func TestEachFormOfTDQuote(t *testing.T) {
	vendor, other := azuretest.NewVendor(t), azuretest.NewVendor(t)
	v := trusting(vendor)
	refuses := func(v verifier, e azuretest.Evidence, words string) {
		t.Helper()
		_, err := v.Verify(tdx, e.JSON(), challenge)
		wantError(t, err, words)
	}
	for _, form := range azuretest.TDForms {
		vm, foreign := vendor.NewVM(tdx, vtpm()), other.NewVM(tdx, vtpm())
		vm.Form, foreign.Form = form, form
		refusesChanges(t, v, tdx, vm.Evidence(challenge), challenge)
		refuses(v, foreign.Evidence(challenge), "Intel's root")
		refuses(verifier{now: time.Now()}, vm.Evidence(challenge), "Intel's root")
		refuses(verifier{v.Vendors, v.now.AddDate(100, 0, 0)}, vm.Evidence(challenge), "expired")

		for _, signer := range vendor.NoPCKs() {
			unfit := vm
			unfit.Chip = signer
			refuses(v, unfit.Evidence(challenge), "Intel's root")
		}
		refuses(v, vm.UnderProcessorCA().Evidence(challenge), "Intel's root")
		e := vm.Evidence(challenge)
		for whole := e.TDQuote; len(e.TDQuote) > 97; {
			e.TDQuote = whole[:len(e.TDQuote)-97]
			refuses(v, e, "no whole TD quote")
		}
	}
}

// The policy approves no image, so a launch that passes is refused for that.
func TestLaunchesAreJudged(t *testing.T) {
	const passes, old = v1alpha1.ReasonNoApprovedImage, v1alpha1.ReasonTCBTooOld
	type vms = v1alpha1.ConfidentialVMs
	least := func(tcb v1alpha1.SNPTCB) func(*vms) {
		return func(s *vms) { s.SNP.MinimumTCB = []v1alpha1.SNPTCB{tcb} }
	}
	v5 := func(vm *azuretest.VM) { vm.Form = azuretest.TDQuote5Of15 }
	vendor := azuretest.NewVendor(t)
	v := trusting(vendor)
	for _, c := range []struct {
		name            string
		kind            v1alpha1.VMKind
		report, enclave func([]byte)
		vm              func(*azuretest.VM)
		settings        func(*vms)
		want            v1alpha1.Reason
		words           string
	}{
		{name: "sound", kind: snp, want: passes},
		{name: "sound", kind: tdx, want: passes},
		{name: "Genoa", kind: snp, report: set(azuretest.SNPFamily, 0x19, 0xa0), settings: least(v1alpha1.SNPTCB{Product: v1alpha1.Genoa}), want: passes},
		{name: "Turin", kind: snp, report: set(azuretest.SNPTCB, 1, 4, 0, 24, 0, 0, 0, 219, 0x1a, 2), settings: least(v1alpha1.SNPTCB{Product: v1alpha1.Turin, FMC: 1, SNP: 24}), want: passes},
		{name: "no default", kind: snp, settings: func(s *vms) { s.SNP.LaunchMeasurements = nil }, want: v1alpha1.ReasonLaunchNotAllowed, words: string(azuretest.Paravisor)},
		{name: "no default", kind: tdx, settings: func(s *vms) { s.TDX.LaunchMeasurements = nil }, want: v1alpha1.ReasonLaunchNotAllowed, words: "tdx.launchMeasurements"},
		{name: "another paravisor", kind: snp, report: set(azuretest.SNPMeasurement, 1), want: v1alpha1.ReasonLaunchNotAllowed},
		{name: "another paravisor", kind: tdx, report: set(azuretest.TDMeasurement, 1), want: v1alpha1.ReasonLaunchNotAllowed},
		{name: "debug", kind: snp, report: set(azuretest.SNPPolicy+2, 0x0b), want: v1alpha1.ReasonVMNotIsolated, words: "debugging"},
		{name: "debug", kind: tdx, report: set(azuretest.TDAttributes, 1), want: v1alpha1.ReasonVMNotIsolated, words: "debugging"},
		{name: "migration", kind: snp, report: set(azuretest.SNPPolicy+2, 0x07), want: v1alpha1.ReasonVMNotIsolated, words: "migration"},
		{name: "migration", kind: tdx, report: set(azuretest.TDAttributes+3, 0x20), want: v1alpha1.ReasonVMNotIsolated, words: "migration"},
		{name: "version 5", kind: tdx, vm: v5, want: passes},
		{name: "version 5 with debug", kind: tdx, vm: v5, report: set(azuretest.TDAttributes, 1), want: v1alpha1.ReasonVMNotIsolated, words: "debugging"},
		{name: "version 5 with an old module", kind: tdx, vm: v5, report: set(azuretest.TDTCB, 4), want: old, words: "OutOfDate"},
		{name: "a service TD", kind: tdx, vm: v5, report: set(azuretest.TDServices, 0x38), want: passes},
		{name: "version 5 with migration", kind: tdx, vm: v5, report: set(azuretest.TDAttributes+3, 0x20), want: v1alpha1.ReasonVMNotIsolated, words: "migration"},
		{name: "the guest's report", kind: snp, report: set(azuretest.SNPVMPL, 2), want: v1alpha1.ReasonVMNotIsolated, words: "VMPL 2"},
		{name: "stored report", kind: snp, vm: func(vm *azuretest.VM) { vm.Version = 1 }, want: v1alpha1.ReasonFreshReportRequired},
		{name: "at the minimum", kind: snp, settings: least(v1alpha1.SNPTCB{Product: v1alpha1.Milan, BootLoader: 4, SNP: 24, Microcode: 219}), want: passes},
		{name: "old boot loader", kind: snp, settings: least(v1alpha1.SNPTCB{Product: v1alpha1.Milan, BootLoader: 5}), want: old},
		{name: "old TEE", kind: snp, settings: least(v1alpha1.SNPTCB{Product: v1alpha1.Milan, TEE: 1}), want: old},
		{name: "old SNP", kind: snp, settings: least(v1alpha1.SNPTCB{Product: v1alpha1.Milan, SNP: 25}), want: old},
		{name: "old microcode", kind: snp, settings: least(v1alpha1.SNPTCB{Product: v1alpha1.Milan, Microcode: 220}), want: old, words: "microcode: 219"},
		{name: "unlisted product", kind: snp, settings: least(v1alpha1.SNPTCB{Product: v1alpha1.Genoa}), want: old},
		{name: "at the minimum", kind: tdx, settings: func(s *vms) { s.TDX.MinimumTCB = "05010500000000000000000000000000" }, want: passes},
		{name: "below it", kind: tdx, settings: func(s *vms) { s.TDX.MinimumTCB = "00000600000000000000000000000000" }, want: old, words: "05010505"},
		{name: "old module", kind: tdx, report: set(azuretest.TDTCB, 4), want: old, words: "OutOfDate"},
		{name: "old module of the first kind", kind: tdx, report: set(azuretest.TDTCB, 4, 0), want: old},
		{name: "old TDX microcode", kind: tdx, report: set(azuretest.TDTCB+2, 3), want: old, words: "OutOfDate"},
		{name: "old platform", kind: tdx, vm: func(vm *azuretest.VM) { vm.Chip = vendor.NewPCK(3) }, want: old, words: "OutOfDate"},
		{name: "old enclave", kind: tdx, enclave: set(azuretest.EnclaveSVN, 3), want: old, words: "OutOfDate"},
		{name: "old but allowed", kind: tdx, report: set(azuretest.TDTCB, 4), settings: func(s *vms) { s.TDX.AllowedTCBStatuses = []v1alpha1.VendorStatus{"OutOfDate"} }, want: passes},
		{name: "revoked level", kind: tdx, report: set(azuretest.TDTCB, 2), settings: func(s *vms) { s.TDX.AllowedTCBStatuses = []v1alpha1.VendorStatus{"Revoked"} }, want: v1alpha1.ReasonPlatformRevoked},
		{name: "below all levels", kind: tdx, report: set(azuretest.TDTCB+2, 1), want: old, words: "does not describe"},
		{name: "another's module", kind: tdx, report: set(azuretest.TDModuleSigner, 1), want: old, words: "does not describe"},
		{name: "another's enclave", kind: tdx, enclave: set(azuretest.EnclaveSigner, 1), want: old, words: "does not describe"},
		{name: "debug enclave", kind: tdx, enclave: set(azuretest.EnclaveAttributes, 0x17), want: old, words: "does not describe"},
	} {
		t.Run(string(c.kind)+" "+c.name, func(t *testing.T) {
			typed := []v1alpha1.LaunchMeasurement{" 0x" + v1alpha1.LaunchMeasurement(strings.ToUpper(string(azuretest.Paravisor)))}
			spec := v1alpha1.BootPolicy{RequireConfidentialVM: true, ConfidentialVMs: vms{RequireFreshReport: true}}
			spec.ConfidentialVMs.SNP.LaunchMeasurements, spec.ConfidentialVMs.TDX.LaunchMeasurements = typed, typed
			vm := vendor.NewVM(c.kind, vtpm())
			if vm.Report, vm.Enclave = c.report, c.enclave; c.vm != nil {
				c.vm(&vm)
			}
			if c.settings != nil {
				c.settings(&spec.ConfidentialVMs)
			}
			got := fixture.Must(v.Verify(c.kind, vm.Evidence(challenge).JSON(), challenge))
			booted, p := evidence.Record(got.Quote(), nil), bootpolicy.New(nil, spec)
			if booted.ConfidentialVM = got.Launch(); p.Judge(booted).Differences.Reason() == passes {
				t.Error("it passes with no word from the vendor")
			}
			fixture.Check(got.Consult(v.library(t, v1alpha1.Collateral{})))
			booted.ConfidentialVM = got.Launch()
			if verdict := p.Judge(booted); verdict.Differences.Reason() != c.want || !strings.Contains(verdict.Differences.Message(""), c.words) {
				t.Errorf("got %s: %s; want %s with %q", verdict.Differences.Reason(), verdict.Differences.Message(""), c.want, c.words)
			}
		})
	}
}
