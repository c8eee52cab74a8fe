package e2e

import (
	"bytes"
	"debug/buildinfo"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func decodeAll(e *env, manifests []byte) (objects []*unstructured.Unstructured) {
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifests), 4096)
	for {
		obj := &unstructured.Unstructured{}
		err := decoder.Decode(&obj.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		if e.must(err); obj.Object != nil {
			objects = append(objects, obj)
		}
	}
}

func TestInstalledBinariesServeTheWholeFlow(t *testing.T) {
	e := newEnv(t)
	tec := filepath.Join(installed(), "tec")
	crds := decodeAll(e, must(harness.Run(e.ctx, nil, nil, tec, "manifests", "--crds")))
	if len(crds) != 4 {
		t.Fatalf("%d CRDs", len(crds))
	}
	for _, crd := range crds {
		e.must(cp.Client.Apply(e.ctx, client.ApplyConfigurationFromUnstructured(crd), client.DryRunAll, client.ForceOwnership))
	}

	logFile := filepath.Join(t.TempDir(), "operator.log") // and its working directory
	process := must(harness.StartProcess(logFile, []string{"KUBECONFIG=" + cp.Kubeconfig}, tec, "operator", "--embedded", "--listen-host", e.host, "-n", e.ns))
	t.Cleanup(process.Kill)
	e.install()
	e.ignitionURL = "http://" + harness.Address(e.host, e.cluster.Spec.RegisterServerPort)
	for _, url := range []string{e.ignitionURL, "http://" + e.cluster.Spec.PublicTrusteeAddr, "http://" + e.cluster.Spec.PublicAttestationKeyRegisterAddr} {
		e.awaitReady(url)
	}
	image := e.approve("debian", debianImage())

	debian := fixture.Debian()
	n, enrolment := e.realNode(debian.Boot(debian.Kernel)), e.ignite()
	e.must(n.Provision(e.ctx, enrolment.RawConfig))
	e.must(n.Boot(e.ctx, debian.Boot(debian.Kernel)))
	e.must(n.Unlock(e.ctx, n.Disk))
	must(harness.Run(e.ctx, n.Env, nil, "clevis", "luks", "pass", "-d", n.Disk, "-s", "1"))
	m := e.machine(enrolment.ID)
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	if m.Status.Image != "debian" || m.Status.LastAttestationTime == nil || m.Pending() {
		t.Fatalf("after a release: %+v", m)
	}

	e.must(n.Boot(e.ctx, debian.Boot(debian.OtherKernel)))
	e.contains(errorText(n.Unlock(e.ctx, n.Disk)), "401", "kernel", "debian", "roll it back")
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonBootNotApproved, debian.Boot(debian.OtherKernel).PCR(4).String())
	if m.Status.Image != "debian" {
		t.Fatal("a refusal dropped the last image")
	}

	e.delete(image)
	e.awaitGone(image)
	e.must(n.Boot(e.ctx, debian.Boot(debian.Kernel)))
	e.contains(errorText(n.Unlock(e.ctx, n.Disk)), "No image is approved")

	if status := process.Stop(); status != 0 {
		t.Errorf("exit status %d after SIGTERM", status)
	}
	key := must(kbs.ParseDiskKey(get(e, e.secret(enrolment.ID)).Data["root"])).Bytes()
	shown := string(must(os.ReadFile(logFile))) + string(must(json.Marshal(get(e, m)))) + string(must(json.Marshal(list(e, &corev1.EventList{}))))
	e.contains(shown, "msg=released", "msg=refused")
	if strings.Contains(shown, string(key)) || strings.Contains(shown, base64.StdEncoding.EncodeToString(key)) {
		t.Fatal("the key is in a log, a status or an event")
	}
}

func errorText(err error) string {
	if err == nil {
		return "no error"
	}
	return err.Error()
}

func TestAgentImportsNothingOfKubernetes(t *testing.T) {
	t.Parallel()
	info := must(buildinfo.ReadFile(filepath.Join(installed(), "tec-agent")))
	for _, dep := range info.Deps {
		if strings.Contains(dep.Path, "k8s.io") {
			t.Errorf("tec-agent links %s", dep.Path)
		}
	}
	if bytes.Contains(must(os.ReadFile(filepath.Join(fixture.Root(), "go.mod"))), []byte("replace")) {
		t.Error("go.mod has a replace line, which breaks go install")
	}
}

func TestAgentNeverCreatesAKeyToDecrypt(t *testing.T) {
	e := newFleet(t)
	n, blank := e.realNode(goodBoot), e.realNode(goodBoot)
	e.must(n.Provision(e.ctx, e.ignite().RawConfig))
	for range 2 {
		e.contains(errorText(blank.Unlock(e.ctx, n.Disk)), "no attestation key")
	}
}

func TestAgentFailsOverToTheNextServer(t *testing.T) {
	e := newFleet(t)
	n, config := e.realNode(goodBoot), e.ignite().Config
	dead := config.Servers[0]
	dead.URL = "http://" + harness.Address(e.host, must(harness.FreePorts(e.host, 1))[0])
	config.Servers = append(config.Servers, config.Servers[0])
	config.Servers[0] = dead
	e.must(n.Provision(e.ctx, string(must(json.Marshal(config)))))
	e.must(n.Unlock(e.ctx, n.Disk))
}

func TestNamedTLSSecretsAreServedAndNeverFallBackToHTTP(t *testing.T) {
	e := newEnv(t)
	e.startOperator(func(o *controller.Options) {
		o.Target.Config, o.Embedded, o.ListenHost = cp.Config, true, e.host
	})
	e.install(func(c *kube.Cluster) { c.Spec.TrusteeSecret, c.Spec.AttestationKeyRegisterSecret = "tls", "tls" })
	e.ignitionURL = "http://" + harness.Address(e.host, e.cluster.Spec.RegisterServerPort)
	e.awaitReady(e.ignitionURL)
	e.approve("a", labelled(goodBoot))

	status, body := e.request(http.DefaultClient, http.MethodGet, e.ignitionURL+"/ignition-clevis-pin-trustee", "")
	if e.contains(body, "ca.crt", "not found"); status != http.StatusServiceUnavailable {
		t.Fatalf("status %d with the Secret missing", status)
	}
	if _, err := harness.Get(e.ctx, "http://"+e.cluster.Spec.PublicTrusteeAddr+"/healthz"); err == nil {
		t.Fatal("the broker answers plain HTTP")
	}

	cert, key := fixture.Certificate(e.host)
	secret := e.secret("tls")
	asSaved := append([]byte("\ufeff"), bytes.ReplaceAll(cert, []byte("\n"), []byte(" \r\n"))...)
	secret.Data = map[string][]byte{"tls.crt": asSaved, "tls.key": key, "ca.crt": asSaved}
	e.create(secret)
	enrolment := e.ignite()
	if s := enrolment.Servers[0]; !strings.HasPrefix(s.URL, "https://") || s.Cert != string(cert) {
		t.Fatalf("the node is told %+v", s)
	}
	n := e.realNode(goodBoot)
	e.await(func() error { return n.Provision(e.ctx, enrolment.RawConfig) })
	e.must(n.Unlock(e.ctx, n.Disk))
}
