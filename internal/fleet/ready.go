package fleet

import (
	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/policy/release"
)

// Ready is a Machine's condition of that name, for the operator and for tec alike. key is its KeyReady. rules
// are nil if there is no cluster object.
func Ready(m *v1alpha1.Machine, key kube.Finding, rules *release.Rules) kube.Finding {
	boots := kube.Finding{Reason: v1alpha1.ReasonNoCluster, Message: "There is no TrustedExecutionCluster, so no broker serves its key."}
	if rules != nil {
		refused := rules.Forecast(m)
		if boots.OK = refused == nil; refused != nil {
			boots.Reason, boots.Message, boots.Unknown = refused.Reason, refused.Message, refused.Reason == v1alpha1.ReasonNoBootOnRecord
		}
	}
	return kube.Ready("Its node would get its key if it booted as it last did.", key, boots)
}

// KeyOf is a Machine's KeyReady, as its status has it. One that no operator has looked at is taken to be getting its key.
func KeyOf(m *v1alpha1.Machine) kube.Finding {
	c := kube.FindCondition(m.Status.Conditions, v1alpha1.KeyReady)
	if c == nil || c.Reason == string(v1alpha1.ReasonKeyPresent) {
		return kube.Finding{OK: true}
	}
	return kube.Finding{Reason: v1alpha1.Reason(c.Reason), Message: c.Message}
}
