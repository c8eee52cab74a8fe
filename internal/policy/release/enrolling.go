package release

import (
	"fmt"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
)

// NewNeedLogs names the setting, or its default, by which a new Machine can boot neither through a Trustee
// nor as one of Azure's confidential VMs, or is "".
func NewNeedLogs(spec v1alpha1.TrustedExecutionClusterSpec) string {
	return bootpolicy.NeedsLog(spec.OfNewMachines(), spec.BootPolicy)
}

// Hindrance is a setting that keeps new nodes out.
type Hindrance struct {
	Reason  v1alpha1.Reason
	Message string
	// Total is false if nodes with tec-agent can still enrol.
	Total bool
}

// Hinders gives the gravest one, or nil.
func Hinders(spec v1alpha1.TrustedExecutionClusterSpec) *Hindrance {
	const stock = "%s, and by %s or its default a new node must send an event log. %s enrol only with spec.profile set to Stock."
	vms, setting := spec.BootPolicy.ConfidentialVMs, NewNeedLogs(spec)
	switch {
	case setting != "" && spec.KeyBroker == v1alpha1.TrusteeBroker:
		return &Hindrance{v1alpha1.ReasonStockProfileNeeded, fmt.Sprintf(stock, "Trustee reads no event log", setting, "New nodes"), true}
	case spec.NeedsRecipients():
		return &Hindrance{v1alpha1.ReasonRecipientsNeeded,
			`No node can enrol until spec.recovery.recipients names who can open its disk if the cluster is lost. "tec init" sets that.`, true}
	case setting != "" && len(vms.SNP.LaunchMeasurements)+len(vms.TDX.LaunchMeasurements) > 0:
		return &Hindrance{v1alpha1.ReasonStockProfileNeeded, fmt.Sprintf(stock, "Azure's attester sends no event log", setting, "New confidential VMs"), false}
	case setting != "" && spec.UsesTrustee() && !spec.TrusteeWaivesEventLog:
		return &Hindrance{v1alpha1.ReasonStockProfileNeeded, fmt.Sprintf(stock, "Trustee reads no event log", setting, "Nodes that a Trustee is to serve"), false}
	}
	return nil
}
