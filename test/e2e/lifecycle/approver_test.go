package lifecycle_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/controller/approvedimage"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// person is the shell and the client of a user who has one of the shipped Roles, and nothing else.
func person(e *e2e.Env, user, role string) (*e2e.Desk, *kube.Client) {
	d := e.NewDesk(e2e.Plane)
	for _, o := range fixture.Must(manifests.Objects(e.Namespace, "", true)) {
		if o.GetKind() == "Role" && o.GetName() == role {
			e.Must(client.IgnoreAlreadyExists(e2e.Plane.Client.Create(e.Context(), o)))
		}
	}
	d.Shell(fmt.Sprintf("kubectl create rolebinding %s --user %[1]s --role %s", user, role))
	config := fixture.Must(clientcmd.LoadFromFile(d.File("kubeconfig")))
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo].Impersonate = user
	e.Must(clientcmd.WriteToFile(*config, d.File("kubeconfig")))
	c := fixture.Must(fixture.Must(kube.Connect(d.File("kubeconfig"), "", "")).NewClient("kubectl"))
	e.Await(func() error { return c.ListHere(e.Context(), &v1alpha1.ApprovedImageList{}) })
	return d, c
}

func TestAnApproverApprovesInTheirOwnNameAndReadsNoKey(t *testing.T) {
	e := e2e.NewFleet(t)
	only := map[string]string{corev1.LabelMetadataName: e.Namespace}
	for _, o := range fixture.Must(manifests.For(e.Namespace, "")).Guard {
		if strings.HasSuffix(o.GetKind(), "PolicyBinding") {
			e.Must(unstructured.SetNestedStringMap(o.Object, only, "spec", "matchResources", "namespaceSelector", "matchLabels"))
		}
		e.Create(o)
		defer func() { e.Must(e2e.Plane.Client.Delete(context.Background(), o)) }()
	}
	n, reference := e.Enrol(), e2e.Labelled(fixture.MadeUpBoot("a", "new"))
	e.Unlocks(n)
	alice, asAlice := person(e, "alice", "tec-approver")
	_, asBob := person(e, "bob", "tec-approver")
	admin, _ := person(e, "carol", "tec-admin")
	patch := func(c *kube.Client, obj client.Object, merge string) string {
		return e2e.ErrorText(c.Patch(e.Context(), obj, client.RawPatch(types.MergePatchType, []byte(merge))))
	}

	e.Await(func() error {
		forged := e.Image("forged", reference)
		forged.Spec.ApprovedBy = "bob"
		said := e2e.ErrorText(asAlice.Create(e.Context(), forged, client.DryRunAll))
		return e2e.Unless(strings.Contains(said, "must be your own name: alice"), said)
	})
	alice.Shell("tec approve --name new " + reference)
	img := e2e.Get(e, e.Image("new", ""))
	if !img.Approves() || img.Spec.ApprovedBy != "alice" {
		t.Fatalf("%+v", img)
	}
	e.Contains(patch(asAlice, img, `{"spec":{"approvedBy":"bob"}}`), "set only at creation")
	e.Contains(patch(asAlice, img, `{"spec":{"approvedBy":null}}`), "cannot be removed")
	e.Contains(patch(asAlice, e.Image("a", ""), `{"spec":{"approvedBy":"alice"}}`), "set only at creation")
	e.Contains(patch(asBob, img, `{"spec":{"trustLabel":true}}`), "alice approved this image without trustLabel")
	e.Contains(patch(asAlice, img, `{"spec":{"trustLabel":true}}`), "no error")
	e.Contains(patch(asBob, img, `{"metadata":{"labels":{"team":"os"}}}`), "no error")

	for _, err := range []string{
		e2e.ErrorText(asAlice.Get(e.Context(), asAlice.Key(n.ID), &corev1.Secret{})),
		e2e.ErrorText(asAlice.ListHere(e.Context(), &corev1.SecretList{})),
		e2e.ErrorText(asAlice.Status().Patch(e.Context(), img, client.RawPatch(types.MergePatchType, []byte(`{"status":{"source":"Layers"}}`)))),
		e2e.ErrorText(asAlice.Delete(e.Context(), e.Cluster)),
		patch(asAlice, e.Cluster, `{"spec":{"keyBroker":"Trustee"}}`),
		patch(asAlice, e.Machine(n.ID), `{"spec":{"keyGeneration":1}}`),
		patch(asAlice, e.KeyOf(n), `{"spec":{"publicKey":"mine"}}`),
	} {
		e.Contains(err, `User "alice" cannot`)
	}

	admin.Shell(`age-keygen -o identity.txt; tec backup --recipient "$(age-keygen -y identity.txt)" fleet.age`)
	alice.Shell("tec revoke --yes new")
	e.AwaitGone(img)
	admin.Shell("tec restore --identity identity.txt fleet.age")
	if back := e2e.Get(e, e.Image("new", "")); back.Spec.ApprovedBy != "alice" {
		t.Errorf("restored as approved by %q", back.Spec.ApprovedBy)
	}
}

// A kubelet may read each Secret that one of its pods names, so no Job may name a key.
func TestAKeyNamedAsAPullSecretGoesNowhere(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]approvedimage.Mode{"in the operator": approvedimage.InOperator, "in a Job": approvedimage.InJob} {
		t.Run(name, func(t *testing.T) {
			e := e2e.NewInstall(t, func(o *controller.Options) { o.Measure = mode })
			e.Create(e.Machine("node"))
			e.AwaitReason(e.Machine("node"), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
			key := strings.Split(string(e2e.Get(e, e.Secret("node")).Data["root"]), `"`)[7]
			alice, _ := person(e, "alice", "tec-approver")
			for secret, why := range map[string]string{"node": "has the type Opaque", "node.key-1": "not found"} {
				alice.Shell(fmt.Sprintf("tec approve --wait=false --name %s --pull-secret %[1]s %s", secret, e2e.Labelled(e2e.GoodBoot)))
				e.AwaitReason(e.Image(secret, ""), v1alpha1.Committed, v1alpha1.ReasonComputationFailed, why)
			}
			if jobs := e2e.List(e, &batchv1.JobList{}).Items; len(jobs) > 0 || strings.Contains(alice.Shell("kubectl get tec -o yaml"), key) {
				t.Errorf("the key is shown, or one of %d Jobs names it", len(jobs))
			}
		})
	}
}
