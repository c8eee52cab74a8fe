package trustee_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"text/template"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// upstream writes objects as the upstream operator leaves them.
type upstream struct {
	*e2e.Env
	// api writes under the field manager that upstream has.
	api client.Client
	// Old is for its releases up to 0.2.2, which mount the keys.
	Old  bool
	keys map[string]kbs.DiskKey
}

func newUpstream(e *e2e.Env, old bool) *upstream {
	return &upstream{e, client.WithFieldOwner(e2e.Plane.Client, "unknown"), old, map[string]kbs.DiskKey{}}
}

// cluster has none of our fields.
func (u *upstream) cluster() *kube.Cluster {
	c := u.NewCluster()
	c.Spec.Profile = ""
	return c
}

func (u *upstream) put(owner, obj client.Object, finalizer string, conditions ...string) {
	u.Helper()
	if owner != nil {
		obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, v1alpha1.GroupVersion.WithKind(kube.KindOf(owner)))})
	}
	if obj.SetNamespace(u.Namespace); finalizer != "" {
		obj.SetFinalizers([]string{finalizer})
	}
	u.Must(u.api.Create(u.Context(), obj, client.FieldValidation("Strict")))
	for pair := range slices.Chunk(conditions, 2) {
		status := fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":"True","reason":%q,"message":"","observedGeneration":1,"lastTransitionTime":"2026-01-02T03:04:05Z"}]}}`, pair[0], pair[1])
		u.Must(u.api.Status().Patch(u.Context(), obj, client.RawPatch(types.MergePatchType, []byte(status))))
	}
}

func (u *upstream) node(id string, tpms ...*fixture.SoftTPM) {
	m, secret := u.Machine(id), u.Secret(id)
	u.put(u.Cluster, m, v1alpha1.MachineFinalizer)
	u.keys[id] = kbs.NewDiskKey()
	secret.Data = map[string][]byte{"root": u.keys[id].Resource()}
	u.put(m, secret, "")
	for i, tpm := range tpms {
		ak, copied := u.AttestationKey(fmt.Sprint("ak-", id, "-", i), id, tpm), u.Secret(fmt.Sprint("ak-", id, "-", i))
		u.put(m, ak, "", "Approved", "MachineCreated")
		copied.Data = map[string][]byte{"public_key": []byte(tpm.PEM())}
		u.put(ak, copied, v1alpha1.AttestationKeySecretFinalizer)
	}
}

// Ports is for the template.
func (u *upstream) Ports() v1alpha1.TrustedExecutionClusterSpec { return u.Cluster.Spec }

func (u *upstream) workloads() {
	var manifests bytes.Buffer
	u.Must(template.Must(template.ParseFiles("testdata/upstream.yaml")).Execute(&manifests, u))
	for document := range strings.SplitSeq(manifests.String(), "\n---\n") {
		var obj unstructured.Unstructured
		u.Must(yaml.Unmarshal([]byte(document), &obj.Object))
		u.put(u.Cluster, &obj, "")
	}
	if u.Old { // it adds each key's volume later, here under another name
		patch := `{"spec":{"template":{"spec":{"volumes":[{"name":"plain","secret":{"secretName":"plain"}}],` +
			`"containers":[{"name":"kbs","volumeMounts":[{"name":"plain","mountPath":"/opt/trustee/kbs-repository/default/plain"}]}]}}}}`
		u.Must(e2e.Plane.Client.Patch(u.Context(), u.Deployment("trustee-deployment"), client.RawPatch(types.StrategicMergePatchType, []byte(patch)), client.FieldOwner("operator")))
	}
}

