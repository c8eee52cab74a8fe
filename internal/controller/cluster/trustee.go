package cluster

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Paths inside a Trustee pod.
const (
	trusteeBinary    = "/usr/local/bin/kbs"
	trusteeConfigDir = "/etc/kbs"
	trusteeKeyDir    = "/opt/trustee/keys"
)

// inputsAnnotation rolls the pods when a file changes that Trustee reads only once.
const inputsAnnotation = v1alpha1.Group + "/inputs"

const nonRootUser = 65532

func (r *reconciler) deploysTrustee(c *kube.Cluster) bool {
	return c.Spec.KeyBroker == v1alpha1.TrusteeBroker && !r.Embedded
}

// applyTrustee makes what any Trustee needs, and deploys ours if told to. The
// Secret and the ConfigMap stay after a switch back: the last pods still mount them, and
// a Trustee elsewhere may trust the admin key.
func (r *reconciler) applyTrustee(ctx context.Context, p *kube.Pass, c *kube.Cluster, deploy bool) error {
	if !c.Spec.UsesTrustee() {
		return nil
	}
	auth, err := applyTrusteeAuth(ctx, p, c)
	if err != nil || !deploy {
		return err
	}
	settings := trustee.Config{Listen: fmt.Sprint(":", component.Broker.Port), Audience: trustee.PodAudience, KeyDir: trusteeKeyDir}
	if component.Broker.TLSSecret(c.Spec) != "" {
		settings.TLSDir = component.TLSDir
	}
	config, err := settings.TOML()
	if err != nil {
		return err
	}
	have, data := &appsv1.Deployment{}, &corev1.ConfigMap{}
	if _, err := p.Get(ctx, component.Broker.Deployment, have); err != nil {
		return err
	}
	err = applyChild(ctx, p, c, trustee.ConfigMap, data, corev1ac.ExtractConfigMap, func() *corev1ac.ConfigMapApplyConfiguration {
		return corev1ac.ConfigMap(trustee.ConfigMap, c.Namespace).WithLabels(kube.RoleLabels(v1alpha1.RoleTrustee)).
			WithData(oldEntries(data, have)).WithData(map[string]string{trustee.ConfigField: config})
	})
	if err != nil {
		return err
	}
	// Trustee reads its certificate once, so a new one takes a new pod.
	tls := &corev1.Secret{}
	if settings.TLSDir != "" {
		if _, err := p.Get(ctx, component.Broker.TLSSecret(c.Spec), tls); err != nil {
			return err
		}
	}
	template, err := r.trusteePod(c, config+string(tls.Data[corev1.TLSCertKey]), auth)
	if err != nil {
		return err
	}
	have = &appsv1.Deployment{}
	return applyChild(ctx, p, c, component.Broker.Deployment, have, appsv1ac.ExtractDeployment, func() *appsv1ac.DeploymentApplyConfiguration {
		d := r.deployment(c, component.Broker, have)
		// It is placed and stopped as the built-in broker is.
		builtin := d.Spec.Template.Spec
		template.Spec.TopologySpreadConstraints, template.Spec.Containers[0].Lifecycle = builtin.TopologySpreadConstraints, builtin.Containers[0].Lifecycle
		if d.Spec.WithTemplate(template); d.Spec.Replicas != nil {
			d.Spec.WithReplicas(1) // its pods share no sessions
		}
		return d
	})
}

// applyTrusteeAuth keeps the keys that the Secret has, as an inherited one does.
func applyTrusteeAuth(ctx context.Context, p *kube.Pass, c *kube.Cluster) (map[string][]byte, error) {
	have := &corev1.Secret{}
	if _, err := p.Get(ctx, trustee.AuthSecret, have); err != nil {
		return nil, err
	}
	auth, err := trustee.CompleteAuth(have.Data)
	if err != nil {
		return nil, err
	}
	want := corev1ac.Secret(trustee.AuthSecret, c.Namespace).WithLabels(kube.RoleLabels(v1alpha1.RoleTrustee)).WithData(auth).
		WithAnnotations(map[string]string{v1alpha1.ClusterUIDAnnotation: string(c.UID)}).
		WithOwnerReferences(kube.ApplyRef(kube.RefTo(c, have)))
	if have.UID == "" {
		// An apply that creates ignores this. If the Secret has just appeared, it conflicts.
		want.WithResourceVersion("1")
	}
	return auth, kube.Apply(ctx, p, c, have, want, corev1ac.ExtractSecret)
}

