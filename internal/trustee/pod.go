package trustee

import (
	"net/url"
	"os"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Trustee runs in the broker's Deployment, from this image unless the variable is set.
const (
	ImageVariable = "RELATED_IMAGE_TRUSTEE"
	Image         = "ghcr.io/confidential-containers/key-broker-service:built-in-as-v0.21.0"
)

// A Trustee pod says itself how it is reached, since it can outlive the spec that it was made from.
const (
	// TLSVolume is the Secret with its certificate and CA, if it serves TLS.
	TLSVolume = "tec-tls"
	// ServerNameAnnotation is the name to expect in that certificate.
	ServerNameAnnotation = v1alpha1.Group + "/server-name"
)

// Paths inside a Trustee pod.
const (
	trusteeBinary    = "/usr/local/bin/kbs"
	trusteeConfigDir = "/etc/kbs"
	PodKeyDir        = "/opt/trustee/keys"
)

// inputsAnnotation rolls the pods when a file changes that Trustee reads only once.
const inputsAnnotation = v1alpha1.Group + "/inputs"

const nonRootUser = 65532

// Pod runs Trustee in the broker's place. files are the config and the certificate, which it reads only once.
func Pod(c *kube.Cluster, image, files string, auth map[string][]byte) (*corev1ac.PodTemplateSpecApplyConfiguration, error) {
	token, err := ProbeToken(auth)
	if err != nil {
		return nil, err
	}
	server := component.Broker
	container := component.Container(server.Container, image, "--config-file", path.Join(trusteeConfigDir, ConfigField)).
		WithEnv(corev1ac.EnvVar().WithName("RUST_LOG").WithValue("warn")).
		WithPorts(corev1ac.ContainerPort().WithContainerPort(server.Port).WithProtocol(corev1.ProtocolTCP))
	container.Command = []string{trusteeBinary}
	container.SecurityContext.WithRunAsUser(trusteeUser())
	pod := corev1ac.PodSpec().WithServiceAccountName(server.ServiceAccount).WithAutomountServiceAccountToken(false)
	mount := func(at string, volume *corev1ac.VolumeApplyConfiguration) {
		pod.WithVolumes(volume)
		container.WithVolumeMounts(corev1ac.VolumeMount().WithName(*volume.Name).WithMountPath(at).WithReadOnly(true))
	}
	mount(trusteeConfigDir, corev1ac.Volume().WithName(ConfigMap).WithConfigMap(corev1ac.ConfigMapVolumeSource().WithName(ConfigMap)))
	keys := corev1ac.SecretVolumeSource().WithSecretName(AuthSecret)
	for _, field := range []string{AdminPublicField, SignerKeyField, SignerCertField} {
		keys.WithItems(corev1ac.KeyToPath().WithKey(field).WithPath(field))
	}
	mount(PodKeyDir, corev1ac.Volume().WithName(AuthSecret).WithSecret(keys))

	inputs := boot.Sum(slices.Concat([]byte(files), auth[AdminPublicField], auth[SignerCertField]))
	annotations, scheme := map[string]string{inputsAnnotation: string(inputs)}, corev1.URISchemeHTTP
	if secret := component.Broker.TLSSecret(c.Spec); secret != "" {
		mount(component.TLSDir, corev1ac.Volume().WithName(TLSVolume).WithSecret(corev1ac.SecretVolumeSource().WithSecretName(secret)))
		annotations[ServerNameAnnotation], scheme = brokerHost(c), corev1.URISchemeHTTPS
	}
	// The probe asks Trustee itself whether it has been filled, so a container that restarts
	// is not Ready, whether or not the operator is there to notice.
	component.WithProbes(container, server.Port, scheme).ReadinessProbe.WithPeriodSeconds(2).HTTPGet.
		WithPath(ReadyPath).WithHTTPHeaders(corev1ac.HTTPHeader().WithName("Authorization").WithValue("Bearer " + token))
	return corev1ac.PodTemplateSpec().WithLabels(server.Labels()).WithLabels(kube.RoleLabels(v1alpha1.RoleTrustee)).
		WithAnnotations(annotations).WithSpec(pod.WithContainers(container)), nil
}

// trusteeUser is needed because Trustee's image names none. The operator's own is one that
// the namespace allows, even where OpenShift assigns them.
func trusteeUser() int64 {
	if uid := os.Getuid(); uid > 0 {
		return int64(uid)
	}
	return nonRootUser
}

// brokerHost is the name that nodes expect in the broker's certificate.
func brokerHost(c *kube.Cluster) string {
	if address, err := pin.ParseAddress(c.Spec.PublicTrusteeAddr); err == nil {
		return (&url.URL{Host: address}).Hostname()
	}
	return component.Broker.Service + "." + c.Namespace + ".svc"
}
