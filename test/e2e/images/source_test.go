package images_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// pipeline is an installation, with a registry and a signing key of its own.
type pipeline struct {
	*e2e.Desk
	registry *fixture.Registry
	cosign   *fixture.Cosign
	metrics  string
}

func newPipeline(t *testing.T) *pipeline {
	e := e2e.NewEnv(t)
	p := &pipeline{e.NewDesk(e2e.Plane), fixture.StartRegistry(), fixture.NewCosign(t.TempDir()), harness.Address(e.Host, fixture.Must(harness.FreePorts(e.Host, 1))[0])}
	t.Cleanup(p.registry.Close)
	e.StartOperator(func(o *controller.Options) { o.MetricsAddr = p.metrics })
	e.Install()
	e.StartServers(e.Cluster)
	return p
}

func version(n int) fixture.Boot { return fixture.MadeUpBoot(fmt.Sprint(n), fmt.Sprint(n)) }

func (p *pipeline) push(n int) string {
	return p.registry.Push(fmt.Sprintf("os:%d.0.0", n), fixture.Labelled(fixture.Image(), version(n).Label("events")))
}

// release pushes and signs a version, and gives the ApprovedImage that the source "os" makes of it.
func (p *pipeline) release(n int) *v1alpha1.ApprovedImage {
	reference := p.cosign.Sign(p.push(n), fixture.AsBundle)
	return p.Image("os-"+reference[len(reference)-64:][:12], reference)
}

func (p *pipeline) policy(key string) string {
	return fmt.Sprintf(`"signatures":{"repositories":[{"name":"%s/os","keys":[%q]}]}`, p.registry.Host(), key)
}

func (p *pipeline) source(keep int32) *v1alpha1.ImageSource {
	source := &v1alpha1.ImageSource{ObjectMeta: p.Meta("os"), Spec: v1alpha1.ImageSourceSpec{Repository: p.registry.Host() + "/os", Semver: ">=1", Keep: keep, IntervalSeconds: 1}}
	p.Create(source)
	return source
}

func (p *pipeline) down(down bool) {
	p.registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if down {
			w.WriteHeader(http.StatusBadGateway)
		}
		return down
	})
}

// boots waits until the node gets its key on that version, and its Machine says so.
func (p *pipeline) boots(n e2e.Node, v int, image *v1alpha1.ApprovedImage) {
	p.Helper()
	p.Unlocks(n.Booted(version(v)))
	m := p.Machine(n.ID)
	p.Until(m, "on "+image.Name, func() bool { return m.Status.Image == image.Name })
}

func TestASourceFollowsWhatIsSigned(t *testing.T) {
	p := newPipeline(t)
	first, source := p.release(1), p.source(1)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonNoSignaturePolicy)
	p.SetSpec("%s", p.policy(p.cosign.Public))
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonReady, "1.0.0", first.Name)
	p.AwaitControlled(p.Cluster, source)
	p.AwaitControlled(source, first)
	n, idle := p.Enrol(), p.Enrol()
	p.boots(n, 1, first)
	p.boots(idle, 1, first)

	second := p.release(2)
	p.boots(n, 2, second)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonReady, "2.0.0", "1 older image")

	p.push(3)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonNotSigned, "3.0.0", "no signature")
	p.AwaitRefusal(idle.Booted(version(3)), http.StatusUnauthorized)
	p.Fails("tec status", "The source os is not ready", "3.0.0")
	p.Await(func() error {
		page, err := harness.Get(p.Context(), "http://"+p.metrics+"/metrics")
		return e2e.Unless(strings.Contains(string(page), fmt.Sprintf("tec_sources_not_ready{namespace=%q} 1", p.Namespace)), fmt.Sprint("no alert's metric: ", err))
	})

	// Version 1 outlasts the Machine that boots it, since the other would roll back to it.
	p.Delete(p.Machine(idle.ID))
	p.AwaitGone(p.Machine(idle.ID))
	fourth := p.release(4)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonReady, "4.0.0", "2 older images")
	p.boots(n, 4, fourth)
	p.AwaitGone(first)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonReady, "1 older image")

	// A revocation holds, through a restore too.
	p.Shell("tec revoke " + fourth.Name)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonImageRevoked)
	p.Patch(source, `{"spec":{"semver":">=0.1"}}`)
	p.Until(source, "following the new range", func() bool { return strings.HasSuffix(source.Status.Following, ">=0.1") })
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonImageRevoked)
	p.Shell(`age-keygen -o key.txt; tec backup --recipient "$(age-keygen -y key.txt)" fleet.age`)
	p.Delete(source, e2e.Foreground)
	p.AwaitGone(source, second)
	p.down(true)
	p.Operator.Kill()
	p.Shell("echo '# signer: " + string(e2e.Get(p.Env, p.Cluster).Status.BackupSigner) + "' >>key.txt; tec restore --identity key.txt fleet.age")
	p.StartOperator()
	p.boots(n, 2, second)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonPollFailed, "502")
	p.AwaitControlled(source, second)
	p.down(false)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonImageRevoked)

	p.Delete(source, e2e.Orphan)
	p.AwaitControlled(p.Cluster, second)
}

