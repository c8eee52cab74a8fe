package attestationkey

import (
	"context"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// releaseToTrustee takes the Machine of an approved key out of expiry's reach, if a
// Trustee is to have its disk key. Trustee never tells us of a release, so a key counts
// as released once it is sent, and none is sent while its Machine has the mark. m may be nil.
func releaseToTrustee(ctx context.Context, p *kube.Pass, m *v1alpha1.Machine) error {
	if m == nil || !m.Pending() || m.Status.Key == nil {
		return nil
	}
	var clusters v1alpha1.TrustedExecutionClusterList
	if err := p.ListCached(ctx, &clusters); err != nil {
		return err
	}
	// Where a confidential VM is required no Trustee gets a key, and the mark keeps the Machine open to its vTPM.
	if c := kube.Active(clusters.Items); c == nil || !c.Spec.UsesTrustee() || c.Spec.BootPolicy.RequireConfidentialVM {
		return nil
	}
	// This and expiry both carry the Machine's resourceVersion, so exactly one wins.
	return kube.Edit(ctx, p, m, func(m *v1alpha1.Machine) { delete(m.Labels, v1alpha1.PendingLabel) })
}
