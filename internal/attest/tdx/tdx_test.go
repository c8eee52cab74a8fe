package tdx_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-tdx-guest/testing/testdata"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/tdx"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

func TestARealQuoteVerifiesUnderIntelsRootAlone(t *testing.T) {
	then := time.Date(2023, time.July, 1, 0, 0, 0, 0, time.UTC)
	if _, err := tdx.Verify(tdx.Intel(), testdata.RawQuote, then); err != nil {
		t.Error(err)
	}
	if _, err := tdx.Verify(nil, testdata.RawQuote, then); err == nil {
		t.Error("with no root, the library's own is trusted")
	}
}

func TestMalformedQuotesNameTheCause(t *testing.T) {
	set := func(at int, values ...byte) func([]byte) { return func(b []byte) { copy(b[at:], values) } }
	vendor := azuretest.NewVendor(t)
	vm := vendor.NewVM(v1alpha1.AzureTDX, fixture.NewSoftTPM(nil))
	for words, change := range map[string]func([]byte){
		"of version 6": set(0, 6), "no whole TD quote": set(632, 9, 0, 0, 0), "whole TD quote": set(1218, 0xff, 0xff),
		"body of type 5":       func(q []byte) { q[0] = 5; set(48, 5, 0, 0, 0, 0, 0)(q) },
		"type 4 and 648 bytes": func(q []byte) { q[0] = 5; set(48, 4, 0, 0x88, 2, 0, 0)(q) },
	} {
		quote := vm.Evidence(nil).TDQuote
		change(quote)
		if _, err := tdx.Verify(vendor.Vendors().Intel, quote, time.Now()); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
}

func TestAnExtendedBodyIsVerifiedToItsEndAndMustBeTheParavisors(t *testing.T) {
	vendor := azuretest.NewVendor(t)
	vm := vendor.NewVM(v1alpha1.AzureTDX, fixture.NewSoftTPM(nil))
	vm.Form = azuretest.TDQuote5Of15Ex
	verify := func(quote []byte) error {
		_, err := tdx.Verify(vendor.Vendors().Intel, quote, time.Now())
		return err
	}
	vm.Report = func(r []byte) { copy(r[azuretest.TDVMIndex+1:], strings.Repeat("x", 236)) }
	quote := vm.Evidence(nil).TDQuote
	if err := verify(quote); err != nil {
		t.Fatal(err)
	}
	if quote[54+884]++; verify(quote) == nil {
		t.Error("its last byte may be changed")
	}
	vm.Report = func(r []byte) { r[azuretest.TDVMIndex] = 1 }
	if err := verify(vm.Evidence(nil).TDQuote); err == nil || !strings.Contains(err.Error(), "nested VM 1") {
		t.Error(err)
	}
}
