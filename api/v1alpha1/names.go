package v1alpha1

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Finalizers. All but the first two have upstream's names, so that they
// are released on inherited objects.
const (
	ClusterFinalizer              = Group + "/uninstall"
	RetainFinalizer               = Group + "/retain"
	MachineFinalizer              = "finalizer.machine." + Group
	ApprovedImageFinalizer        = "finalizer.approved-image." + Group
	AttestationKeySecretFinalizer = Group + "/attestationkey-secret-finalizer"
)

// Labels and annotations.
const (
	// PendingLabel marks a Machine whose key has never left the cluster. The
	// registration server sets it, and the broker removes it before the first
	// release. Only such a Machine can expire.
	PendingLabel = Group + "/pending"

	// RoleLabel is on each Secret, ConfigMap and Lease of ours, and holds a Role.
	RoleLabel = Group + "/role"

	// ClusterUIDLabel is written with each reference to a cluster object. An object that
	// has it but lacks the reference was orphaned. Read it with AdoptedBy.
	ClusterUIDLabel = Group + "/cluster-uid"

	// BrokerSchemeAnnotation is of format 1, on the Secret with the session key. It is the scheme of the Machines
	// from that time, which have none in their state.
	BrokerSchemeAnnotation = Group + "/broker-scheme"
)

// Role says what such an object is for.
type Role string

// The values of RoleLabel.
const (
	RoleDiskKey        Role = "disk-key"
	RoleAttestationKey Role = "attestation-key"
	RoleSessionKey     Role = "session-key"
	RoleChallengeKey   Role = "challenge-key"
	RoleProxy          Role = "proxy"
	RoleCA             Role = "ca"
	RoleCertificate    Role = "certificate"
	RoleProjection     Role = "projection"
	RoleJoinTokens     Role = "join-tokens"
	RoleHeartbeat      Role = "heartbeat"
	RoleBackupSigner   Role = "backup-signer"
	// RoleRetainedKey holds a deleted disk key. RoleRetained holds a deleted CA or backup
	// signer, or the note that a disk key was erased.
	RoleRetainedKey Role = "retained-key"
	RoleRetained    Role = "retained"
)

// DefaultNamespace is where the operator is installed unless told otherwise.
const DefaultNamespace = "trusted-execution-clusters"

// EnrollManager is the field manager of the registration servers.
const EnrollManager = "tec-enroll"

// Older orders objects by age, and by name within one second.
func Older[O metav1.Object](a, b O) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}
