package e2e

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
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestValidationIsUpstreams(t *testing.T) {
	e := newEnv(t)
	try := func(obj client.Object, spec string) string {
		return errorText(cp.Client.Patch(e.ctx, obj, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))))
	}
	empty := &kube.Cluster{ObjectMeta: e.meta("empty")}
	full := e.newCluster()
	full.Spec.TrusteeSecret, full.Spec.RegisterServerSecret, full.Spec.AttestationKeyRegisterSecret = "a", "b", "c"
	image, machine := e.image("i", "example.org/os@sha256:00"), e.machine("any string")
	machine.Name = "m"
	e.create(empty, full, image, machine)

	for field, value := range map[string]string{
		"publicTrusteeAddr": `"x"`, "publicAttestationKeyRegisterAddr": `"x"`,
		"trusteeSecret": `"x"`, "attestationKeyRegisterSecret": `"x"`, "registerServerSecret": `"x"`,
		"trusteeKbsPort": "1", "registerServerPort": "1", "attestationKeyRegisterPort": "1",
	} {
		set := fmt.Sprintf(`{%q:%s}`, field, value)
		e.contains(try(full, set), "Value is immutable")
		e.contains(try(full, fmt.Sprintf(`{%q:null}`, field)), "Value is required once set")
		if field == "publicTrusteeAddr" {
			e.contains(try(empty, set), "no error")
		} else {
			e.contains(try(empty, set), "Value must be set at creation")
		}
	}
	e.contains(try(image, `{"image":"example.org/os@sha256:11"}`), "Value is immutable")
	e.contains(try(machine, `{"id":"other"}`), "Value is immutable")
	e.contains(errorText(cp.Client.Create(e.ctx, e.image("tag", "example.org/os:latest"))), "Image must be provided with a digest")
}

func TestKubectlGetIsUseful(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	e.awaitReason(e.machine(n.id), v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	e.awaitReason(e.keyOf(n), v1alpha1.Approved, v1alpha1.ReasonMachineCreated)

	d := discovery.NewDiscoveryClientForConfigOrDie(cp.Config)
	want := map[string][]string{
		"trustedexecutionclusters": {"InstallationCompleted", e.cluster.Spec.PublicTrusteeAddr},
		"approvedimages":           {"ImageCommitted", "Label", "@sha256:"},
		"machines":                 {"KeyPresent", "KeyReleased", `"a"`},
		"attestationkeys":          {"MachineCreated", n.id, n.tpm.Fingerprint()},
	}
	for _, r := range must(d.ServerResourcesForGroupVersion(v1alpha1.GroupVersion.String())).APIResources {
		if want[r.Name] == nil {
			continue
		}
		if len(r.ShortNames) == 0 || !slices.Contains(r.Categories, "tec") {
			t.Errorf("%+v", r)
		}
		var table metav1.Table
		e.must(json.Unmarshal(must(d.RESTClient().Get().AbsPath("apis", v1alpha1.GroupVersion.String(), "namespaces", e.ns, r.Name).
			SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(e.ctx)), &table))
		e.contains(string(must(json.Marshal(table.Rows[0].Cells))), want[r.Name]...)
		delete(want, r.Name)
	}
	if len(want) > 0 {
		t.Errorf("not served: %v", want)
	}
}

func TestInstallManifestsAreAccepted(t *testing.T) {
	e := newEnv(t)
	objects := decodeAll(e, must(harness.Run(e.ctx, nil, nil, filepath.Join(installed(), "tec"), "manifests", "-n", e.ns)))
	var kinds []string
	for _, obj := range objects {
		kinds = append(kinds, obj.GetKind())
		e.must(cp.Client.Apply(e.ctx, client.ApplyConfigurationFromUnstructured(obj), client.DryRunAll, client.ForceOwnership))
	}
	e.contains(fmt.Sprint(kinds), "CustomResourceDefinition", "Namespace", "RoleBinding", "Deployment")
}
