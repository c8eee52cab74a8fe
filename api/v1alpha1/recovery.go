package v1alpha1

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Labels and annotations that keep keys from being lost.
const (
	// HoldsKeysLabel is on the cluster object while any released key exists. The guard reads it.
	HoldsKeysLabel = Group + "/holds-keys"

	// ConfirmDeleteAnnotation, set to "true", lets a deletion past the guard.
	ConfirmDeleteAnnotation = Group + "/confirm-delete"

	// BackupTimeAnnotation and BackupKeysAnnotation are on the cluster object. They hold the
	// time of the last backup, and a digest of which keys it had.
	BackupTimeAnnotation = Group + "/backup-time"
	BackupKeysAnnotation = Group + "/backup-keys"
)

// The condition of a Machine that was asked to rotate its key, and its reasons.
const (
	// KeyRotated is true once the node uses the generation that the spec asks for.
	KeyRotated         ConditionType = "KeyRotated"
	ReasonRotated      Reason        = "Rotated"
	ReasonAwaitingNode Reason        = "AwaitingNode"
	ReasonStockNode    Reason        = "StockNode"
	ReasonTrusteeInUse Reason        = "TrusteeInUse"
	ReasonNextKeyLost  Reason        = "NextKeyLost"
)

// ReasonRebound is a warning event about a Machine that was given to another TPM.
const ReasonRebound Reason = "Rebound"

// FallbackBroker is a broker outside the cluster, as "tec broker --snapshot" runs one.
type FallbackBroker struct {
	// Where nodes reach it: http://host[:port] or https://host[:port].
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:Pattern=`^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?/?$`
	URL string `json:"url"`

	// The certificates to trust for it, as PEM. The default is the CA of the cluster's broker.
	// +optional
	// +kubebuilder:validation:MaxLength=16384
	CA string `json:"ca,omitempty"`
}

// KeyGeneration numbers a Machine's disk keys. Its first is 0.
//
// +kubebuilder:validation:Minimum=0
type KeyGeneration int32

// Secret names the Secret that holds this key of a Machine.
func (g KeyGeneration) Secret(machineID string) string {
	if g == 0 {
		return machineID
	}
	return fmt.Sprintf("%s.key-%d", machineID, g)
}

// PastBinding is an attestation key that a Machine was bound to before.
type PastBinding struct {
	// The key.
	Fingerprint Fingerprint `json:"fingerprint"`

	// When another took its place.
	Until metav1.Time `json:"until"`

	// Who chose that other, if they used tec.
	// +optional
	ReplacedBy string `json:"replacedBy,omitempty"`
}

// CurrentGeneration is that of the key on record. A copy that has lost its status still knows it.
func (m *Machine) CurrentGeneration() KeyGeneration {
	if m.Status.Key != nil {
		return m.Status.Key.Generation
	}
	return m.State().ConfirmedKeyGeneration
}

// KeySecret names the Secret with the Machine's current key.
func (m *Machine) KeySecret() string { return m.CurrentGeneration().Secret(m.Spec.ID) }

// KeyRecords lists the keys that the Machine's disk may depend on, the oldest first.
func (m *Machine) KeyRecords() (records []KeyRecord) {
	for _, r := range []*KeyRecord{m.Status.Key, m.Status.NextKey} {
		if r != nil {
			records = append(records, *r)
		}
	}
	return records
}

// Released reports whether the Machine has a key that may have left the cluster.
func (m *Machine) Released() bool { return m.Status.Key != nil && !m.Pending() }
