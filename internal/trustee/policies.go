package trustee

import (
	"context"
	"crypto/rand"
	_ "embed"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
)

var (
	//go:embed attestation.rego
	attestationPolicy string
	//go:embed resource.rego
	resourcePolicy string
)

// newEpoch installs both policies, and ends every session that has attested so far.
//
// A token outlives the reference values that it was judged by, so each carries the
// epoch of its attestation policy, and the resource policy takes no other. The epoch
// is all that is ever put into a policy's text.
func newEpoch(ctx context.Context, c *Conn) error {
	epoch := strings.NewReplacer("@EPOCH@", rand.Text())
	if err := c.SetResourcePolicy(ctx, epoch.Replace(resourcePolicy)); err != nil {
		return err
	}
	return c.SetAttestationPolicy(ctx, epoch.Replace(attestationPolicy))
}

// Gaps lists, for Hardened, what holds for the built-in broker alone.
func Gaps(spec v1alpha1.TrustedExecutionClusterSpec) []string {
	if !spec.UsesTrustee() {
		return nil
	}
	gaps := []string{
		"Trustee reads no event log, so it asks no node for one, and bootPolicy.kernelArguments, grubFiles and ukiExtensions have no effect there",
		"Trustee holds no Machine to the most that it has proven",
		"Trustee alone checks a quote's form and its choice of registers",
		"Trustee's releases and refusals are not recorded on Machines, and a refusal does not say why",
		"a Trustee that the operator cannot reach serves on, with no time limit, without learning of revocations",
	}
	if spec.EnrollmentMode() != v1alpha1.EnrollManual {
		gaps = append(gaps, "with a Trustee, a Machine that has an approved attestation key neither expires nor counts towards --max-pending, "+
			"so whoever may enrol can add Machines up to enrollment.maxMachines (enrollment.mode)")
	}
	if spec.TrusteeWaivesEventLog {
		gaps = append(gaps, "Machines that must send an event log can get their keys from Trustee without one (trusteeWaivesEventLog)")
	}
	if spec.KeyBroker == v1alpha1.TrusteeBroker && component.Broker.TLSSecret(spec) == "" {
		gaps = append(gaps, "disk keys and admin tokens cross the pod network to Trustee unencrypted (trusteeSecret)")
	}
	if len(spec.ExternalTrustees) > 0 {
		gaps = append(gaps, "whoever runs an external Trustee has the disk keys, and its config is not checked")
	}
	return gaps
}
