// Package snp verifies the reports of AMD SEV-SNP. It reads the product and the VCEK's
// extensions itself, because go-sev-guest knows one model of each product, and not Turin's layout.
package snp

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/google/go-sev-guest/abi"
	"github.com/google/go-sev-guest/kds"
	"github.com/google/go-sev-guest/verify"
	"github.com/google/go-sev-guest/verify/trust"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/vendors"
	"github.com/tecoperator/tec-operator/internal/text"
)

var oidFMC = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 3704, 1, 3, 9}

// Roots are the certificates that are trusted for each product.
type Roots map[v1alpha1.AMDProduct]*trust.ProductCerts

// AMD gives AMD's own roots, which go-sev-guest embeds.
func AMD() Roots {
	roots := Roots{}
	for _, product := range []v1alpha1.AMDProduct{v1alpha1.Milan, v1alpha1.Genoa, v1alpha1.Turin} {
		roots[product] = trust.DefaultRootCerts[string(product)].ProductCerts
	}
	return roots
}

// Verify checks a report and its signer's certificate. It fetches nothing.
func (r Roots) Verify(raw, rawVCEK []byte, now time.Time) (*vendors.Report, error) {
	report, err := abi.ReportToProto(raw)
	if err != nil {
		return nil, fmt.Errorf("the SNP report is malformed: %s", text.Line(err.Error(), 200))
	}
	if report.GetVersion() < abi.ReportVersion3 {
		return nil, fmt.Errorf("the SNP report is of version %d, which names no processor; it needs version 3 or later", report.GetVersion())
	}
	family, model, _ := abi.FmsFromCpuid1Eax(report.GetCpuid1EaxFms())
	product := productOf(family, model)
	roots := r[product]
	if roots == nil {
		return nil, fmt.Errorf("no AMD root is known for processor family %#x, model %#x", family, model)
	}
	vcek, err := trust.ParseCert(rawVCEK)
	if err != nil {
		return nil, fmt.Errorf("the VCEK is not a certificate: %s", text.Line(err.Error(), 200))
	}
	if _, err := vcek.Verify(*roots.X509Options(now, abi.VcekReportSigner)); err != nil {
		return nil, fmt.Errorf("the VCEK does not chain to AMD's root for %s: %s", product, text.Line(err.Error(), 200))
	}
	if err := verify.SnpReportSignature(raw, vcek); err != nil {
		return nil, fmt.Errorf("the SNP report does not verify with the VCEK: %s", text.Line(err.Error(), 200))
	}
	tcb := tcbOf(product, report.GetReportedTcb())
	if err := checkVCEK(vcek, tcb, report.GetChipId()); err != nil {
		return nil, err
	}
	guest, err := abi.ParseSnpPolicy(report.GetPolicy())
	if err != nil {
		return nil, fmt.Errorf("the SNP report's guest policy: %w", err)
	}
	return &vendors.Report{
		Data: report.GetReportData(),
		Launch: v1alpha1.Launch{
			Measurement: v1alpha1.LaunchMeasurement(hex.EncodeToString(report.GetMeasurement())),
			Debug:       guest.Debug, Migratable: guest.MigrateMA, VMPL: int64(report.GetVmpl()), SNPTCB: &tcb,
		},
		Rate: func(library vendors.Library) ([]v1alpha1.VendorStatus, error) {
			// AMD revokes signing keys. A VCEK has no serial number, and is retired by a minimum TCB.
			list, err := vendors.ReadRevocations(library, kds.CrlLinkByKey(string(product), abi.VcekReportSigner), roots.Ark)
			if err != nil {
				return nil, err
			} else if list.Has(roots.Ask) {
				return []v1alpha1.VendorStatus{v1alpha1.VendorRevoked}, nil
			}
			return []v1alpha1.VendorStatus{v1alpha1.VendorNotRevoked}, nil
		},
	}, nil
}

func productOf(family, model byte) v1alpha1.AMDProduct {
	switch {
	case family == 0x19 && model <= 0x0f:
		return v1alpha1.Milan
	case family == 0x19 && (model <= 0x1f || (model >= 0xa0 && model <= 0xae)):
		return v1alpha1.Genoa
	case family == 0x1a && model <= 0x11:
		return v1alpha1.Turin
	}
	return ""
}

func tcbOf(product v1alpha1.AMDProduct, packed uint64) v1alpha1.SNPTCB {
	b := binary.LittleEndian.AppendUint64(nil, packed)
	at := func(i int) v1alpha1.SecurityVersion { return v1alpha1.SecurityVersion(b[i]) }
	if product == v1alpha1.Turin {
		return v1alpha1.SNPTCB{Product: product, FMC: at(0), BootLoader: at(1), TEE: at(2), SNP: at(3), Microcode: at(7)}
	}
	return v1alpha1.SNPTCB{Product: product, BootLoader: at(0), TEE: at(1), SNP: at(6), Microcode: at(7)}
}

// checkVCEK holds the report to the TCB that AMD issued its key for. Without that,
// old firmware could claim to be new.
func checkVCEK(vcek *x509.Certificate, tcb v1alpha1.SNPTCB, chip []byte) error {
	extensions := map[string][]byte{}
	for _, e := range vcek.Extensions {
		extensions[e.Id.String()] = e.Value
	}
	type level struct {
		name     string
		oid      asn1.ObjectIdentifier
		reported v1alpha1.SecurityVersion
	}
	levels := []level{
		{"boot loader", kds.OidBlSpl, tcb.BootLoader}, {"TEE", kds.OidTeeSpl, tcb.TEE},
		{"SNP", kds.OidSnpSpl, tcb.SNP}, {"microcode", kds.OidUcodeSpl, tcb.Microcode},
	}
	if tcb.Product == v1alpha1.Turin {
		levels, chip = append(levels, level{"FMC", oidFMC, tcb.FMC}), chip[:8]
	}
	for _, l := range levels {
		var certified int
		if _, err := asn1.Unmarshal(extensions[l.oid.String()], &certified); err != nil || certified != int(l.reported) {
			return fmt.Errorf("the VCEK was not issued for the %s version %d that the SNP report claims", l.name, l.reported)
		}
	}
	// A host may mask the id. The certificate's is bare, or inside an octet string.
	if masked := len(bytes.Trim(chip, "\x00")) == 0; !masked && !bytes.HasSuffix(extensions[kds.OidHwid.String()], chip) {
		return errors.New("the VCEK was not issued for the chip that the SNP report names")
	}
	return nil
}
