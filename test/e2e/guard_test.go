package e2e

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// guard applies the shipped policies, narrowed to this namespace. A CRD is in none, so they still match it.
func (e *env) guard() {
	for _, o := range must(manifests.For(e.ns, "")).Guard {
		if o.GetKind() == "ValidatingAdmissionPolicyBinding" {
			e.must(unstructured.SetNestedField(o.Object, e.ns, "spec", "matchResources", "namespaceSelector", "matchLabels", corev1.LabelMetadataName))
		}
		e.create(o)
		e.Cleanup(func() { _ = cp.Client.Delete(context.Background(), o) })
	}
}

func (e *env) awaitGuarded(obj client.Object, words ...string) {
	e.Helper()
	e.await(func() error {
		err := cp.Client.Delete(e.ctx, obj, client.DryRunAll)
		return unless(apierrors.IsForbidden(err) && missing(err.Error(), append(words, "tec backup", "confirm-delete=true")...) == "",
			fmt.Sprintf("deleting %s gives: %v", obj.GetName(), err))
	})
}

func TestGuardRefusesUntilConfirmed(t *testing.T) {
	t.Parallel()
	const namespace = "namespace"
	for _, how := range []metav1.DeletionPropagation{
		metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan, namespace,
	} {
		t.Run(string(how), func(t *testing.T) {
			e := newFleet(t)
			e.guard()
			ns, crd := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.ns}}, &unstructured.Unstructured{}
			crd.SetAPIVersion("apiextensions.k8s.io/v1")
			crd.SetKind("CustomResourceDefinition")
			crd.SetName("machines." + v1alpha1.Group)
			n := e.enrol()
			e.awaitGuarded(e.secret(n.id), "delete its Machine")
			e.delete(e.cluster, client.DryRunAll) // no key has been released
			e.delete(ns, client.DryRunAll)

			e.unlocks(n)
			e.awaitGuarded(e.cluster, "kubectl annotate tecluster "+e.cluster.Name+" -n "+e.ns)
			e.awaitGuarded(ns, "-n "+e.ns)
			e.awaitGuarded(crd)
			if how != namespace {
				if err := cp.Client.Delete(e.ctx, e.cluster, client.PropagationPolicy(how)); !apierrors.IsForbidden(err) {
					t.Fatalf("not refused: %v", err)
				}
			}

			// A Machine goes in one step, and a rotation retires its key.
			retired := e.enrol()
			e.unlocks(retired)
			e.patch(e.machine(retired.id), `{"spec":{"keyGeneration":1}}`)
			c, staged := e.client(e.brokerURL), pin.Settings{Path: kbs.KeyPath(retired.id, 1)}
			e.await(func() error {
				key, err := c.Unlock(e.ctx, retired.tpm, staged)
				if err != nil {
					return err
				}
				return c.Confirm(e.ctx, retired.tpm, staged, key)
			})
			e.awaitGone(e.secret(retired.id))
			e.delete(e.machine(retired.id))
			e.awaitGone(e.secret(retired.id + ".key-1"))

			// The uninstall deletes the CA itself, as it does each child of the cluster object.
			ca := e.secret(component.CASecret)
			ca.Labels = kube.RoleLabels(v1alpha1.RoleCA)
			kube.SetOwner(ca, e.cluster)
			e.create(ca)
			e.awaitGuarded(ca)

			e.desk(cp).sh(runbook("The guard"))
			if how == namespace {
				e.await(func() error { return cp.Client.Delete(e.ctx, ns) })
				e.awaitGone(e.secret(n.id)) // the operator's role goes too, so its finalizers may stay
				return
			}
			e.delete(e.cluster, client.PropagationPolicy(how))
			if e.awaitGone(e.cluster); how == metav1.DeletePropagationOrphan {
				e.awaitGuarded(get(e, e.secret(n.id)))
			} else {
				e.awaitGone(e.machine(n.id), e.secret(n.id), ca)
			}
		})
	}
}