func (r *reconciler) trusteePod(c *kube.Cluster, files string, auth map[string][]byte) (*corev1ac.PodTemplateSpecApplyConfiguration, error) {
	token, err := trustee.ProbeToken(auth)
	if err != nil {
		return nil, err
	}
	server := component.Broker
	container := component.Container(server.Container, r.TrusteeImage, "--config-file", path.Join(trusteeConfigDir, trustee.ConfigField)).
		WithEnv(corev1ac.EnvVar().WithName("RUST_LOG").WithValue("warn")).
		WithPorts(corev1ac.ContainerPort().WithContainerPort(server.Port).WithProtocol(corev1.ProtocolTCP))
	container.Command = []string{trusteeBinary}
	container.SecurityContext.WithRunAsUser(trusteeUser())
	pod := corev1ac.PodSpec().WithServiceAccountName(server.ServiceAccount).WithAutomountServiceAccountToken(false)
	mount := func(at string, volume *corev1ac.VolumeApplyConfiguration) {
		pod.WithVolumes(volume)
		container.WithVolumeMounts(corev1ac.VolumeMount().WithName(*volume.Name).WithMountPath(at).WithReadOnly(true))
	}
	mount(trusteeConfigDir, corev1ac.Volume().WithName(trustee.ConfigMap).WithConfigMap(corev1ac.ConfigMapVolumeSource().WithName(trustee.ConfigMap)))
	keys := corev1ac.SecretVolumeSource().WithSecretName(trustee.AuthSecret)
	for _, field := range []string{trustee.AdminPublicField, trustee.SignerKeyField, trustee.SignerCertField} {
		keys.WithItems(corev1ac.KeyToPath().WithKey(field).WithPath(field))
	}
	mount(trusteeKeyDir, corev1ac.Volume().WithName(trustee.AuthSecret).WithSecret(keys))

	inputs := boot.Sum(slices.Concat([]byte(files), auth[trustee.AdminPublicField], auth[trustee.SignerCertField]))
	annotations, scheme := map[string]string{inputsAnnotation: string(inputs)}, corev1.URISchemeHTTP
	if secret := component.Broker.TLSSecret(c.Spec); secret != "" {
		mount(component.TLSDir, corev1ac.Volume().WithName(component.TrusteeTLSVolume).WithSecret(corev1ac.SecretVolumeSource().WithSecretName(secret)))
		annotations[component.TrusteeServerNameAnnotation], scheme = brokerHost(c), corev1.URISchemeHTTPS
	}
	// The probe asks Trustee itself whether it has been filled, so a container that restarts
	// is not Ready, whether or not the operator is there to notice.
	component.WithProbes(container, server.Port, scheme).ReadinessProbe.WithPeriodSeconds(2).HTTPGet.
		WithPath(trustee.ReadyPath).WithHTTPHeaders(corev1ac.HTTPHeader().WithName("Authorization").WithValue("Bearer " + token))
	return corev1ac.PodTemplateSpec().WithLabels(labels(server)).WithLabels(kube.RoleLabels(v1alpha1.RoleTrustee)).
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

// trusteeGaps lists, for Hardened, what holds for the built-in broker alone.
func trusteeGaps(spec v1alpha1.TrustedExecutionClusterSpec) []string {
	if !spec.UsesTrustee() {
		return nil
	}
	gaps := []string{
		"Trustee reads no event log, so it holds no node to one, and bootPolicy.kernelArguments, grubFiles and ukiExtensions have no effect there",
		"Trustee alone checks a quote's form and its choice of registers",
		"Trustee's releases and refusals are not recorded on Machines, and a refusal does not say why",
		"a Trustee that the operator cannot reach serves on, with no time limit, without learning of revocations",
	}
	if spec.Enrollment.Mode != v1alpha1.EnrollManual {
		gaps = append(gaps, "with a Trustee, a Machine that has an approved attestation key neither expires nor counts towards --max-pending, "+
			"so whoever may enrol can add Machines without limit (enrollment.mode)")
	}
	if spec.TrusteeWaivesEventLog {
		gaps = append(gaps, "Machines that are held to an event log can get their keys from Trustee without one (trusteeWaivesEventLog)")
	}
	if spec.KeyBroker == v1alpha1.TrusteeBroker && component.Broker.TLSSecret(spec) == "" {
		gaps = append(gaps, "disk keys and admin tokens cross the pod network to Trustee unencrypted (trusteeSecret)")
	}
	if len(spec.ExternalTrustees) > 0 {
		gaps = append(gaps, "whoever runs an external Trustee has the disk keys, and its config is not checked")
	}
	return gaps
}
