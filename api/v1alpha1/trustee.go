package v1alpha1

// KeyBroker is the program that releases disk keys.
//
// +kubebuilder:validation:Enum=Builtin;Trustee
type KeyBroker string

// The key brokers. Empty means Builtin.
const (
	BuiltinBroker KeyBroker = "Builtin"
	TrusteeBroker KeyBroker = "Trustee"
)

// ExternalTrustee is a Trustee that runs elsewhere, and that the operator keeps in step.
type ExternalTrustee struct {
	// What status calls it. It is also the audience of its admin tokens.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// Where nodes reach it. A node that enrols keeps this, and the CA, for life.
	URL ServerURL `json:"url"`

	// Where the operator reaches its admin API, if not at url. Disk keys travel
	// there, so it must be https unless it is on loopback.
	// +optional
	AdminURL ServerURL `json:"adminURL,omitempty"`

	// The certificates to trust for it, as PEM. Without them, the system's are.
	// +optional
	// +kubebuilder:validation:MaxLength=16384
	CA string `json:"ca,omitempty"`

	// Take every key and approval out of it, and stop giving nodes its address. Set
	// this, and wait for TrusteeSynced, before you remove the entry.
	// +optional
	Drain bool `json:"drain,omitempty"`
}

// ServerURL is http://host[:port] or https://host[:port].
//
// +kubebuilder:validation:MaxLength=300
// +kubebuilder:validation:Pattern=`^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?$`
type ServerURL string

// UsesTrustee reports whether any Trustee is to hold disk keys.
func (s TrustedExecutionClusterSpec) UsesTrustee() bool {
	return s.KeyBroker == TrusteeBroker || len(s.ExternalTrustees) > 0
}

// Conditions of a TrustedExecutionCluster that uses a Trustee, and their reasons.
const (
	// TrusteeSynced is true while every Trustee holds what it should.
	TrusteeSynced    ConditionType = "TrusteeSynced"
	ReasonInStep     Reason        = "InStep"
	ReasonNoTrustee  Reason        = "NoTrustee"
	ReasonSyncFailed Reason        = "SyncFailed"

	// TrusteeServesAll is true unless a Trustee is denied some Machine's key.
	TrusteeServesAll          ConditionType = "TrusteeServesAll"
	ReasonAllMachinesServed   Reason        = "AllMachinesServed"
	ReasonMachinesWithheld    Reason        = "MachinesWithheld"
	ReasonPolicyUnenforceable Reason        = "PolicyUnenforceable"
)

// ReasonSwitchHeld is a reason of Installed: the built-in broker serves, because Trustee would refuse nodes
// that must send an event log, or that use the other scheme.
const ReasonSwitchHeld Reason = "SwitchHeld"

// RoleTrustee is on the pods that run Trustee, and on its Secret and ConfigMap.
const RoleTrustee Role = "trustee"
