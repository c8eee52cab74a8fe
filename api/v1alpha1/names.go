package v1alpha1

// Finalizers. All but the cluster object's have upstream's names, so that they
// are released on inherited objects.
const (
	ClusterFinalizer              = Group + "/uninstall"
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

	// RoleLabel is on each Secret and ConfigMap of ours, and holds a Role.
	RoleLabel = Group + "/role"

	// ClusterUIDAnnotation is written with each reference to a cluster object.
	// An object that has it but lacks the reference was orphaned.
	ClusterUIDAnnotation = Group + "/cluster-uid"

	// BrokerSchemeAnnotation is on the Secret with the session key, and holds "http" or
	// "https": what nodes have been told. It outlives an orphaning delete.
	BrokerSchemeAnnotation = Group + "/broker-scheme"

	// GeneratedForAnnotation holds the UID of the Machine that a key was made for.
	GeneratedForAnnotation = Group + "/generated-for"

	// EventLogSinceAnnotation holds the time at which a Machine first got its key on
	// an event log. While it is there, the node cannot go without one. Only an
	// administrator removes it.
	EventLogSinceAnnotation = Group + "/event-log-since"

	// ClaimAnnotation is on an AttestationKey that waits, if a node filed it or its
	// Machine has turned it away. It holds a Claim.
	ClaimAnnotation = Group + "/claim"
)

// Role says what a Secret or ConfigMap of ours is for.
type Role string

// The values of RoleLabel.
const (
	RoleDiskKey        Role = "disk-key"
	RoleAttestationKey Role = "attestation-key"
	RoleSessionKey     Role = "session-key"
	RoleChallengeKey   Role = "challenge-key"
	RoleCA             Role = "ca"
	RoleCertificate    Role = "certificate"
	RoleProjection     Role = "projection"
)

// Claim says why an AttestationKey was left waiting.
type Claim string

// The values of ClaimAnnotation.
const (
	// ClaimEarly: its Machine was not there yet. It may still be the first key.
	ClaimEarly Claim = "early"
	// ClaimContested: its Machine was closed to it. Only an administrator binds it.
	ClaimContested Claim = "contested"
)

// DefaultNamespace is where the operator is installed unless told otherwise.
const DefaultNamespace = "trusted-execution-clusters"
