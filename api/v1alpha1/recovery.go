package v1alpha1

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Recovery says how keys outlive a mistake, and the cluster itself.
//
// +kubebuilder:validation:XValidation:rule="!has(self.url) || (has(self.recipients) && size(self.recipients) > 0)",message="url needs recipients to encrypt the backups to"
// +kubebuilder:validation:XValidation:rule="!has(self.url) || !self.url.startsWith('s3:') || (has(self.endpoint) && has(self.credentialsSecret))",message="An s3:// url needs endpoint and credentialsSecret"
type Recovery struct {
	// age public keys. Backups are encrypted to them, and so is a copy of each node's disk
	// key, which tec-agent keeps in its LUKS header.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=4096
	// +kubebuilder:validation:items:Pattern=`^\s*age1[0-9a-z]+\s*$`
	Recipients []string `json:"recipients,omitempty"`

	// Where the operator stores a new backup after each change, and daily: s3://BUCKET[/PREFIX],
	// or file:///DIRECTORY in its pod. Give each cluster a place of its own.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^(s3://[^/\s]+(/.*)?|file:///.+)$`
	URL string `json:"url,omitempty"`

	// The S3 server, such as https://s3.eu-west-1.amazonaws.com.
	// +optional
	Endpoint ServerURL `json:"endpoint,omitempty"`

	// The bucket's region. Unset, the server is asked.
	// +optional
	Region string `json:"region,omitempty"`

	// A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and with ca.crt if the system
	// does not trust the server's CA.
	// +optional
	CredentialsSecret string `json:"credentialsSecret,omitempty"`

	// For how many days a deleted or replaced key is retained. Defaults to 30. Raising it
	// applies to keys that are retained already, and lowering it does not.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3650
	RetentionDays int32 `json:"retentionDays,omitempty"`

	// While this many keys are retained, no node can enrol. Defaults to 20000.
	// +optional
	// +kubebuilder:validation:Minimum=1
	MaxRetained int32 `json:"maxRetained,omitempty"`
}

// The defaults of a Recovery.
const (
	DefaultRetentionDays = 30
	DefaultMaxRetained   = 20000
)

// Retention is how long a key is retained.
func (r Recovery) Retention() time.Duration {
	return time.Duration(cmp.Or(r.RetentionDays, DefaultRetentionDays)) * 24 * time.Hour
}

// RetentionFull says why no node can enrol, or is nil.
func (c *TrustedExecutionCluster) RetentionFull() error {
	if n := c.Status.RetainedKeys; n >= cmp.Or(c.Spec.Recovery.MaxRetained, DefaultMaxRetained) {
		return fmt.Errorf(`%d keys are retained, which is the limit; an administrator must raise spec.recovery.maxRetained, or run "tec erase --retained"`, n)
	}
	return nil
}

// Signer is "ed25519:" and the public key, in hex, that signs a cluster's backups.
type Signer string

// StoredBackup is an automatic backup that has been read back.
type StoredBackup struct {
	// When the cluster looked like it.
	Time metav1.Time `json:"time"`
	// Its name under spec.recovery.url.
	Name string `json:"name"`
	// A digest of what a cold start takes from it. Empty if it lacks a lost key.
	// +optional
	Fleet string `json:"fleet,omitempty"`
	// A digest of everything whose change calls for a new backup.
	Inputs string `json:"inputs"`
}

// The condition of a cluster object that has spec.recovery.url, and its reasons.
const (
	// BackedUp is true while the last attempt at an automatic backup succeeded.
	BackedUp               ConditionType = "BackedUp"
	ReasonBackupStored     Reason        = "BackupStored"
	ReasonBackupFailed     Reason        = "BackupFailed"
	ReasonInvalidRecipient Reason        = "InvalidRecipient"
)

// Labels and annotations that keep keys from being lost.
const (
	// HoldsKeysLabel is on the cluster object while any released key exists, or is retained. The guard reads it.
	HoldsKeysLabel = Group + "/holds-keys"

	// ConfirmDeleteAnnotation, set to "true", lets a deletion past the guard.
	ConfirmDeleteAnnotation = Group + "/confirm-delete"

	// BackupTimeAnnotation and BackupKeysAnnotation are on the cluster object. They hold the
	// time of the last "tec backup", and a digest of what a cold start takes from it.
	BackupTimeAnnotation = Group + "/backup-time"
	BackupKeysAnnotation = Group + "/backup-keys"
)

// FallbackBroker is a broker outside the cluster, as "tec broker --snapshot" runs one.
type FallbackBroker struct {
	// Where nodes reach it: http://host[:port] or https://host[:port].
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:Pattern=`^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?$`
	URL string `json:"url"`

	// The certificates to trust for it, as PEM. The default is the CA of the cluster's broker.
	// +optional
	// +kubebuilder:validation:MaxLength=16384
	CA string `json:"ca,omitempty"`
}
