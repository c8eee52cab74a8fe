package e2e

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
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// upstream writes objects as the upstream operator leaves them.
type upstream struct {
	*env
	client.Client
	// Old is for its releases up to 0.2.2, which mount the keys.
	Old  bool
	keys map[string]kbs.DiskKey
}

func (e *env) upstream(old bool) *upstream {
	return &upstream{e, client.WithFieldOwner(cp.Client, "unknown"), old, map[string]kbs.DiskKey{}}
}

func (u *upstream) put(owner, obj client.Object, finalizer string, conditions ...string) {
	u.Helper()
	if owner != nil {
		obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, v1alpha1.GroupVersion.WithKind(kube.KindOf(owner)))})
	}
	if obj.SetNamespace(u.ns); finalizer != "" {
		obj.SetFinalizers([]string{finalizer})
	}
	u.must(u.Create(u.ctx, obj, client.FieldValidation("Strict")))
	for pair := range slices.Chunk(conditions, 2) {
		status := fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":"True","reason":%q,"message":"","observedGeneration":1,"lastTransitionTime":"2026-01-02T03:04:05Z"}]}}`, pair[0], pair[1])
		u.must(u.Status().Patch(u.ctx, obj, client.RawPatch(types.MergePatchType, []byte(status))))
	}
}

func (u *upstream) node(id string, tpms ...*fixture.SoftTPM) {
	m, secret := u.machine(id), u.secret(id)
	u.put(u.cluster, m, v1alpha1.MachineFinalizer)
	u.keys[id] = kbs.NewDiskKey()
	secret.Data = map[string][]byte{"root": u.keys[id].Resource()}
	u.put(m, secret, "")
	for i, tpm := range tpms {
		ak, copied := u.ak(fmt.Sprint("ak-", id, "-", i), id, tpm), u.secret(fmt.Sprint("ak-", id, "-", i))
		u.put(m, ak, "", "Approved", "MachineCreated")
		copied.Data = map[string][]byte{"public_key": []byte(tpm.PEM())}
		u.put(ak, copied, v1alpha1.AttestationKeySecretFinalizer)
	}
}

// Ports is for the template.
func (u *upstream) Ports() v1alpha1.TrustedExecutionClusterSpec { return u.cluster.Spec }

func (u *upstream) workloads() {
	var manifests bytes.Buffer
	u.must(template.Must(template.ParseFiles("testdata/upstream.yaml")).Execute(&manifests, u))
	for document := range strings.SplitSeq(manifests.String(), "\n---\n") {
		var obj unstructured.Unstructured
		u.must(yaml.Unmarshal([]byte(document), &obj.Object))
		u.put(u.cluster, &obj, "")
	}
	if u.Old { // it adds each key's volume later, here under another name
		patch := `{"spec":{"template":{"spec":{"volumes":[{"name":"plain","secret":{"secretName":"plain"}}],` +
			`"containers":[{"name":"kbs","volumeMounts":[{"name":"plain","mountPath":"/opt/trustee/kbs-repository/default/plain"}]}]}}}}`
		u.must(cp.Client.Patch(u.ctx, u.deployment("trustee-deployment"), client.RawPatch(types.StrategicMergePatchType, []byte(patch)), client.FieldOwner("operator")))
	}
}

