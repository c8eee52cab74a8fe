package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// hardened lists each protection that is off.
func hardened(spec v1alpha1.TrustedExecutionClusterSpec) kube.Finding {
	off := slices.Concat(enrollmentGaps(spec.Enrollment),
		bootpolicy.Gaps(spec.BootPolicy), []string{"the firmware is not judged"}, trustee.Gaps(spec))
	for _, server := range component.Servers {
		if server.TLSSecret(spec) == "" {
			off = append(off, server.Command+" has no TLS")
		}
	}
	return kube.Finding{Type: v1alpha1.Hardened, Reason: v1alpha1.ReasonProtectionsOff, Long: true, Message: "Not hardened: " + strings.Join(off, "; ") + "."}
}

func enrollmentGaps(spec v1alpha1.Enrollment) (gaps []string) {
	if spec.TrustsFirstUse() {
		gaps = append(gaps, "attestation keys are trusted on first use, so nothing shows that one is in a TPM (enrollment.mode)")
	}
	if i := slices.IndexFunc(spec.EndorsementCAs, func(bundle string) bool { return len(pin.Certificates([]byte(bundle))) == 0 }); i >= 0 {
		gaps = append(gaps, fmt.Sprintf("entry %d of enrollment.endorsementCAs holds no PEM certificate, and vouches for nothing", i+1))
	}
	return gaps
}
