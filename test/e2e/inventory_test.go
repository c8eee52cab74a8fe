package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/harness"
)

var (
	background = client.PropagationPolicy(metav1.DeletePropagationBackground)
	foreground = client.PropagationPolicy(metav1.DeletePropagationForeground)
	orphan     = client.PropagationPolicy(metav1.DeletePropagationOrphan)
)

// fixedChildren are what every cluster object owns.
var fixedChildren = []string{
	"ConfigMap/trustee-rv-data", "Secret/tec-session-key",
	"Deployment/trustee-deployment", "Deployment/register-server", "Deployment/attestation-key-register",
	"Service/kbs-service", "Service/register-server", "Service/attestation-key-register",
}

func nameOf(obj client.Object) string { return kube.KindOf(obj) + "/" + obj.GetName() }

// inventory is everything in the namespace that the operator might touch, by KIND/NAME.
func (e *env) inventory() map[string]client.Object {
	all := map[string]client.Object{}
	for _, l := range []client.ObjectList{
		&v1alpha1.TrustedExecutionClusterList{}, &v1alpha1.ApprovedImageList{}, &v1alpha1.MachineList{}, &v1alpha1.AttestationKeyList{},
		&corev1.SecretList{}, &corev1.ConfigMapList{}, &corev1.ServiceList{}, &appsv1.DeploymentList{},
	} {
		e.must(meta.EachListItem(list(e, l), func(item runtime.Object) error {
			all[nameOf(item.(client.Object))] = item.(client.Object)
			return nil
		}))
	}
	return all
}

// awaitOnly waits until the namespace holds just these.
func (e *env) awaitOnly(names ...string) {
	e.Helper()
	e.await(func() error {
		all := e.inventory()
		for name, obj := range all {
			if !slices.Contains(names, name) {
				return fmt.Errorf("%s is left, with the finalizers %v", name, obj.GetFinalizers())
			}
		}
		if len(all) != len(names) {
			return fmt.Errorf("some of %v are gone", names)
		}
		return nil
	})
}

func controls(owner, child client.Object) bool {
	ref := metav1.GetControllerOf(child)
	return ref != nil && ref.UID == owner.GetUID() && ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion
}

func (e *env) awaitControlled(owner client.Object, children ...client.Object) {
	e.Helper()
	for _, child := range children {
		e.until(child, "controlled by "+nameOf(owner), func() bool { return controls(owner, child) })
	}
}

// otherOwner makes an object that is not ours, and returns a reference to it.
func (e *env) otherOwner(name string, controller bool) metav1.OwnerReference {
	cm := e.configMap(name)
	e.create(cm)
	return metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: name, UID: cm.UID, Controller: &controller}
}

// history returns a function that gives each version of obj, from the one given to the present.
func history[O client.Object](e *env, obj O, kind client.ObjectList) func() []O {
	versions := []O{obj.DeepCopyObject().(O)}
	w := must(cp.Client.Watch(e.ctx, kind, client.InNamespace(e.ns), client.MatchingFields{"metadata.name": obj.GetName()},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: obj.GetResourceVersion()}}))
	e.Cleanup(w.Stop)
	return func() []O {
		for last := get(e, obj).GetResourceVersion(); versions[len(versions)-1].GetResourceVersion() != last; {
			event, open := <-w.ResultChan()
			if !open || event.Type == watch.Error {
				e.Fatalf("the watch ended: %v", event)
			}
			versions = append(versions, event.Object.(O))
		}
		return versions
	}
}

// failWrites makes the link refuse writes to matching paths, until its hook is
// removed. The returned function waits for the third refusal.
func (e *env) failWrites(link *harness.Link, paths ...string) (awaitRetries func()) {
	var refusals atomic.Int32
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if req.Method != http.MethodGet && slices.ContainsFunc(paths, func(p string) bool { return strings.Contains(req.URL.Path, p) }) {
			refusals.Add(1)
			return harness.Failure(req, http.StatusInternalServerError, "InternalError"), nil
		}
		return send()
	})
	return func() {
		e.Helper()
		e.await(func() error {
			if refusals.Load() < 3 {
				return fmt.Errorf("a failed write to %v is not retried", paths)
			}
			return nil
		})
	}
}
