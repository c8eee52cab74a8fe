package defaults_test

import (
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestTwoStepsBeyondTheQuickStartAreHardened(t *testing.T) {
	s := newSite(t, "")
	n, m := s.installed(e2e.DebianLog())
	s.opens(n)
	if s.servesHTTP() || !strings.HasPrefix(s.Header(n).Tokens[0].Servers[0].URL, "https://") || e2e.Get(s.Env, m).Status.Binding.EK == "" {
		t.Fatalf("it is not on TLS alone, or its EK is not on record: %+v", m)
	}
	s.Contains(s.Shell("tec backup --recipient $(age-keygen -y identity.txt) fleet.age; cat identity.txt"), "# signer: "+string(e2e.Get(s.Env, s.Cluster).Status.BackupSigner))
	s.Shell("tec restore --dry-run --identity identity.txt fleet.age")

	s.Shell("mkdir backups")
	s.SetSpec(`"recovery":{"url":"file://%s"}`, s.File("backups"))
	s.Await(func() error {
		left := s.AwaitReason(s.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "join token")
		return e2e.Unless(!strings.Contains(left, ";"), left)
	})
	s.SetSpec(`"enrollment":{"mode":"Endorsed","allowedEKs":[%q]}`, m.Status.Binding.EK)
	s.AwaitReason(s.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOn)

	// It reads the images and the Machines too.
	s.Shell("tec approve --trust-label --name labelled " + e2e.Labelled(e2e.GoodBoot))
	s.Shell("tec reset --event-log " + m.Name)
	s.AwaitReason(s.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "unproven with labelled", m.Name+", have not proven Secure Boot")
}

func TestInitIsSafeToRepeat(t *testing.T) {
	s := newSite(t, "")
	before, identity := e2e.Get(s.Env, s.Cluster).Generation, s.Shell("cat identity.txt")
	again := "tec init --embedded --address " + s.Host
	s.Shell(again)
	s.Fails("tec init --embedded --address elsewhere.test", s.Host, "for life")
	s.Fails(again+" --identity other.txt", "not the identity")
	s.Fails("test -e other.txt")
	s.Fails(again+" --stock", "would let anyone enrol")
	if e2e.Get(s.Env, s.Cluster).Generation != before || s.Shell("cat identity.txt") != identity || s.Shell("stat -c %a identity.txt") != "600\n" {
		t.Fatal("the cluster object or the identity has changed")
	}
}

func TestInitCompletesAnInstallationThatExists(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	e.Install(func(c *kube.Cluster) { c.Spec.Profile, c.Spec.ManagedTLS = "", new(false) })
	e.StartServers(e.Cluster)
	e.AwaitReason(e.Cluster, v1alpha1.Enrolling, v1alpha1.ReasonRecipientsNeeded)
	stub := e.Stub()
	_, err := stub.Enrol(e.Context())
	e.Contains(e2e.ErrorText(err), "503", "spec.recovery.recipients")

	d := e.NewDesk(e2e.Plane)
	d.Shell("tec init --image tec.test/tec:1 --address " + e.Host)
	d.Contains(d.Shell("tec init --address "+e.Host+" 2>&1; cat identity.txt"), "stays as it is", string(e2e.Get(e, e.Cluster).Status.BackupSigner))
	if image := e2e.Get(e, e.Deployment(component.OperatorName)).Spec.Template.Spec.Containers[0].Image; image != "tec.test/tec:1" {
		t.Fatal(image)
	}
	e.AwaitReason(e.Cluster, v1alpha1.Enrolling, v1alpha1.ReasonOpen)
	e.Approve("debian", e2e.DebianImage())
	fixture.Must(stub.Enrol(e.Context()))

	e.SetSpec(`"keyBroker":"Trustee"`)
	e.AwaitReason(e.Cluster, v1alpha1.Enrolling, v1alpha1.ReasonStockProfileNeeded)
	_, err = stub.Enrol(e.Context())
	e.Contains(e2e.ErrorText(err), "503", "spec.profile")
}

func TestInitPrintsWhatTheAPIAccepts(t *testing.T) {
	d := e2e.NewEnv(t).NewDesk(e2e.Plane)
	printed := d.Shell("KUBECONFIG=/none tec init --stock --address ::1 --print manifests -n " + d.Namespace)
	for _, o := range e2e.DecodeAll(d.Env, []byte(printed)) {
		d.Must(e2e.Plane.Client.Apply(d.Context(), client.ApplyConfigurationFromUnstructured(o), client.DryRunAll, client.ForceOwnership))
	}
	recipient := strings.TrimSpace(d.Shell("age-keygen -y identity.txt"))
	d.Contains(printed, "profile: Stock", "[::1]:8080", recipient, "kind: Deployment", "tec-guard-cluster."+d.Namespace)
	d.Contains(d.Shell("tec init --address kbs.test --image tec.test/tec:1 --print helm"), "create: true", "repository: tec.test/tec", recipient)
	if strings.Contains(printed, "AGE-SECRET-KEY") || len(e2e.List(d.Env, &v1alpha1.TrustedExecutionClusterList{}).Items) > 0 {
		t.Fatal("it printed the identity, or changed the cluster")
	}
}