func TestTakeoverFromEitherEra(t *testing.T) {
	for form, old := range map[string]bool{"parts": true, "events": false} {
		t.Run(form, func(t *testing.T) {
			e := e2e.NewEnv(t)
			u := newUpstream(e, old)
			if e.Cluster = u.cluster(); old {
				e.Cluster.Spec.TrusteeImage, e.Cluster.Spec.PcrsComputeImage = "example.org/ignored:1", "example.org/ignored:1"
				e.Cluster.Spec.RegisterServerImage, e.Cluster.Spec.AttestationKeyRegisterImage = "example.org/ignored:1", "example.org/ignored:1"
			}
			u.put(nil, e.Cluster, "", "Installed", "InstallationCompleted")
			u.workloads()
			image, pcrs := e.Image("os", harness.Address(e.Host, 1)+"/os@sha256:"+e2e.GoodBoot.PCR(4).String()), e.ConfigMap("image-pcrs")
			u.put(e.Cluster, image, v1alpha1.ApprovedImageFinalizer, "Committed", "ImageCommitted")
			pcrs.Data = map[string]string{"image-pcrs.json": `{"os":{"first_seen":"2026-01-02T03:04:05Z","reference":"` + image.Spec.Image + `",` + e2e.GoodBoot.Label(form)[1:] + `}`}
			u.put(nil, pcrs, "")
			job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "compute-pcrs-0123456789-os", Labels: map[string]string{"kind": "compute-pcrs"}}}
			job.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "compute-pcrs", Image: "upstream"}}}
			u.put(image, job, "")
			tpm := func() *fixture.SoftTPM { return fixture.NewSoftTPM(e2e.GoodBoot) }
			plain, first, second, nameless := e2e.Node{ID: "plain", TPM: tpm()}, e2e.Node{ID: "several", TPM: tpm()}, e2e.Node{ID: "several", TPM: tpm()}, e2e.Node{ID: "nameless", TPM: tpm()}
			u.node("plain", plain.TPM)
			u.node("several", first.TPM, second.TPM)
			u.node("nameless")
			u.node("azure")
			u.put(e.Cluster, e.AttestationKey("ak-no-id", "", nameless.TPM), "")
			stranger := e2e.Node{ID: "azure", TPM: tpm()}
			u.put(e.Cluster, e.AttestationKey("ak-late", stranger.ID, stranger.TPM), "")
			broker, service := e.Deployment("trustee-deployment"), e2e.Get(e, &corev1.Service{ObjectMeta: e.Meta("kbs-service")})
			e.Patch(broker, `{"metadata":{"labels":{"team":"ours"}}}`)
			e.Patch(service, `{"spec":{"type":"NodePort"}}`)
			address := fmt.Sprint(service.UID, service.Spec.ClusterIP, service.Spec.Ports[0].NodePort)

			versions := func() string {
				all := map[string]string{}
				for name, obj := range e.Inventory() {
					all[name] = obj.GetResourceVersion()
				}
				return fmt.Sprint(all)
			}
			before := versions()
			listed, err := e.Tec("preflight")
			e.Contains(listed+e2e.ErrorText(err), "1 node.", "machine-several (SeveralKeys)", "machine-azure (NoAttestationKey)", "machine-nameless (NoAttestationKey)", "ak-no-id (NoMachine)", "ak-late (NotApproved)", "exit status 1")
			if strings.Contains(listed, "machine-plain") || strings.Contains(listed, "NotMeasured") || before != versions() {
				t.Fatal("it lists too much, or changed something:", listed)
			}

			// The old broker stays for as long as ours would refuse a node.
			link := harness.NewLink()
			awaitRetries := e.FailWrites(link, "/machines/machine-plain/status")
			e.StartOperatorOn(link)
			e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonInstalling, "serves on")
			if awaitRetries(); e2e.Get(e, broker).Spec.Template.Spec.Containers[0].Image != "upstream" {
				t.Fatal("the broker was replaced too early")
			}
			link.SetHook(nil)
			e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
			e.StartServers(e.Cluster)
			same := func(n e2e.Node) {
				if e.Unlocks(n).Checksum() != u.keys[n.ID].Checksum() {
					t.Fatal("the key of", n.ID, "has changed")
				}
			}
			same(plain)
			if scheme := e2e.Get(e, e.Machine(plain.ID)).State().Scheme; scheme != v1alpha1.HTTP {
				t.Fatalf("the broker would stop serving its scheme: %q", scheme)
			}
			e.AwaitReason(e.KeyOf(stranger), v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator, "not open to this key")
			for _, n := range []e2e.Node{first, second, nameless, stranger} {
				e.AwaitRefusal(n, http.StatusUnauthorized, "not approved")
			}
			e.Refused(e.Register(e2e.Node{ID: "azure", TPM: tpm()}), http.StatusConflict)
			fixture.Must(e.Tec("approve", "--key", "ak-several-1"))
			fixture.Must(e.Tec("approve", "--key", "ak-no-id", "--machine", "nameless"))
			same(second)
			same(nameless)
			e.AwaitRefusal(first, http.StatusUnauthorized)

			for _, name := range []string{"trustee-deployment", "register-server", "attestation-key-register"} {
				checkTakenOver(e, e2e.Get(e, &appsv1.Deployment{ObjectMeta: e.Meta(name)}))
			}
			if e2e.Get(e, service); address != fmt.Sprint(service.UID, service.Spec.ClusterIP, service.Spec.Ports[0].NodePort) || e2e.Get(e, broker).Labels["team"] != "ours" {
				t.Errorf("an address or an administrator's label is lost: %+v %v", service.Spec, broker.Labels)
			}
			e.AwaitGone(job, e.ConfigMap("attestation-policy"))
			e.Settle()
			e.Patch(e.Cluster, e2e.ConfirmDelete)
			e.Delete(e.Cluster)
			e.AwaitOnly("ConfigMap/image-pcrs")
		})
	}
}

