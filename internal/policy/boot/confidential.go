package boot

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

const vmSettings = "spec.bootPolicy.confidentialVMs."

// vmRules are the part of a boot policy that is about the hardware under a vTPM.
type vmRules struct {
	required bool
	v1alpha1.ConfidentialVMs
}

// Collateral says where the vendors' documents come from.
func (p *Policy) Collateral() v1alpha1.Collateral { return p.vms.Collateral }

// NeedsVendor reports whether a launch passes all that can be judged without its
// VendorStatuses. If not, Judge refuses it whatever they are.
func (p *Policy) NeedsVendor(l *v1alpha1.Launch) bool { return p.vms.checkReport(l) == nil }

// check judges a boot's launch, which is nil for an ordinary TPM.
func (r vmRules) check(l *v1alpha1.Launch) *Difference {
	if l == nil && r.required {
		return Differs(v1alpha1.ReasonConfidentialVMRequired,
			"This node sent a TPM quote with no hardware report, and spec.bootPolicy requires a confidential VM. "+
				"Run it as one, with an attester that sends %s or %s evidence.", v1alpha1.AzureSNP, v1alpha1.AzureTDX)
	} else if l == nil {
		return nil
	}
	if refused := r.checkReport(l); refused != nil {
		return refused
	}
	return r.checkVendor(l)
}

func (r vmRules) checkReport(l *v1alpha1.Launch) *Difference {
	var allowed []v1alpha1.LaunchMeasurement
	field, checkTCB := "snp", r.checkSNPTCB
	switch l.Kind {
	case v1alpha1.AzureSNP:
		allowed = r.SNP.LaunchMeasurements
	case v1alpha1.AzureTDX:
		allowed, field, checkTCB = r.TDX.LaunchMeasurements, "tdx", r.checkTDXTCB
	}
	isSeen := func(typed v1alpha1.LaunchMeasurement) bool {
		clean := strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(string(typed)), "sha384:"), "0x")
		return strings.EqualFold(clean, string(l.Measurement))
	}
	switch {
	case l.Debug:
		return Differs(v1alpha1.ReasonVMNotIsolated, "This confidential VM was launched with debugging on, so its host can read its memory. Launch it without.")
	case l.Migratable:
		return Differs(v1alpha1.ReasonVMNotIsolated, "This confidential VM was launched with migration on, so an agent that is not measured can export its memory. Launch it without.")
	case l.VMPL != 0:
		return Differs(v1alpha1.ReasonVMNotIsolated,
			"The hardware report was asked for at VMPL %d, not 0, so it is the guest's and not the paravisor's, and vouches for no vTPM. Use the stock attester.", l.VMPL)
	case !slices.ContainsFunc(allowed, isSeen):
		return Differs(v1alpha1.ReasonLaunchNotAllowed,
			"The launch measurement %s is not allowed. If you know it to be that of Azure's paravisor, add it to "+vmSettings+"%s.launchMeasurements.", l.Measurement, field)
	case r.RequireFreshReport && !l.Fresh:
		return Differs(v1alpha1.ReasonFreshReportRequired,
			"The hardware report was not made for this challenge, and "+vmSettings+"requireFreshReport asks for that. Use trustee-attester v0.21 or later.")
	}
	return checkTCB(l)
}

func (r vmRules) checkSNPTCB(l *v1alpha1.Launch) *Difference {
	have := l.SNPTCB
	if have == nil {
		return Differs(v1alpha1.ReasonTCBTooOld, "The record of this boot has no TCB. Reboot the node.")
	}
	meets := func(least v1alpha1.SNPTCB) bool {
		return have.Product == least.Product && have.BootLoader >= least.BootLoader && have.TEE >= least.TEE &&
			have.SNP >= least.SNP && have.Microcode >= least.Microcode && have.FMC >= least.FMC
	}
	if len(r.SNP.MinimumTCB) == 0 || slices.ContainsFunc(r.SNP.MinimumTCB, meets) {
		return nil
	}
	return Differs(v1alpha1.ReasonTCBTooOld,
		"The host's TCB is {product: %s, bootLoader: %d, tee: %d, snp: %d, microcode: %d, fmc: %d}, which meets no entry of "+vmSettings+"snp.minimumTCB. "+
			"Redeploy the VM to a newer host, or change the minimum.", have.Product, have.BootLoader, have.TEE, have.SNP, have.Microcode, have.FMC)
}