func TestTakeoverFromEitherEra(t *testing.T) {
	for form, old := range map[string]bool{"parts": true, "events": false} {
		t.Run(form, func(t *testing.T) {
			e := newEnv(t)
			u := e.upstream(old)
			if e.cluster = e.newCluster(); old {
				e.cluster.Spec.TrusteeImage, e.cluster.Spec.PcrsComputeImage = "example.org/ignored:1", "example.org/ignored:1"
				e.cluster.Spec.RegisterServerImage, e.cluster.Spec.AttestationKeyRegisterImage = "example.org/ignored:1", "example.org/ignored:1"
			}
			u.put(nil, e.cluster, "", "Installed", "InstallationCompleted")
			u.workloads()
			image, pcrs := e.image("os", harness.Address(e.host, 1)+"/os@sha256:"+goodBoot.PCR(4).String()), e.configMap("image-pcrs")
			u.put(e.cluster, image, v1alpha1.ApprovedImageFinalizer, "Committed", "ImageCommitted")
			pcrs.Data = map[string]string{"image-pcrs.json": `{"os":{"first_seen":"2026-01-02T03:04:05Z","reference":"` + image.Spec.Image + `",` + goodBoot.Label(form)[1:] + `}`}
			u.put(nil, pcrs, "")
			job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "compute-pcrs-0123456789-os", Labels: map[string]string{"kind": "compute-pcrs"}}}
			job.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "compute-pcrs", Image: "upstream"}}}
			u.put(image, job, "")
			tpm := func() *fixture.SoftTPM { return fixture.NewSoftTPM(goodBoot) }
			plain, first, second, nameless := node{"plain", tpm()}, node{"several", tpm()}, node{"several", tpm()}, node{"nameless", tpm()}
			u.node("plain", plain.tpm)
			u.node("several", first.tpm, second.tpm)
			u.node("nameless")
			u.node("azure")
			u.put(e.cluster, e.ak("ak-no-id", "", nameless.tpm), "")
			stranger := node{"azure", tpm()}
			u.put(e.cluster, e.ak("ak-late", stranger.id, stranger.tpm), "")
			broker, service := e.deployment("trustee-deployment"), get(e, &corev1.Service{ObjectMeta: e.meta("kbs-service")})
			e.patch(broker, `{"metadata":{"labels":{"team":"ours"}}}`)
			e.patch(service, `{"spec":{"type":"NodePort"}}`)
			address := fmt.Sprint(service.UID, service.Spec.ClusterIP, service.Spec.Ports[0].NodePort)

			versions := func() string {
				all := map[string]string{}
				for name, obj := range e.inventory() {
					all[name] = obj.GetResourceVersion()
				}
				return fmt.Sprint(all)
			}
			before := versions()
			listed, err := e.tec("preflight")
			e.contains(listed+errorText(err), "1 node.", "machine-several (SeveralKeys)", "machine-azure (NoAttestationKey)", "machine-nameless (NoAttestationKey)", "ak-no-id (NoMachine)", "ak-late (NotApproved)", "exit status 1")
			if strings.Contains(listed, "machine-plain") || strings.Contains(listed, "NotMeasured") || before != versions() {
				t.Fatal("it lists too much, or changed something:", listed)
			}

			// The old broker stays for as long as ours would refuse a node.
			link := harness.NewLink()
			awaitRetries := e.failWrites(link, "/machines/machine-plain/status")
			e.startOperatorOn(link)
			e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonInstalling, "serves on")
			if awaitRetries(); get(e, broker).Spec.Template.Spec.Containers[0].Image != "upstream" {
				t.Fatal("the broker was replaced too early")
			}
			link.SetHook(nil)
			e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
			e.startServers(e.cluster)
			same := func(n node) {
				if e.unlocks(n).Checksum() != u.keys[n.id].Checksum() {
					t.Fatal("the key of", n.id, "has changed")
				}
			}
			same(plain)
			e.awaitReason(e.keyOf(stranger), v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator, "not open to this key")
			for _, n := range []node{first, second, nameless, stranger} {
				e.awaitRefusal(n, http.StatusUnauthorized, "not approved")
			}
			e.refused(e.register(node{"azure", tpm()}), http.StatusConflict)
			must(e.tec("approve", "--key", "ak-several-1"))
			must(e.tec("approve", "--key", "ak-no-id", "--machine", "nameless"))
			same(second)
			same(nameless)
			e.awaitRefusal(first, http.StatusUnauthorized)

			for _, name := range []string{"trustee-deployment", "register-server", "attestation-key-register"} {
				e.checkTakenOver(get(e, &appsv1.Deployment{ObjectMeta: e.meta(name)}))
			}
			if get(e, service); address != fmt.Sprint(service.UID, service.Spec.ClusterIP, service.Spec.Ports[0].NodePort) || get(e, broker).Labels["team"] != "ours" {
				t.Errorf("an address or an administrator's label is lost: %+v %v", service.Spec, broker.Labels)
			}
			e.awaitGone(job, e.configMap("attestation-policy"))
			e.settle()
			e.delete(e.cluster)
			e.awaitOnly("ConfigMap/image-pcrs")
		})
	}
}

func TestTakeoverWaitsForAnImageThatMustBeMeasuredAgain(t *testing.T) {
	e := newEnv(t)
	u := e.upstream(false)
	e.cluster = e.newCluster()
	u.put(nil, e.cluster, "", "Installed", "InstallationCompleted")
	u.workloads()
	unreachable := e.image("unreachable", harness.Address(e.host, 1)+"/os@sha256:"+goodBoot.PCR(4).String())
	readable := e.image("readable", labelled(goodBoot))
	u.put(e.cluster, unreachable, v1alpha1.ApprovedImageFinalizer, "Committed", "ImageCommitted")
	u.put(e.cluster, readable, v1alpha1.ApprovedImageFinalizer, "Committed", "ImageCommitted")
	e.startOperator()
	e.awaitReason(unreachable, v1alpha1.Committed, v1alpha1.ReasonComputationFailed)
	e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonInstalling, "serves on", "them: unreachable")
	if e.settle(); get(e, e.deployment("trustee-deployment")).Spec.Template.Spec.Containers[0].Image != "upstream" {
		t.Fatal("the broker was replaced too early")
	}
	e.delete(unreachable)
	e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
}

func TestTakeoverIntoTrusteeLeavesTheOldPodItsFiles(t *testing.T) {
	e := newEnv(t)
	u := e.upstream(true)
	e.cluster = e.newCluster()
	e.cluster.Spec.KeyBroker = v1alpha1.TrusteeBroker
	u.put(nil, e.cluster, "", "Installed", "InstallationCompleted")
	u.workloads()
	broker, data := e.deployment("trustee-deployment"), get(e, e.configMap("trustee-data"))
	pods := func(all, updated int32) {
		get(e, broker).Status = appsv1.DeploymentStatus{ObservedGeneration: broker.Generation, Replicas: all, UpdatedReplicas: updated}
		e.must(cp.Client.Status().Update(e.ctx, broker))
	}
	pods(1, 1)
	old := maps.Clone(data.Data)
	e.startOperator()
	e.until(broker, "ours", func() bool { return broker.Spec.Template.Spec.Containers[0].Image != "upstream" })
	pods(2, 1)
	e.settle()
	for name, content := range old {
		if get(e, data).Data[name] != content {
			t.Errorf("the old pod has lost its %s", name)
		}
	}
	pods(1, 1)
	e.await(func() error {
		left := get(e, e.configMap(data.Name)).Data
		return unless(len(left) == 1 && left[trustee.ConfigField] != "", fmt.Sprint(left))
	})
}

func (e *env) checkTakenOver(d *appsv1.Deployment) {
	e.Helper()
	all := string(must(json.Marshal(d)))
	for _, left := range []string{`"manager":"unknown"`, `"manager":"operator"`, "inherited-", "upstream", "ignored", "RUST_LOG", `"volumes"`, "/opt/trustee"} {
		if strings.Contains(all, left) {
			e.Errorf("%s still has %s: %s", d.Name, left, all)
		}
	}
}
