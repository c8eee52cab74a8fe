// Package component describes the three servers. The names are upstream's: nodes
// hold the broker's address for life, and a Deployment's selector cannot change.
package component

import (
	"cmp"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Paths inside a pod.
const (
	Binary = "/usr/bin/tec"
	TLSDir = "/etc/tls"
	// CADir holds SECRET/ca.crt for each TLS Secret that nodes must trust.
	CADir = "/etc/tec/ca"
)

// OperatorName is the operator's Deployment, container and ServiceAccount.
const OperatorName = "trusted-cluster-operator"

// Measure is the ServiceAccount and the app label of a measurement Job's pod, and
// MeasureImageVariable chooses its image.
const (
	Measure              = "tec-measure"
	MeasureImageVariable = "RELATED_IMAGE_COMPUTE_PCRS"
)

// MetricsPort is where every pod of ours serves /metrics.
const MetricsPort = 9090

// Server is one of the three.
type Server struct {
	// Command is the verb of tec that runs it.
	Command                                       string
	Deployment, Container, App, Service, PortName string
	ServiceAccount                                string
	// ImageVariable chooses its image.
	ImageVariable string
	// Port is where it listens in a pod, and the default for its Service.
	Port     int32
	Replicas int32

	settings func(v1alpha1.TrustedExecutionClusterSpec) (port int32, secret string)
}

// The servers.
var (
	Broker = &Server{
		Command: "broker", Deployment: "trustee-deployment", Container: "kbs", App: "kbs",
		Service: "kbs-service", PortName: "kbs-port", ServiceAccount: "tec-broker",
		ImageVariable: "RELATED_IMAGE_BROKER", Port: 8080, Replicas: 2,
		settings: func(s v1alpha1.TrustedExecutionClusterSpec) (int32, string) { return s.TrusteeKbsPort, s.TrusteeSecret },
	}
	Register = &Server{
		Command: "register-server", Deployment: "register-server", Container: "register-server", App: "register-server",
		Service: "register-server", PortName: "register-server-port", ServiceAccount: "tec-register-server",
		ImageVariable: "RELATED_IMAGE_REGISTRATION_SERVER", Port: 8000, Replicas: 1,
		settings: func(s v1alpha1.TrustedExecutionClusterSpec) (int32, string) {
			return s.RegisterServerPort, s.RegisterServerSecret
		},
	}
	AKRegister = &Server{
		Command: "attestation-key-register", Deployment: "attestation-key-register", Container: "attestation-key-register",
		App: "attestation-key-register", Service: "attestation-key-register", PortName: "http",
		ServiceAccount: "tec-attestation-key-register",
		ImageVariable:  "RELATED_IMAGE_ATTESTATION_KEY_REGISTER", Port: 8001, Replicas: 1,
		settings: func(s v1alpha1.TrustedExecutionClusterSpec) (int32, string) {
			return s.AttestationKeyRegisterPort, s.AttestationKeyRegisterSecret
		},
	}

	Servers = []*Server{Broker, Register, AKRegister}
)

// Labels select the server's pods.
func (s *Server) Labels() map[string]string { return map[string]string{"app": s.App} }

// ServicePort is the port that the cluster object asks for.
func (s *Server) ServicePort(spec v1alpha1.TrustedExecutionClusterSpec) int32 {
	port, _ := s.settings(spec)
	return cmp.Or(port, s.Port)
}

// OwnSecret is the TLS Secret that the cluster object names, if any.
func (s *Server) OwnSecret(spec v1alpha1.TrustedExecutionClusterSpec) string {
	_, secret := s.settings(spec)
	return secret
}

// TLSSecret names the certificate that new nodes are told to expect, or is "" for plain HTTP.
func (s *Server) TLSSecret(spec v1alpha1.TrustedExecutionClusterSpec) string {
	secret := s.OwnSecret(spec)
	if secret == "" && spec.ManagesTLS(s == Broker) {
		return s.ManagedSecret()
	}
	return secret
}

// ServedSecret is TLSSecret, but for a broker that has been taken off managed TLS: it keeps
// its certificate, for the nodes that use it.
func (s *Server) ServedSecret(c *v1alpha1.TrustedExecutionCluster) string {
	secret := s.TLSSecret(c.Spec)
	if secret == "" && s == Broker && c.Status.CAFingerprint != "" {
		return s.ManagedSecret()
	}
	return secret
}

// Scheme is how new nodes are told to reach the broker.
func Scheme(spec v1alpha1.TrustedExecutionClusterSpec) v1alpha1.Scheme {
	if Broker.TLSSecret(spec) == "" {
		return v1alpha1.HTTP
	}
	return v1alpha1.HTTPS
}

// ManagedSecret is the one that managed TLS keeps for the server.
func (s *Server) ManagedSecret() string { return "tec-tls-" + s.Command }

// Secrets of the cluster's own, which no Machine's id may name.
const (
	// CASecret holds the CA of managed TLS.
	CASecret = "tec-ca"
	// SignerSecret holds the key that signs backups.
	SignerSecret = "tec-backup-signer" //nolint:gosec // a name
	// SessionSecret holds the key that the broker's replicas share.
	SessionSecret = "tec-session-key" //nolint:gosec // a name
	// TrusteeSecret holds the keys of Trustee's admin API.
	TrusteeSecret = "trustee-auth" //nolint:gosec // a name
	// ChallengeSecret holds the key that the replicas of attestation-key-register share.
	ChallengeSecret = "tec-challenge-key" //nolint:gosec // a name
	// ProxySecret holds the operator's proxy variables, for the broker.
	ProxySecret = "tec-broker-env" //nolint:gosec // a name
)

// JoinTokens is the ConfigMap that holds them.
const JoinTokens = "tec-join-tokens" //nolint:gosec // a name

// RandomKeyField is the entry of SignerSecret, SessionSecret and ChallengeSecret.
const RandomKeyField = "key"

// FormatFlag is given to each server's pod. Release 0.1.0 exits on this flag, so a pod that has it cannot be
// reading the annotations of format 1, whichever image it names.
const FormatFlag = "typed-state"

// OwnsSecret reports whether that name is one of those, or a managed certificate's.
func OwnsSecret(name string) bool {
	return slices.Contains([]string{CASecret, SignerSecret, SessionSecret, TrusteeSecret, ChallengeSecret, ProxySecret}, name) ||
		slices.ContainsFunc(Servers, func(s *Server) bool { return s.ManagedSecret() == name })
}

// User is a ServiceAccount's name at the API server.
func User(namespace, account string) string {
	return "system:serviceaccount:" + namespace + ":" + account
}
