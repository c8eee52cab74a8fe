package v1alpha1

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// NodeMode says what attestation means for a Node.
//
// +kubebuilder:validation:Enum=Audit;Enforce
type NodeMode string

// The modes.
const (
	// NodesAudit lets attested nodes join, and labels every Node. It refuses and taints none.
	NodesAudit NodeMode = "Audit"
	// NodesEnforce lets no other node join, and taints those that do not pass.
	NodesEnforce NodeMode = "Enforce"
)

// Nodes ties a node's place in the cluster to its boot.
type Nodes struct {
	// Audit lets attested nodes join, and labels every Node. Enforce also refuses other nodes, and taints
	// those that do not pass. Unset, all this is off. Either needs "tec manifests --nodes" to be applied.
	// +optional
	Mode NodeMode `json:"mode,omitempty"`

	// A Node that has any of these labels keeps ordinary approval, and is never tainted. The operator and its
	// servers run there. No kubelet can set such a label. Defaults to node-role.kubernetes.io/control-plane.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=316
	// +kubebuilder:validation:items:Pattern=`^(node-role|([a-z0-9]([-a-z0-9]*[a-z0-9])?\.)*node-restriction)\.kubernetes\.io/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	Exempt []string `json:"exempt,omitempty"`

	// Evict the pods of a failing node. A silent node's never are.
	// +optional
	Evict bool `json:"evict,omitempty"`

	// How many Nodes may be tainted at once: a number, or a share of all Nodes, rounded up. Defaults to 20%.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')",message="Give a number, or a share from 0% to 100%"
	MaxTainted *intstr.IntOrString `json:"maxTainted,omitempty"`

	// How often a node attests. One that misses three is silent. Defaults to 360.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3600
	HeartbeatSeconds int32 `json:"heartbeatSeconds,omitempty"`

	// How long a kubelet's certificate lasts. None can be revoked. Defaults to 86400, a day.
	// +optional
	// +kubebuilder:validation:Minimum=600
	CertificateSeconds int32 `json:"certificateSeconds,omitempty"`

	// The API server's URL as nodes see it, for "tec-agent kubeconfig".
	// +optional
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:Pattern=`^https://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?/?$`
	APIServer string `json:"apiServer,omitempty"`

	// The networks of the nodes' own addresses, as CIDRs. A kubelet's serving certificate may name no other
	// address. Leave out the addresses of Services and load balancers.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:Format=cidr
	AddressRanges []string `json:"addressRanges,omitempty"`

	// The DNS domains of the nodes' own names, such as nodes.example.com. A serving certificate's name
	// has no dot, or is directly in one of these.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9-]+(\.[a-z0-9-]+)*$`
	Domains []string `json:"domains,omitempty"`
}

// ExemptLabels is never empty.
func (n Nodes) ExemptLabels() []string {
	if len(n.Exempt) == 0 {
		return []string{"node-role.kubernetes.io/control-plane"}
	}
	return n.Exempt
}

// Heartbeat is the time between two.
func (n Nodes) Heartbeat() time.Duration {
	return time.Duration(cmp.Or(n.HeartbeatSeconds, 360)) * time.Second
}

// Silence is how long a node may go unheard.
func (n Nodes) Silence() time.Duration { return 3 * n.Heartbeat() }

// CertificateLifetime is in seconds.
func (n Nodes) CertificateLifetime() int32 { return cmp.Or(n.CertificateSeconds, 86400) }

// TaintLimit is how many of so many Nodes may be tainted.
func (n Nodes) TaintLimit(of int) int {
	limit, _ := intstr.GetScaledValueFromIntOrPercent(cmp.Or(n.MaxTainted, new(intstr.FromString("20%"))), of, true) // the API has checked it
	return limit
}

// NodesStatus is there for as long as a Node may have our labels or taints. The admission policies read it.
type NodesStatus struct {
	// The operator's name at the API server, which alone may approve a kubelet's request for a certificate.
	Approver string `json:"approver"`

	// The Nodes that have one of the exempt labels.
	// +optional
	// +listType=atomic
	Exempt []string `json:"exempt,omitempty"`

	// How many of the other Nodes are in each state.
	// +optional
	// +mapType=atomic
	States map[NodeState]int32 `json:"states,omitempty"`
}

// NodeState is what attestation says of a Node.
type NodeState string

// The states.
const (
	// NodePassing attests, and its boot is approved.
	NodePassing NodeState = "passing"
	// NodeFailing is revoked, or has shown something that is not approved.
	NodeFailing NodeState = "failing"
	// NodeSilent has stopped attesting.
	NodeSilent NodeState = "silent"
	// NodeUnlocked has no agent that attests, and the boot that last got its key is approved.
	NodeUnlocked NodeState = "unlocked"
	// NodeUnlinked has no Machine.
	NodeUnlinked NodeState = "unlinked"
)

// NodeStates lists them.
var NodeStates = []NodeState{NodePassing, NodeFailing, NodeSilent, NodeUnlocked, NodeUnlinked}

// What we put on a Node. No kubelet can change any of it.
const (
	nodeLabels = "tec.node-restriction.kubernetes.io/"
	// AttestedLabel is "true" on a Node that passed when it last attested.
	AttestedLabel = nodeLabels + "attested"
	// NodeStateLabel holds a NodeState.
	NodeStateLabel = nodeLabels + "state"
	// NodeImageLabel names the ApprovedImage that it runs.
	NodeImageLabel = nodeLabels + "image"
	// UnattestedTaint has no value when a kubelet registers with it. Ours has a NodeState.
	UnattestedTaint = Group + "/unattested"
)

// ExemptGroup is the way in for an emergency, and for a new node of the control plane. Its members may approve a
// kubelet's request, and their own requests get ordinary approval. A bootstrap token can be given this group.
const ExemptGroup = "system:bootstrappers:tec-exempt"

// Heartbeat is what a running node's attestations have shown beyond its boot.
//
// +structType=atomic
type Heartbeat struct {
	// The attestation key that ResetCount is of.
	// +optional
	Key Fingerprint `json:"key,omitempty"`

	// The highest count of resets that its TPM has quoted. A TPM may add a constant to it.
	ResetCount int64 `json:"resetCount"`

	// Why the last heartbeat was refused, unless lastBoot and the policy show that.
	// +optional
	Reason Reason `json:"reason,omitempty"`

	// The refusal's text.
	// +optional
	Message string `json:"message,omitempty"`
}

// The condition that a cluster object has while spec.nodes.mode is set, and the reasons for a Node's state.
const (
	// NodesAttested is true while every Node that is not exempt passes.
	NodesAttested     ConditionType = "NodesAttested"
	ReasonAllPass     Reason        = "AllPass"
	ReasonSomeFail    Reason        = "NodesNotAttested"
	ReasonRolesNeeded Reason        = "RolesNeeded"

	ReasonAttested     Reason = "Attested"
	ReasonSilent       Reason = "Silent"
	ReasonNoMachine    Reason = "NoMachine"
	ReasonNotVouched   Reason = "NotVouchedFor"
	ReasonWrongVolume  Reason = "WrongVolume"
	ReasonRolledBack   Reason = "TPMRolledBack"
	ReasonNameRefused  Reason = "NodeNameRefused"
	ReasonServingWaits Reason = "ServingCertificateWaits"
)
