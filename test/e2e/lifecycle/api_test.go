package lifecycle_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestValidationIsUpstreams(t *testing.T) {
	e := e2e.NewEnv(t)
	try := func(obj client.Object, spec string) string {
		return e2e.ErrorText(e2e.Plane.Client.Patch(e.Context(), obj, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))))
	}
	empty := &kube.Cluster{ObjectMeta: e.Meta("empty")}
	full := e.NewCluster()
	full.Spec.TrusteeSecret, full.Spec.RegisterServerSecret, full.Spec.AttestationKeyRegisterSecret = "a", "b", "c"
	image, machine := e.Image("i", "example.org/os@sha256:00"), e.Machine("any string")
	machine.Name = "m"
	e.Create(empty, full, image, machine)

	for field, value := range map[string]string{
		"publicTrusteeAddr": `"x"`, "publicAttestationKeyRegisterAddr": `"x"`,
		"trusteeSecret": `"x"`, "attestationKeyRegisterSecret": `"x"`, "registerServerSecret": `"x"`,
		"trusteeKbsPort": "1", "registerServerPort": "1", "attestationKeyRegisterPort": "1",
	} {
		set := fmt.Sprintf(`{%q:%s}`, field, value)
		e.Contains(try(full, set), "Value is immutable")
		e.Contains(try(full, fmt.Sprintf(`{%q:null}`, field)), "Value is required once set")
		if field == "publicTrusteeAddr" {
			e.Contains(try(empty, set), "no error")
		} else {
			e.Contains(try(empty, set), "Value must be set at creation")
		}
	}
	e.Contains(try(image, `{"image":"example.org/os@sha256:11"}`), "Value is immutable")
	e.Contains(try(machine, `{"id":"other"}`), "Value is immutable")
	e.Contains(e2e.ErrorText(e2e.Plane.Client.Create(e.Context(), e.Image("tag", "example.org/os:latest"))), "Image must be provided with a digest")
}

func TestKubectlGetIsUseful(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	e.AwaitReason(e.Machine(n.ID), v1alpha1.Ready, v1alpha1.ReasonReady)
	e.AwaitReason(e.KeyOf(n), v1alpha1.Approved, v1alpha1.ReasonMachineCreated)

	d := discovery.NewDiscoveryClientForConfigOrDie(e2e.Plane.Config)
	want := map[string][]string{
		"trustedexecutionclusters": {"PodsUnavailable", e.Cluster.Spec.PublicTrusteeAddr},
		"approvedimages":           {"Ready", "Label", "@sha256:"},
		"machines":                 {"Ready", "KeyReleased", `"a"`},
		"attestationkeys":          {"Ready", n.ID, n.TPM.Fingerprint()},
	}
	for _, r := range fixture.Must(d.ServerResourcesForGroupVersion(v1alpha1.GroupVersion.String())).APIResources {
		if want[r.Name] == nil {
			continue
		}
		if len(r.ShortNames) == 0 || !slices.Contains(r.Categories, "tec") {
			t.Errorf("%+v", r)
		}
		var table metav1.Table
		e.Must(json.Unmarshal(fixture.Must(d.RESTClient().Get().AbsPath("apis", v1alpha1.GroupVersion.String(), "namespaces", e.Namespace, r.Name).
			SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(e.Context())), &table))
		e.Contains(string(fixture.Must(json.Marshal(table.Rows[0].Cells))), want[r.Name]...)
		delete(want, r.Name)
	}
	if len(want) > 0 {
		t.Errorf("not served: %v", want)
	}
}

func TestInstallManifestsAreAccepted(t *testing.T) {
	e := e2e.NewEnv(t)
	objects := e2e.DecodeAll(e, fixture.Must(harness.Run(e.Context(), nil, nil, filepath.Join(e2e.Installed(), "tec"), "manifests", "-n", e.Namespace)))
	var kinds []string
	for _, obj := range objects {
		kinds = append(kinds, obj.GetKind())
		e.Must(e2e.Plane.Client.Apply(e.Context(), client.ApplyConfigurationFromUnstructured(obj), client.DryRunAll, client.ForceOwnership))
	}
	e.Contains(fmt.Sprint(kinds), "CustomResourceDefinition", "Namespace", "RoleBinding", "Deployment")
}
