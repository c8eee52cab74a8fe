package snp_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

func TestAReportIsHeldToItsVCEK(t *testing.T) {
	set := func(at int, values ...byte) func([]byte) { return func(b []byte) { copy(b[at:], values) } }
	vendor := azuretest.NewVendor(t)
	vm := vendor.NewVM(v1alpha1.AzureSNP, fixture.NewSoftTPM(nil))
	for words, change := range map[string]func([]byte){
		"":                      nil,
		"boot loader version 5": set(azuretest.SNPTCB, 5), "TEE version 1": set(azuretest.SNPTCB+1, 1),
		"SNP version 25": set(azuretest.SNPTCB+6, 25), "microcode version 220": set(azuretest.SNPTCB+7, 220),
		"FMC version 2": set(azuretest.SNPTCB, 2, 4, 0, 24, 0, 0, 0, 219, 0x1a, 2),
		"the chip":      set(azuretest.SNPChip, 1), "family 0x17": set(azuretest.SNPFamily, 0x17),
		"names no processor": func(r []byte) { r[0] = 2; clear(r[azuretest.SNPFamily:][:3]) },
	} {
		vm.Report = change
		e := vm.Evidence(nil)
		if _, err := vendor.Vendors().AMD.Verify(e.HCL[32:][:1184], e.VCEK, time.Now()); (err == nil) != (words == "") || (err != nil && !strings.Contains(err.Error(), words)) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
}
