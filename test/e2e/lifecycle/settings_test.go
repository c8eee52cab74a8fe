package lifecycle_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	e := e2e.NewEnv(t)
	try := func(members string, args ...any) string {
		c := &kube.Cluster{ObjectMeta: e.Meta("c")}
		e.Must(yaml.UnmarshalStrict(fmt.Appendf(nil, "{"+members+"}", args...), &c.Spec))
		return e2e.ErrorText(e2e.Plane.Client.Create(e.Context(), c, client.DryRunAll))
	}
	for _, field := range []string{"publicTrusteeAddr", "publicRegisterServerAddr", "publicAttestationKeyRegisterAddr"} {
		for _, good := range []string{"kbs", " KBS_1.example.:65535/\n", "kbs:", "192.0.2.1:080", "[fd00::1]:1", "fd00::1", "::ffff:192.0.2.1"} {
			e.Contains(try("%s: %q", field, good), "no error")
		}
		for _, bad := range []string{"http://kbs:8080", "HTTPS://kbs", "kbs/path", "kbs:0", "kbs:65536", "kbs:http", "me@kbs", "a b", " ", ":8080"} {
			e.Contains(try("%s: %q", field, bad), "spec."+field, "no scheme or path")
		}
	}
	for _, field := range []string{"trusteeKbsPort", "registerServerPort", "attestationKeyRegisterPort"} {
		e.Contains(try("%s: 65535", field), "no error")
		e.Contains(try("%s: 65536", field), "spec."+field, "65535")
		e.Contains(try("%s: -1", field), "spec."+field)
	}
	cert, _ := fixture.Certificate(e.Host)
	for field, members := range map[string]string{
		"fallbackBrokers":                  `fallbackBrokers: [{url: "https://a", ca: %q}]`,
		"externalTrustees":                 `externalTrustees: [{name: t, url: "https://a", ca: %q}]`,
		"enrollment.ekChain":               `enrollment: {ekChain: %q}`,
		"enrollment.endorsementCAs":        `enrollment: {endorsementCAs: [%q]}`,
		"enrollment.google.endorsementCAs": `enrollment: {mode: Endorsed, google: {projects: [p], endorsementCAs: [%q]}}`,
	} {
		e.Contains(try(members, "# ours\r\n"+strings.ReplaceAll(string(cert), "\n", " ")), "no error")
		e.Contains(try(members, "/etc/pki/ca.pem"), "spec."+field, "as PEM")
	}
	e.Contains(try(`fallbackBrokers: [{url: "https://a:65536"}]`), "spec.fallbackBrokers[0].url")
	e.Contains(try(`recovery: {endpoint: "https://a:0"}`), "spec.recovery.endpoint")
}

func TestReadyIsFalseUntilEverySettingCanWork(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	cert, key := fixture.Certificate(e.Host)
	e.Install(func(c *kube.Cluster) {
		c.Spec.TrusteeSecret, c.Spec.PublicRegisterServerAddr = "tls", c.Spec.PublicTrusteeAddr
		c.Spec.Enrollment.EndorsementCAs, c.Spec.Recovery.Recipients = []string{string(cert), string(cert[:300])}, []string{"age1typo"}
	})
	faults := []string{`"tls", for broker's TLS, does not exist`, "both have the address", "endorsementCAs[1] has a damaged certificate", "recipient 1"}
	e.AwaitReason(e.Cluster, v1alpha1.Ready, v1alpha1.ReasonInvalidSettings, faults...)
	status, _ := e.Tec("status")
	e.Contains(status, faults...)

	secret := e.Secret("tls")
	secret.Data = map[string][]byte{corev1.TLSCertKey: cert}
	e.Create(secret)
	e.SetSpec(`"publicRegisterServerAddr":null`)
	e.AwaitReason(e.Cluster, v1alpha1.Ready, v1alpha1.ReasonInvalidSettings, "its key in tls.key")
	e.Patch(secret, fmt.Sprintf(`{"stringData":{"tls.key":%q}}`, key))
	e.SetSpec(`"enrollment":null,"recovery":null`)
	e.AwaitReason(e.Cluster, v1alpha1.Ready, v1alpha1.ReasonInvalidSettings, "needs a ca.crt")
	e.Patch(secret, fmt.Sprintf(`{"stringData":{"ca.crt":%q}}`, cert)) // which no watch shows
	e.AwaitReason(e.Cluster, v1alpha1.Ready, v1alpha1.ReasonPodsUnavailable)
}

