package attestationkey

import (
	"context"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// releaseToTrustee keeps the Machine of an approved key from expiring, if a
// Trustee is to have its disk key. Trustee never tells us of a release, so a key counts
// as released once it is sent, and none is sent while its Machine is pending. m may be nil.
func releaseToTrustee(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine) error {
	if m == nil || !m.Pending() || m.Status.Key == nil {
		return nil
	}
	// Where a confidential VM is required no Trustee gets a key, and being pending keeps the Machine open to its vTPM.
	if c, err := fleet.ReadCluster(ctx, p.ListCached); err != nil || c == nil || !c.Spec.UsesTrustee() || c.Spec.BootPolicy.RequireConfidentialVM {
		return err
	}
	// This and expiry both carry the Machine's resourceVersion, so exactly one wins.
	return kube.Edit(ctx, p, m, func(m *v1alpha1.Machine) { delete(m.Labels, v1alpha1.PendingLabel) })
}
