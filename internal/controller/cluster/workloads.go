package cluster

import (
	"encoding/json"
	"fmt"
	"path"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

func service(c *kube.Cluster, server *component.Server) *corev1ac.ServiceApplyConfiguration {
	spec := corev1ac.ServiceSpec().WithSelector(server.Labels()).WithIPFamilyPolicy(corev1.IPFamilyPolicyPreferDualStack).
		WithPorts(corev1ac.ServicePort().WithName(server.PortName).WithProtocol(corev1.ProtocolTCP).
			WithPort(server.ServicePort(c.Spec)).WithTargetPort(intstr.FromInt32(server.Port)))
	if c.Spec.ServiceType != "" {
		spec.WithType(c.Spec.ServiceType)
	}
	return corev1ac.Service(server.Service, c.Namespace).WithLabels(server.Labels()).WithSpec(spec)
}

// endpointLag is how long a pod that is stopping serves on, until no Service sends to it.
const endpointLag = 3

func (r *reconciler) deployment(c *kube.Cluster, server *component.Server, have *appsv1.Deployment) *appsv1ac.DeploymentApplyConfiguration {
	container := component.Container(server.Container, r.Image(server), server.Command, "--namespace="+c.Namespace, "--"+component.FormatFlag,
		fmt.Sprint("--metrics-addr=:", component.MetricsPort)).
		WithPorts(corev1ac.ContainerPort().WithContainerPort(server.Port).WithProtocol(corev1.ProtocolTCP),
			corev1ac.ContainerPort().WithName("metrics").WithContainerPort(component.MetricsPort).WithProtocol(corev1.ProtocolTCP)).
		WithLifecycle(corev1ac.Lifecycle().WithPreStop(corev1ac.LifecycleHandler().WithSleep(corev1ac.SleepAction().WithSeconds(endpointLag))))
	// Spread if it can be, so that a cluster of one node still runs every replica.
	pod := corev1ac.PodSpec().WithServiceAccountName(server.ServiceAccount).
		WithTopologySpreadConstraints(corev1ac.TopologySpreadConstraint().WithTopologyKey(corev1.LabelHostname).WithMaxSkew(1).
			WithWhenUnsatisfiable(corev1.ScheduleAnyway).WithLabelSelector(metav1ac.LabelSelector().WithMatchLabels(server.Labels())))
	mount := func(volume, at string, source *corev1ac.SecretVolumeSourceApplyConfiguration) {
		pod.WithVolumes(corev1ac.Volume().WithName(volume).WithSecret(source))
		container.WithVolumeMounts(corev1ac.VolumeMount().WithName(volume).WithMountPath(at).WithReadOnly(true))
	}

	scheme := corev1.URISchemeHTTP
	if secret := server.ServedSecret(c); secret != "" {
		scheme = corev1.URISchemeHTTPS
		mount("tec-tls", component.TLSDir, corev1ac.SecretVolumeSource().WithSecretName(secret))
		container.WithArgs("--cert-path="+path.Join(component.TLSDir, corev1.TLSCertKey), "--key-path="+path.Join(component.TLSDir, corev1.TLSPrivateKeyKey))
	}
	container.WithArgs(r.Limits.Args(server != component.Broker)...)
	switch server {
	case component.Broker:
		container.WithArgs("--max-stale=" + r.BrokerMaxStale.String())
	case component.Register:
		// Mounted, so that this server needs no right to read Secrets.
		container.WithArgs("--ca-dir=" + component.CADir)
		mounted := map[string]bool{"": true}
		for i, secret := range []string{component.Broker.TLSSecret(c.Spec), component.AKRegister.TLSSecret(c.Spec)} {
			if !mounted[secret] {
				mounted[secret] = true
				mount(fmt.Sprint("tec-ca-", i), path.Join(component.CADir, secret),
					corev1ac.SecretVolumeSource().WithSecretName(secret).WithItems(corev1ac.KeyToPath().WithKey("ca.crt").WithPath("ca.crt")))
			}
		}
	}

	spec := appsv1ac.DeploymentSpec().
		WithSelector(metav1ac.LabelSelector().WithMatchLabels(server.Labels())).
		WithTemplate(corev1ac.PodTemplateSpec().WithLabels(server.Labels()).
			WithSpec(pod.WithContainers(component.WithProbes(container, server.Port, scheme))))
	if !scaledByAnother(have) {
		spec.WithReplicas(server.Replicas)
	}
	return appsv1ac.Deployment(server.Deployment, c.Namespace).WithLabels(server.Labels()).WithSpec(spec)
}

// scaledByAnother reports whether a person or an autoscaler has set the replicas.
func scaledByAnother(d *appsv1.Deployment) bool {
	for _, entry := range d.ManagedFields {
		var fields struct {
			Spec map[string]json.RawMessage `json:"f:spec"`
		}
		if entry.Manager != string(kube.OperatorManager) && entry.FieldsV1 != nil &&
			json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && fields.Spec["f:replicas"] != nil {
			return true
		}
	}
	return false
}