func TestTheSignaturePolicyHoldsForEveryImage(t *testing.T) {
	p := newPipeline(t)
	signed, unsigned := p.Approve("signed", p.cosign.Sign(p.push(1), fixture.AsTag)), p.Approve("unsigned", p.push(2))
	elsewhere := p.Approve("elsewhere", e2e.Labelled(e2e.GoodBoot))
	a, b := p.Enrol(), p.Enrol()
	p.boots(a, 1, signed)
	p.boots(b, 2, unsigned)

	p.Shell("tec verify --key " + p.cosign.PublicFile + " " + p.registry.Host() + "/os:1.0.0")
	p.Fails("tec verify --key "+p.cosign.PublicFile+" "+unsigned.Spec.Image, "no signature", "exit status 1")
	p.Must(os.WriteFile(p.File("policy.json"), []byte(`{"apiVersion":"`+v1alpha1.GroupVersion.String()+`","kind":"TrustedExecutionCluster","spec":{"profile":"Stock",`+p.policy(p.cosign.Public)+`}}`), 0o600))
	p.Shell("tec verify --policy policy.json " + signed.Spec.Image)
	p.Fails("tec explain --policy policy.json", "would strand 1 node", "machine-"+b.ID, "elsewhere, unsigned")

	p.SetSpec("%s", p.policy(p.cosign.Public))
	p.AwaitReason(unsigned, v1alpha1.Committed, v1alpha1.ReasonNotSigned, "no signature")
	p.AwaitReason(elsewhere, v1alpha1.Committed, v1alpha1.ReasonNotSigned, "does not name its repository")
	p.AwaitRefusal(b.Booted(version(2)), http.StatusUnauthorized)
	p.Fails("tec approve --name new "+p.push(3), "does not meet the signature policy")
	if e2e.Get(p.Env, p.Image("new", "")).Status.Measurements != nil {
		t.Fatal("an unsigned image was measured")
	}
	p.cosign.Sign(unsigned.Spec.Image, fixture.AsBundle)
	p.AwaitReason(unsigned, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	p.Until(signed, "verified", func() bool {
		return signed.Status.Signature != nil && signed.Status.Signature.Form == v1alpha1.SignatureTag
	})

	p.down(true)
	p.Operator.Kill()
	p.StartOperator()
	p.AwaitReason(p.Image("new", ""), v1alpha1.Committed, v1alpha1.ReasonNotSigned, "cannot be read yet")
	if p.Settle(); !e2e.Get(p.Env, signed).Approves() {
		t.Fatal("an outage has withdrawn an image")
	}
	p.SetSpec("%s", p.policy(fixture.NewSoftTPM(nil).PEM()))
	p.AwaitRefusal(a.Booted(version(1)), http.StatusUnauthorized)
	p.SetSpec(`"signatures":null`)
	p.AwaitReason(signed, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
}

func TestAnImageThatComesFromElsewhereGetsNoGrace(t *testing.T) {
	p := newPipeline(t)
	unsigned := p.Approve("unsigned", p.push(1))
	p.Shell(`age-keygen -o key.txt; tec backup --recipient "$(age-keygen -y key.txt)" fleet.age`)
	p.Delete(p.Cluster, e2e.Orphan)
	p.AwaitGone(p.Cluster)
	p.down(true)
	p.Install(func(c *kube.Cluster) {
		c.Spec.Signatures.Repositories = []v1alpha1.SignedRepository{{Name: p.registry.Host() + "/os", Keys: []string{p.cosign.Public}}}
	})
	p.AwaitReason(unsigned, v1alpha1.Committed, v1alpha1.ReasonNotSigned)
	p.AwaitControlled(p.Cluster, unsigned)

	p.Operator.Kill()
	p.Shell("tec restore --any-signer --identity key.txt fleet.age")
	if e2e.Get(p.Env, unsigned).Approves() {
		t.Fatal("a restore has committed an image that fails the policy")
	}
}

func TestASourceTakesWhatIsApprovedAndCanMove(t *testing.T) {
	p := newPipeline(t)
	first := p.release(1)
	p.Shell("tec approve " + first.Spec.Image)
	p.SetSpec(`"signatures":{"repositories":[{"name":"%s/*","keys":[%q]}]}`, p.registry.Host(), p.cosign.Public)
	source := p.source(1)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonReady, first.Name)

	moved := p.cosign.Sign(p.registry.Push("moved:1.0.0", fixture.Labelled(fixture.Image(), version(1).Label("events"))), fixture.AsTag)
	p.Patch(source, `{"spec":{"repository":"`+p.registry.Host()+`/moved"}}`)
	p.AwaitReason(source, v1alpha1.Ready, v1alpha1.ReasonReady, "os-"+fixture.Sum(moved).String()[:12])
}
