package keys_test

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
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// applyGuard applies the shipped policies, narrowed to this namespace. A CRD has no namespace, so they still match it.
func applyGuard(e *e2e.Env) {
	for _, o := range fixture.Must(manifests.For(e.Namespace, "")).Guard {
		if o.GetKind() == "ValidatingAdmissionPolicyBinding" {
			e.Must(unstructured.SetNestedField(o.Object, e.Namespace, "spec", "matchResources", "namespaceSelector", "matchLabels", corev1.LabelMetadataName))
		}
		e.Create(o)
		e.Cleanup(func() { _ = e2e.Plane.Client.Delete(context.Background(), o) })
	}
}

func TestHardenedSeesTheGuardWithTheOperatorsOwnRights(t *testing.T) {
	e := e2e.NewFleet(t)
	e.AwaitReason(e.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "the guard is missing")
	applyGuard(e)
	days := 30
	e.Await(func() error {
		days++ // a change of the spec has it look at once
		e.SetSpec(`"recovery":{"retentionDays":%d}`, days)
		e.Until(e.Cluster, "looked at", func() bool {
			return kube.FindCondition(e.Cluster.Status.Conditions, v1alpha1.Hardened).ObservedGeneration == e.Cluster.Generation
		})
		said := e.AwaitReason(e.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff)
		return e2e.Unless(e2e.Missing(said, "the guard is missing") != "", said)
	})
}

func awaitGuarded(e *e2e.Env, obj client.Object, words ...string) {
	e.Helper()
	e.Await(func() error {
		err := e2e.Plane.Client.Delete(e.Context(), obj, client.DryRunAll)
		return e2e.Unless(apierrors.IsForbidden(err) && e2e.Missing(err.Error(), append(words, "tec backup", "confirm-delete=true")...) == "",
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
			e := e2e.NewFleet(t)
			applyGuard(e)
			ns, crd := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}, &unstructured.Unstructured{}
			crd.SetAPIVersion("apiextensions.k8s.io/v1")
			crd.SetKind("CustomResourceDefinition")
			crd.SetName("machines." + v1alpha1.Group)
			n := e.Enrol()
			awaitGuarded(e, e.Secret(n.ID), "delete its Machine")
			e.Delete(e.Cluster, client.DryRunAll) // no key has been released
			e.Delete(ns, client.DryRunAll)

			e.Unlocks(n)
			awaitGuarded(e, e.Cluster, "kubectl annotate tecluster "+e.Cluster.Name+" -n "+e.Namespace)
			awaitGuarded(e, ns, "-n "+e.Namespace)
			awaitGuarded(e, crd)
			if how != namespace {
				if err := e2e.Plane.Client.Delete(e.Context(), e.Cluster, client.PropagationPolicy(how)); !apierrors.IsForbidden(err) {
					t.Fatalf("not refused: %v", err)
				}
			}

			// A Machine goes in one step, and a rotation retires its key.
			retired := e.Enrol()
			e.Unlocks(retired)
			e.Patch(e.Machine(retired.ID), `{"spec":{"keyGeneration":1}}`)
			backUpStagedKey(e, e.Machine(retired.ID))
			c, staged := e.AgentClient(e.BrokerURL), pin.Settings{Path: kbs.KeyPath(retired.ID, 1)}
			e.Await(func() error {
				key, err := c.Unlock(e.Context(), retired.TPM, staged)
				if err != nil {
					return err
				}
				return c.Confirm(e.Context(), retired.TPM, staged, key)
			})
			e.AwaitGone(e.Secret(retired.ID))
			e.Delete(e.Machine(retired.ID))
			e.AwaitGone(e.Secret(retired.ID + ".key-1"))
			awaitGuarded(e, awaitRetained(e, retired.ID, retired.ID+".key-1")[retired.ID], "tec erase")
			awaitGuarded(e, e.Secret(component.SignerSecret))

			// The uninstall deletes the CA itself, as it does each child of the cluster object.
			ca := e.Secret(component.CASecret)
			ca.Labels = kube.RoleLabels(v1alpha1.RoleCA)
			kube.SetOwner(ca, e.Cluster)
			e.Create(ca)
			awaitGuarded(e, ca)

			e.NewDesk(e2e.Plane).Shell(runbook("The guard"))
			if how == namespace {
				e.Await(func() error { return e2e.Plane.Client.Delete(e.Context(), ns) })
				e.Await(func() error { // the operator's role goes too, so its finalizers may stay
					s := e.Secret(n.ID)
					return e2e.Unless(apierrors.IsNotFound(e.Read(s)) || s.DeletionTimestamp != nil, "the key is not deleted")
				})
				return
			}
			e.Delete(e.Cluster, client.PropagationPolicy(how))
			if e.AwaitGone(e.Cluster); how == metav1.DeletePropagationOrphan {
				awaitGuarded(e, e2e.Get(e, e.Secret(n.ID)))
			} else {
				e.AwaitOnly("ConfigMap/image-pcrs")
			}
		})
	}
}
