package azure_test

import (
	"reflect"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

// Each fuzzing process draws its own roots, so these run the parsers up to the chain,
// and past it where the input is spliced into evidence made here.

func FuzzEvidence(f *testing.F) {
	vendor := azuretest.NewVendor(f)
	for _, kind := range azuretest.Kinds {
		vm := vendor.NewVM(kind, vtpm())
		for vm.Version = range 3 {
			f.Add(vm.Evidence(challenge).JSON())
		}
	}
	v := trusting(azuretest.NewVendor(f))
	f.Fuzz(func(t *testing.T, raw []byte) {
		for _, kind := range azuretest.Kinds {
			if _, err := v.Verify(kind, raw, challenge); err == nil {
				t.Error("evidence under another root is accepted")
			}
		}
	})
}

// fuzzPart overwrites and cuts one part of sound evidence. Whatever is still accepted must say the same.
func fuzzPart(f *testing.F, kind v1alpha1.VMKind, form azuretest.TDForm, part func(*azuretest.Evidence) *[]byte) {
	vendor := azuretest.NewVendor(f)
	vm := vendor.NewVM(kind, vtpm())
	vm.Form = form
	v, sound := trusting(vendor), vm.Evidence(challenge)
	want := fixture.Must(v.Verify(kind, sound.JSON(), challenge))
	for _, at := range []uint16{0, 32, 48, 50, 632, 702, 766, 1218, 1232, 1254} {
		f.Add(at, []byte{0xff, 0}, uint16(0))
	}
	f.Fuzz(func(t *testing.T, at uint16, patch []byte, cut uint16) {
		e := sound
		b := append([]byte{}, *part(&e)...)
		copy(b[int(at)%len(b):], patch)
		*part(&e) = b[:len(b)-int(cut)%len(b)]
		got, err := v.Verify(kind, e.JSON(), challenge)
		if err == nil && (!reflect.DeepEqual(got.Quote(), want.Quote()) || got.Launch().Measurement != want.Launch().Measurement || got.Launch().Debug) {
			t.Errorf("changed evidence gives %+v", got.Launch())
		}
	})
}

func tdQuote(e *azuretest.Evidence) *[]byte { return &e.TDQuote }

func FuzzHCLReport(f *testing.F) {
	fuzzPart(f, snp, 0, func(e *azuretest.Evidence) *[]byte { return &e.HCL })
}
func FuzzVCEK(f *testing.F) {
	fuzzPart(f, snp, 0, func(e *azuretest.Evidence) *[]byte { return &e.VCEK })
}
func FuzzTDQuote(f *testing.F)  { fuzzPart(f, tdx, azuretest.TDQuote4, tdQuote) }
func FuzzTDQuote5(f *testing.F) { fuzzPart(f, tdx, azuretest.TDQuote5Of15, tdQuote) }

func FuzzCollateral(f *testing.F) {
	vendor := azuretest.NewVendor(f)
	v, sound := trusting(vendor), vendor.Documents()[3:] // Intel's
	vm := fixture.Must(v.Verify(tdx, vendor.NewVM(tdx, vtpm()).Evidence(challenge).JSON(), challenge))
	for i, d := range sound {
		f.Add(uint8(i), d.Body, "")
		f.Add(uint8(i), d.Body, d.IssuerChain)
	}
	f.Fuzz(func(t *testing.T, which uint8, body []byte, chain string) {
		documents := append([]v1alpha1.CollateralDocument{}, sound...)
		d := &documents[int(which)%len(documents)]
		if d.Body = body; chain != "" {
			d.IssuerChain = chain
		}
		err := vm.Consult(v.library(t, v1alpha1.Collateral{Offline: true, Documents: documents}))
		if got := vm.Launch().VendorStatuses; err == nil && (len(got) != 1 || got[0] != v1alpha1.VendorUpToDate) {
			t.Errorf("changed collateral gives %v", got)
		}
	})
}