// This has a control plane of its own, since it changes the CRDs.
func TestStoredSettingsThatAreNowRefusedCanBeUpdatedDeletedAndRestored(t *testing.T) {
	e := e2e.NewEnv(t)
	d, good := e.NewDesk(e2e.Plane), e.NewCluster()
	d.StartPlane("own")
	old := good.DeepCopy()
	old.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(v1alpha1.ClusterKind))
	old.Spec.Profile, old.Spec.RegisterServerPort = "", 80000
	old.Spec.PublicTrusteeAddr, old.Spec.PublicAttestationKeyRegisterAddr = "http://"+good.Spec.PublicTrusteeAddr, "http://"+good.Spec.PublicAttestationKeyRegisterAddr
	old.Spec.Enrollment.EndorsementCAs = []string{"root.pem"}
	old.Spec.FallbackBrokers = []v1alpha1.FallbackBroker{{URL: "https://" + e.Host + ":99999"}}
	old.Spec.ExternalTrustees = []v1alpha1.ExternalTrustee{{Name: "t", URL: v1alpha1.ServerURL("https://" + e.Host), CA: "ca.pem", Drain: true}}
	e.Must(os.WriteFile(d.File("old.yaml"), fixture.Must(yaml.Marshal(old)), 0o600))
	until := func(script, words string) {
		e.Helper()
		e.Await(func() error {
			out, err := d.Try(script)
			return e2e.Unless(strings.Contains(out+e2e.ErrorText(err), words), out+e2e.ErrorText(err))
		})
	}
	d.Shell("kubectl replace -f " + filepath.Join(fixture.Root(), "test", "testdata", "format-1", "crds.yaml"))
	until("kubectl create -f old.yaml", " created")
	d.Shell("tec manifests --crds | kubectl replace -f -")
	until("kubectl create --dry-run=server -f old.yaml", "is invalid")

	const ready = `kubectl get tecluster -o 'jsonpath={..conditions[?(@.type=="Ready")].message}'`
	patch := func(spec string) string {
		return "kubectl patch tecluster " + old.Name + " --type merge -p '{\"spec\":" + spec + "}'"
	}
	faults := []string{"publicTrusteeAddr", "publicAttestationKeyRegisterAddr", "registerServerPort", "endorsementCAs[0]", "fallbackBrokers[0].url", "externalTrustees[0].ca"}
	d.Shell(patch(`{"profile":"Stock","enrollment":{"maxMachines":7}}`))
	until(ready, "These cannot work")
	e.Contains(d.Shell(ready), faults...)
	d.Shell(`age-keygen -o identity.txt; tec backup --recipient "$(age-keygen -y identity.txt)" old.age`)

	// A value that never worked can be corrected, once, and not to another that cannot work.
	d.Fails(patch(`{"publicTrusteeAddr":"https://other"}`), "no scheme")
	d.Shell(patch(fmt.Sprintf(`{"publicTrusteeAddr":%q,"registerServerPort":%d}`, good.Spec.PublicTrusteeAddr, good.Spec.RegisterServerPort)))
	d.Fails(patch(`{"publicTrusteeAddr":"other"}`), "immutable")

	d.Shell("kubectl delete tecluster --all --cascade=orphan --timeout=1m")
	e.Contains(d.Shell("tec restore --identity identity.txt old.age"), faults...)
	until(ready, "Its servers are running")
	e.Contains(d.Shell("kubectl get tecluster -o yaml"), "maxMachines: 7", "publicTrusteeAddr: "+good.Spec.PublicTrusteeAddr)
}
