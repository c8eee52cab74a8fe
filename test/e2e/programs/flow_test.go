package programs_test

import (
	"bytes"
	"debug/buildinfo"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestInstalledBinariesServeTheWholeFlow(t *testing.T) {
	e := e2e.NewEnv(t)
	tec := filepath.Join(e2e.Installed(), "tec")
	crds := e2e.DecodeAll(e, fixture.Must(harness.Run(e.Context(), nil, nil, tec, "manifests", "--crds")))
	if len(crds) != 5 {
		t.Fatalf("%d CRDs", len(crds))
	}
	for _, crd := range crds {
		e.Must(e2e.Plane.Client.Apply(e.Context(), client.ApplyConfigurationFromUnstructured(crd), client.DryRunAll, client.ForceOwnership))
	}

	logFile := filepath.Join(t.TempDir(), "operator.log") // and its working directory
	process := fixture.Must(harness.StartProcess(logFile, []string{"KUBECONFIG=" + e2e.Plane.Kubeconfig}, tec, "operator", "--embedded", "--listen-host", e.Host, "-n", e.Namespace))
	t.Cleanup(process.Kill)
	e.Install()
	e.IgnitionURL = "http://" + harness.Address(e.Host, e.Cluster.Spec.RegisterServerPort)
	for _, url := range []string{e.IgnitionURL, "http://" + e.Cluster.Spec.PublicTrusteeAddr, "http://" + e.Cluster.Spec.PublicAttestationKeyRegisterAddr} {
		e.AwaitReady(url)
	}
	image := e.Approve("debian", e2e.DebianImage())

	debian := fixture.Debian()
	n, enrolment := e.RealNode(debian.Boot(debian.Kernel)), e.Ignite()
	e.Must(n.Provision(e.Context(), enrolment.RawConfig))
	e.Must(n.Boot(e.Context(), debian.Boot(debian.Kernel)))
	e.Must(n.Unlock(e.Context(), n.Disk))
	fixture.Must(harness.Run(e.Context(), n.Env, nil, "clevis", "luks", "pass", "-d", n.Disk, "-s", "1"))
	m := e.Machine(enrolment.ID)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	if m.Status.Image != "debian" || m.Status.LastAttestationTime == nil || m.Pending() {
		t.Fatalf("after a release: %+v", m)
	}

	e.Must(n.Boot(e.Context(), debian.Boot(debian.OtherKernel)))
	e.Contains(e2e.ErrorText(n.Unlock(e.Context(), n.Disk)), "401", "kernel", "debian", "roll it back")
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonBootNotApproved, debian.Boot(debian.OtherKernel).PCR(4).String())
	if m.Status.Image != "debian" {
		t.Fatal("a refusal dropped the last image")
	}

	e.Delete(image)
	e.AwaitGone(image)
	e.Must(n.Boot(e.Context(), debian.Boot(debian.Kernel)))
	e.Contains(e2e.ErrorText(n.Unlock(e.Context(), n.Disk)), "No image is approved")

	if status := process.Stop(); status != 0 {
		t.Errorf("exit status %d after SIGTERM", status)
	}
	key := fixture.Must(kbs.ParseDiskKey(e2e.Get(e, e.Secret(enrolment.ID)).Data["root"])).Bytes()
	shown := string(fixture.Must(os.ReadFile(logFile))) + string(fixture.Must(json.Marshal(e2e.Get(e, m)))) + string(fixture.Must(json.Marshal(e2e.List(e, &corev1.EventList{}))))
	e.Contains(shown, "msg=released", "msg=refused")
	if strings.Contains(shown, string(key)) || strings.Contains(shown, base64.StdEncoding.EncodeToString(key)) {
		t.Fatal("the key is in a log, a status or an event")
	}
}

func TestAgentImportsNothingOfKubernetes(t *testing.T) {
	t.Parallel()
	info := fixture.Must(buildinfo.ReadFile(filepath.Join(e2e.Installed(), "tec-agent")))
	for _, dep := range info.Deps {
		if strings.Contains(dep.Path, "k8s.io") {
			t.Errorf("tec-agent links %s", dep.Path)
		}
	}
	if bytes.Contains(fixture.Must(os.ReadFile(filepath.Join(fixture.Root(), "go.mod"))), []byte("replace")) {
		t.Error("go.mod has a replace line, which breaks go install")
	}
}

func TestAgentCreatesNoKeyForADiskThatNoBrokerKnows(t *testing.T) {
	e := e2e.NewFleet(t)
	blank := e.RealNode(e2e.GoodBoot)
	n, m := e.Provisioned()
	e.Delete(m)
	e.AwaitGone(m)
	for range 2 {
		e.Contains(e2e.ErrorText(blank.Unlock(e.Context(), n.Disk)), "no attestation key")
	}
}

func TestAgentFailsOverToTheNextServer(t *testing.T) {
	e := e2e.NewFleet(t)
	n, config := e.RealNode(e2e.GoodBoot), e.Ignite().Config
	dead := config.Servers[0]
	dead.URL = "http://" + harness.Address(e.Host, fixture.Must(harness.FreePorts(e.Host, 1))[0])
	config.Servers = append(config.Servers, config.Servers[0])
	config.Servers[0] = dead
	e.Must(n.Provision(e.Context(), string(fixture.Must(json.Marshal(config)))))
	e.Must(n.Unlock(e.Context(), n.Disk))
}

func TestNamedTLSSecretsAreServedAndNeverFallBackToHTTP(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator(func(o *controller.Options) {
		o.Target.Config, o.Embedded, o.ListenHost = e2e.Plane.Config, true, e.Host
	})
	e.Install(func(c *kube.Cluster) { c.Spec.TrusteeSecret, c.Spec.AttestationKeyRegisterSecret = "tls", "tls" })
	e.IgnitionURL = "http://" + harness.Address(e.Host, e.Cluster.Spec.RegisterServerPort)
	e.AwaitReady(e.IgnitionURL)
	e.Approve("a", e2e.Labelled(e2e.GoodBoot))

	status, body := e.Request(http.DefaultClient, http.MethodGet, e.IgnitionURL+"/ignition-clevis-pin-trustee", "")
	if e.Contains(body, "ca.crt", "there is no Secret tls"); status != http.StatusServiceUnavailable {
		t.Fatalf("status %d with the Secret missing", status)
	}
	if _, err := harness.Get(e.Context(), "http://"+e.Cluster.Spec.PublicTrusteeAddr+"/healthz"); err == nil {
		t.Fatal("the broker answers plain HTTP")
	}

	cert, key := fixture.Certificate(e.Host)
	secret := e.Secret("tls")
	asSaved := append([]byte("\ufeff"), bytes.ReplaceAll(cert, []byte("\n"), []byte(" \r\n"))...)
	secret.Data = map[string][]byte{"tls.crt": asSaved, "tls.key": key, "ca.crt": asSaved}
	e.Create(secret)
	enrolment := e.Ignite()
	if s := enrolment.Servers[0]; !strings.HasPrefix(s.URL, "https://") || s.Cert != string(cert) {
		t.Fatalf("the node is told %+v", s)
	}
	n := e.RealNode(e2e.GoodBoot)
	e.Await(func() error { return n.Provision(e.Context(), enrolment.RawConfig) })
	e.Must(n.Unlock(e.Context(), n.Disk))
}
