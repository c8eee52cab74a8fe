// Package manifests is the one source of what installs the operator.
package manifests

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	k8syaml "k8s.io/apimachinery/pkg/util/yaml"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	rbacv1ac "k8s.io/client-go/applyconfigurations/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/internal/install/component"
)

//go:embed crds/*.yaml
var crds embed.FS

const healthPort = 8081

// Name is the chart's and the bundle's, and labels all that is installed in the namespace.
const Name = "tec-operator"

// CRDs returns the CustomResourceDefinitions as a YAML stream.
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

// Object is one manifest.
type Object = *unstructured.Unstructured

// Parts are the namespaced objects of an install, in the groups that installers
// treat differently.
type Parts struct {
	Operator       Object
	OperatorAccess []Object
	// ServerAccess is for the pods that the operator makes, which outlive it.
	ServerAccess []Object
	// People are the Roles that an administrator binds.
	People          []Object
	Budget          Object
	NetworkPolicies []Object
	// Guard is in no namespace, and stays for as long as the keys do.
	Guard []Object
	// Nodes are the roles and policies that spec.nodes.mode needs. No install has them unless asked.
	Nodes []Object
}

// For returns the parts of an install of one image in one namespace.
func For(namespace, image string) (Parts, error) {
	var errs []error
	object := func(configuration runtime.ApplyConfiguration) Object {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(configuration)
		errs = append(errs, err)
		o := &unstructured.Unstructured{Object: fields}
		o.SetLabels(labels.Merge(o.GetLabels(), labels.Set{"app.kubernetes.io/part-of": Name}))
		return o
	}
	p := Parts{
		Operator: object(operator(namespace, image)),
		People:   []Object{object(viewer(namespace)), object(approver(namespace)), object(admin(namespace))},
		Budget:   object(brokerBudget(namespace)),
	}
	for _, configuration := range RBAC(namespace) {
		if o := object(configuration); o.GetName() == component.OperatorName {
			p.OperatorAccess = append(p.OperatorAccess, o)
		} else {
			p.ServerAccess = append(p.ServerAccess, o)
		}
	}
	for _, policy := range networkPolicies(namespace) {
		p.NetworkPolicies = append(p.NetworkPolicies, object(policy))
	}
	for _, policy := range guard(namespace) {
		p.Guard = append(p.Guard, object(policy))
	}
	for _, configuration := range nodes(namespace) {
		p.Nodes = append(p.Nodes, object(configuration))
	}
	return p, errors.Join(errs...)
}

// Namespace is the manifest of a namespace.
func Namespace(name string) Object {
	o := &unstructured.Unstructured{}
	o.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	o.SetName(name)
	return o
}

// Install returns the CRDs, the namespace and all the parts as a YAML stream.
func Install(namespace, image string) ([]byte, error) {
	definitions, err := CRDs()
	if err != nil {
		return nil, err
	}
	p, err := For(namespace, image)
	if err != nil {
		return nil, err
	}
	rest, err := YAML(slices.Concat([]Object{Namespace(namespace)}, p.namespaced(), p.Guard)...)
	return append(definitions, rest...), err
}

func (p Parts) namespaced() []Object {
	return slices.Concat(p.OperatorAccess, p.ServerAccess, p.People, p.NetworkPolicies, []Object{p.Budget, p.Operator})
}

// Objects are those of Install. Without an operator, they are the CRDs, the namespace and the guard.
func Objects(namespace, image string, operator bool) (objects []Object, _ error) {
	definitions, err := CRDs()
	if err != nil {
		return nil, err
	}
	for stream := k8syaml.NewYAMLToJSONDecoder(bytes.NewReader(definitions)); ; {
		o := &unstructured.Unstructured{}
		if err := stream.Decode(&o.Object); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		} else if o.Object != nil {
			objects = append(objects, o)
		}
	}
	p, err := For(namespace, image)
	if objects = slices.Concat(objects, []Object{Namespace(namespace)}, p.Guard); operator {
		objects = append(objects, p.namespaced()...)
	}
	return objects, err
}

// YAML writes objects as a stream.
func YAML(objects ...Object) ([]byte, error) {
	var out []byte
	for _, object := range objects {
		encoded, err := yaml.Marshal(object)
		if err != nil {
			return nil, err
		}
		out = append(append(out, "---\n"...), encoded...)
	}
	return out, nil
}

// RBAC returns a ServiceAccount, a Role and a RoleBinding for each component. One
// with no rule gets just the account, and no token.
func RBAC(namespace string) []runtime.ApplyConfiguration {
	var objects []runtime.ApplyConfiguration
	for _, r := range roles() {
		if len(r.rules) == 0 {
			objects = append(objects, corev1ac.ServiceAccount(r.account, namespace).WithAutomountServiceAccountToken(false))
			continue
		}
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
	app := map[string]string{"app": name}
	container := component.Container(name, image, "operator", fmt.Sprint("--health-addr=:", healthPort), fmt.Sprint("--metrics-addr=:", component.MetricsPort)).
		WithPorts(corev1ac.ContainerPort().WithName("metrics").WithContainerPort(component.MetricsPort))
	for _, server := range component.Servers {
		container.WithEnv(corev1ac.EnvVar().WithName(server.ImageVariable).WithValue(image))
	}
	container.WithEnv(corev1ac.EnvVar().WithName(component.MeasureImageVariable).WithValue(image))
	return appsv1ac.Deployment(name, namespace).WithLabels(app).WithSpec(appsv1ac.DeploymentSpec().
		WithReplicas(1).
		WithSelector(metav1ac.LabelSelector().WithMatchLabels(app)).
		WithTemplate(corev1ac.PodTemplateSpec().WithLabels(app).WithSpec(corev1ac.PodSpec().
			WithServiceAccountName(name).
			WithContainers(component.WithProbes(container, healthPort, corev1.URISchemeHTTP)))))
}
