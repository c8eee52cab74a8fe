package v1alpha1

import (
	"fmt"
	"math"
	"time"
)

// The condition of a Machine that was asked to rotate its key, and its reasons.
const (
	// KeyRotated is true once the node uses the generation that the spec asks for.
	KeyRotated           ConditionType = "KeyRotated"
	ReasonRotated        Reason        = "Rotated"
	ReasonAwaitingNode   Reason        = "AwaitingNode"
	ReasonAwaitingBackup Reason        = "AwaitingBackup"
	ReasonStockNode      Reason        = "StockNode"
	ReasonTrusteeInUse   Reason        = "TrusteeInUse"
	ReasonNextKeyLost    Reason        = "NextKeyLost"
)

// KeyGeneration numbers a Machine's disk keys. Its first is 0, and later ones need not be consecutive.
//
// +kubebuilder:validation:Minimum=0
type KeyGeneration int32

// GenerationAt numbers a key by the seconds since 2026. A cluster that has been restored or rolled
// back does not know which numbers it has used, but it has used none that lies in the future.
func GenerationAt(t time.Time) KeyGeneration {
	return KeyGeneration(min(max(t.Unix()-time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC).Unix(), 0), math.MaxInt32)) //nolint:gosec // clamped
}

// Secret names the Secret that holds this key of a Machine.
func (g KeyGeneration) Secret(machineID string) string {
	if g == 0 {
		return machineID
	}
	return fmt.Sprintf("%s.key-%d", machineID, g)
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

// NextKeyBackedUp reports whether a backup holds the staged key.
func (m *Machine) NextKeyBackedUp() bool {
	return m.Status.NextKey != nil && m.Status.NextKey.Checksum == m.Status.BackedUpKey
}