func (r vmRules) checkTDXTCB(l *v1alpha1.Launch) *Difference {
	if r.TDX.MinimumTCB == "" {
		return nil
	}
	have, _ := hex.DecodeString(string(l.TDXTCB)) // one that does not parse is too short
	least, err := hex.DecodeString(string(r.TDX.MinimumTCB))
	if err == nil && slices.EqualFunc(have, least, func(have, least byte) bool { return have >= least }) {
		return nil
	}
	return Differs(v1alpha1.ReasonTCBTooOld, "The host's TEE_TCB_SVN is %s, and "+vmSettings+"tdx.minimumTCB is %s. "+
		"Redeploy the VM to a newer host, or change the minimum.", l.TDXTCB, r.TDX.MinimumTCB)
}

func (r vmRules) checkVendor(l *v1alpha1.Launch) *Difference {
	switch {
	case len(l.VendorStatuses) == 0:
		return Differs(v1alpha1.ReasonCollateralUnavailable, "The vendor's collateral was not consulted for this boot, since an earlier check failed. Let the node try again.")
	case slices.Contains(l.VendorStatuses, v1alpha1.VendorRevoked):
		return Differs(v1alpha1.ReasonPlatformRevoked, "The processor's maker has revoked this host's certificate chain or firmware. Redeploy the VM to another host.")
	case slices.Contains(l.VendorStatuses, v1alpha1.VendorUnrecognized):
		return Differs(v1alpha1.ReasonTCBTooOld,
			"Intel's collateral does not describe this host's firmware, TDX module or quoting enclave. Redeploy the VM to another host, or supply newer collateral.")
	}
	for _, status := range l.VendorStatuses {
		if status != v1alpha1.VendorUpToDate && status != v1alpha1.VendorNotRevoked && !slices.Contains(r.TDX.AllowedTCBStatuses, status) {
			return Differs(v1alpha1.ReasonTCBTooOld,
				"Intel rates this host's TCB %s. Redeploy the VM to a newer host, or add that to "+vmSettings+"tdx.allowedTCBStatuses.", status)
		}
	}
	return nil
}

// VMGaps lists what the settings leave open. A cluster that allows no confidential VM has none.
func VMGaps(spec v1alpha1.BootPolicy) (gaps []string) {
	vms := spec.ConfidentialVMs
	snp, tdx := len(vms.SNP.LaunchMeasurements) > 0, len(vms.TDX.LaunchMeasurements) > 0
	add := func(open bool, gap, field string) {
		if open && (snp || tdx) {
			gaps = append(gaps, gap+" (bootPolicy."+field+")")
		}
	}
	lenient := slices.ContainsFunc(vms.TDX.AllowedTCBStatuses, func(s v1alpha1.VendorStatus) bool { return s != v1alpha1.VendorUpToDate })
	add(!spec.RequireConfidentialVM, "a node with no bound vTPM need not be a confidential VM", "requireConfidentialVM")
	add(snp && len(vms.SNP.MinimumTCB) == 0, "an SEV-SNP host may run firmware of any age", "confidentialVMs.snp.minimumTCB")
	add(tdx && lenient, "a TDX host need not be up to date", "confidentialVMs.tdx.allowedTCBStatuses")
	add(!vms.RequireFreshReport, "a hardware report may be an old one", "confidentialVMs.requireFreshReport")
	add(vms.Collateral.GraceDays > 0, fmt.Sprintf("vendor collateral is used for %d days after it expires", vms.Collateral.GraceDays), "confidentialVMs.collateral.graceDays")
	return gaps
}
