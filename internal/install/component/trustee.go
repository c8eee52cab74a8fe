package component

import "github.com/tecoperator/tec-operator/api/v1alpha1"

// Trustee runs in the broker's Deployment, from this image unless the variable is set.
const (
	TrusteeImageVariable = "RELATED_IMAGE_TRUSTEE"
	TrusteeImage         = "ghcr.io/confidential-containers/key-broker-service:built-in-as-v0.21.0"
)

// A Trustee pod says itself how it is reached, since it can outlive the spec that it
// was made from.
const (
	// TrusteeTLSVolume is the Secret with its certificate and CA, if it serves TLS.
	TrusteeTLSVolume = "tec-tls"
	// TrusteeServerNameAnnotation is the name to expect in that certificate.
	TrusteeServerNameAnnotation = v1alpha1.Group + "/server-name"
)
