package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// Meta names an object in this namespace.
func (e *Env) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: e.Namespace}
}

// Image is an ApprovedImage. Like the other builders, it creates nothing.
func (e *Env) Image(name, reference string) *v1alpha1.ApprovedImage {
	return &v1alpha1.ApprovedImage{ObjectMeta: e.Meta(name), Spec: v1alpha1.ApprovedImageSpec{Image: reference}}
}

// Machine is the Machine with that id.
func (e *Env) Machine(id string) *v1alpha1.Machine {
	return &v1alpha1.Machine{ObjectMeta: e.Meta("machine-" + id), Spec: v1alpha1.MachineSpec{ID: id}}
}

// AttestationKey is an AttestationKey that claims the Machine id for the TPM.
func (e *Env) AttestationKey(name, id string, tpm *fixture.SoftTPM) *v1alpha1.AttestationKey {
	return &v1alpha1.AttestationKey{ObjectMeta: e.Meta(name), Spec: v1alpha1.AttestationKeySpec{PublicKey: tpm.PEM(), UUID: id}}
}

// Secret is an empty Secret.
func (e *Env) Secret(name string) *corev1.Secret { return &corev1.Secret{ObjectMeta: e.Meta(name)} }

// ConfigMap is an empty ConfigMap.
func (e *Env) ConfigMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: e.Meta(name)}
}

// Deployment is an empty Deployment.
func (e *Env) Deployment(name string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: e.Meta(name)}
}

// DecodeAll parses a stream of YAML or JSON manifests.
func DecodeAll(e *Env, manifests []byte) (objects []*unstructured.Unstructured) {
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifests), 4096)
	for {
		obj := &unstructured.Unstructured{}
		err := decoder.Decode(&obj.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		if e.Must(err); obj.Object != nil {
			objects = append(objects, obj)
		}
	}
}

// Create creates the objects as an administrator.
func (e *Env) Create(objects ...client.Object) {
	e.Helper()
	for _, obj := range objects {
		e.Must(Plane.Client.Create(e.Context(), obj))
	}
}

// Read fills obj from the API server.
func (e *Env) Read(obj client.Object) error {
	return Plane.Client.Get(e.Context(), client.ObjectKeyFromObject(obj), obj)
}

// Get reads an object that must exist.
func Get[O client.Object](e *Env, obj O) O {
	e.Helper()
	e.Must(e.Read(obj))
	return obj
}

// List lists one kind in the namespace.
func List[L client.ObjectList](e *Env, into L) L {
	e.Helper()
	e.Must(Plane.Client.List(e.Context(), into, client.InNamespace(e.Namespace)))
	return into
}

// Patch applies a JSON merge patch, and fills obj with the result.
func (e *Env) Patch(obj client.Object, merge string) {
	e.Helper()
	e.Must(Plane.Client.Patch(e.Context(), obj, client.RawPatch(types.MergePatchType, []byte(merge))))
}

// ConfirmDelete is a patch that lets a deletion past the guard, and has an uninstall erase the keys.
const ConfirmDelete = `{"metadata":{"annotations":{"` + v1alpha1.ConfirmDeleteAnnotation + `":"true"}}}`

// SetSpec merges JSON members into the cluster object's spec.
func (e *Env) SetSpec(members string, args ...any) {
	e.Helper()
	e.Patch(e.Cluster, `{"spec":{`+fmt.Sprintf(members, args...)+`}}`)
}

// The cascades that Delete takes.
var (
	Background = client.PropagationPolicy(metav1.DeletePropagationBackground)
	Foreground = client.PropagationPolicy(metav1.DeletePropagationForeground)
	Orphan     = client.PropagationPolicy(metav1.DeletePropagationOrphan)
)

// Delete deletes an object that must exist.
func (e *Env) Delete(obj client.Object, options ...client.DeleteOption) {
	e.Helper()
	e.Must(Plane.Client.Delete(e.Context(), obj, options...))
}
