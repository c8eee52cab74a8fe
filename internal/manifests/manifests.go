// Package manifests is the one source of what installs the operator.
package manifests

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	rbacv1ac "k8s.io/client-go/applyconfigurations/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/internal/component"
)

//go:embed crds/*.yaml
var crds embed.FS

const (
	healthPort  = 8081
	metricsPort = 9090
)

// CRDs returns the four CustomResourceDefinitions as a YAML stream.
func CRDs() ([]byte, error) {
	var out bytes.Buffer
	err := fs.WalkDir(crds, "crds", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := crds.ReadFile(name)
		out.Write(content)
		return err
	})
	return out.Bytes(), err
}

// Install returns the CRDs, the namespace, the roles and the operator as a YAML stream.
func Install(namespace, image string) ([]byte, error) {
	out, err := CRDs()
	if err != nil {
		return nil, err
	}
	objects := append([]runtime.ApplyConfiguration{corev1ac.Namespace(namespace)}, RBAC(namespace)...)
	for _, object := range append(objects, operator(namespace, image)) {
		encoded, err := yaml.Marshal(object)
		if err != nil {
			return nil, err
		}
		out = append(append(out, "---\n"...), encoded...)
	}
	return out, nil
}

// RBAC returns a ServiceAccount, a Role and a RoleBinding for each component.
func RBAC(namespace string) []runtime.ApplyConfiguration {
	var objects []runtime.ApplyConfiguration
	for _, r := range roles() {
		objects = append(objects,
			corev1ac.ServiceAccount(r.account, namespace),
			rbacv1ac.Role(r.account, namespace).WithRules(r.rules...),
			rbacv1ac.RoleBinding(r.account, namespace).
				WithRoleRef(rbacv1ac.RoleRef().WithAPIGroup("rbac.authorization.k8s.io").WithKind("Role").WithName(r.account)).
				WithSubjects(rbacv1ac.Subject().WithKind("ServiceAccount").WithName(r.account).WithNamespace(namespace)))
	}
	return objects
}

func operator(namespace, image string) *appsv1ac.DeploymentApplyConfiguration {
	const name = component.OperatorName
	labels := map[string]string{"app": name}
	container := component.Container(name, image, "operator", fmt.Sprint("--health-addr=:", healthPort), fmt.Sprint("--metrics-addr=:", metricsPort)).
		WithPorts(corev1ac.ContainerPort().WithName("metrics").WithContainerPort(metricsPort))
	for _, server := range component.Servers {
		container.WithEnv(corev1ac.EnvVar().WithName(server.ImageVariable).WithValue(image))
	}
	return appsv1ac.Deployment(name, namespace).WithLabels(labels).WithSpec(appsv1ac.DeploymentSpec().
		WithReplicas(1).
		WithSelector(metav1ac.LabelSelector().WithMatchLabels(labels)).
		WithTemplate(corev1ac.PodTemplateSpec().WithLabels(labels).WithSpec(corev1ac.PodSpec().
			WithServiceAccountName(name).
			WithContainers(component.WithProbes(container, healthPort, corev1.URISchemeHTTP)))))
}