func TestTakeoverWaitsForAnImageThatMustBeMeasuredAgain(t *testing.T) {
	e := e2e.NewEnv(t)
	u := newUpstream(e, false)
	e.Cluster = u.cluster()
	u.put(nil, e.Cluster, "", "Installed", "InstallationCompleted")
	u.workloads()
	unreachable := e.Image("unreachable", harness.Address(e.Host, 1)+"/os@sha256:"+e2e.GoodBoot.PCR(4).String())
	readable := e.Image("readable", e2e.Labelled(e2e.GoodBoot))
	u.put(e.Cluster, unreachable, v1alpha1.ApprovedImageFinalizer, "Committed", "ImageCommitted")
	u.put(e.Cluster, readable, v1alpha1.ApprovedImageFinalizer, "Committed", "ImageCommitted")
	e.StartOperator()
	e.AwaitReason(unreachable, v1alpha1.Committed, v1alpha1.ReasonComputationFailed)
	e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonInstalling, "serves on", "them: unreachable")
	if e.Settle(); e2e.Get(e, e.Deployment("trustee-deployment")).Spec.Template.Spec.Containers[0].Image != "upstream" {
		t.Fatal("the broker was replaced too early")
	}
	e.Delete(unreachable)
	e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
}

func TestTakeoverIntoTrusteeLeavesTheOldPodItsFiles(t *testing.T) {
	e := e2e.NewEnv(t)
	u := newUpstream(e, true)
	e.Cluster = u.cluster()
	e.Cluster.Spec.KeyBroker = v1alpha1.TrusteeBroker
	u.put(nil, e.Cluster, "", "Installed", "InstallationCompleted")
	u.workloads()
	broker, data := e.Deployment("trustee-deployment"), e2e.Get(e, e.ConfigMap("trustee-data"))
	pods := func(all, updated int32) {
		e2e.Get(e, broker).Status = appsv1.DeploymentStatus{ObservedGeneration: broker.Generation, Replicas: all, UpdatedReplicas: updated}
		e.Must(e2e.Plane.Client.Status().Update(e.Context(), broker))
	}
	n := e2e.Node{ID: "plain", TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	u.node(n.ID, n.TPM)
	pods(1, 1)
	old := maps.Clone(data.Data)
	e.StartOperator()
	e.Until(broker, "ours", func() bool { return broker.Spec.Template.Spec.Containers[0].Image != "upstream" })
	pods(2, 1)
	e.Settle()
	for name, content := range old {
		if e2e.Get(e, data).Data[name] != content {
			t.Errorf("the old pod has lost its %s", name)
		}
	}
	pods(1, 1)
	e.Await(func() error {
		left := e2e.Get(e, e.ConfigMap(data.Name)).Data
		return e2e.Unless(len(left) == 1 && left[trustee.ConfigField] != "", fmt.Sprint(left))
	})
	// Its nodes go on with their scheme, and no log is asked of them.
	pod, s := trusteePod(e)
	if awaitServed(e, s, n); pod.Container().ReadinessProbe.HTTPGet.Scheme != corev1.URISchemeHTTP {
		t.Fatal("Trustee has changed to TLS")
	}
}

func checkTakenOver(e *e2e.Env, d *appsv1.Deployment) {
	e.Helper()
	all := string(fixture.Must(json.Marshal(d)))
	for _, left := range []string{`"manager":"unknown"`, `"manager":"operator"`, "inherited-", "upstream", "ignored", "RUST_LOG", "/opt/trustee"} {
		if strings.Contains(all, left) {
			e.Errorf("%s still has %s: %s", d.Name, left, all)
		}
	}
}
