package e2e

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
	"github.com/tecoperator/tec-operator/test/trusteetest"
)

type standIn = trusteetest.StandIn

// setSpec merges JSON members into the cluster object's spec.
func (e *env) setSpec(members string, args ...any) {
	e.Helper()
	e.patch(e.cluster, `{"spec":{`+fmt.Sprintf(members, args...)+`}}`)
}

// trusteePod switches to Trustee, and starts a pod with a stand-in in it.
func (e *env) trusteePod() (*trusteetest.Pod, *standIn) {
	e.Helper()
	e.setSpec(`"keyBroker":"Trustee"`)
	d := e.deployment("trustee-deployment")
	e.until(d, "Trustee's", func() bool { return d.Spec.Template.Spec.Containers[0].Command[0] == "/usr/local/bin/kbs" })
	pod := trusteetest.NewPod(e.T, cp.Client, e.ns, e.host, must(harness.FreePorts(e.host, 1))[0])
	s := pod.StandIn(e.T)
	e.await(func() error { return pod.Ready(e.ctx) })
	e.awaitInStep(pod.Name)
	return pod, s
}

// externalTrustee starts a stand-in with TLS, under an admin key that an administrator supplies.
func (e *env) externalTrustee() (trusteetest.Site, *standIn) {
	e.Helper()
	auth := e.secret(trustee.AuthSecret)
	auth.Data = must(trustee.CompleteAuth(nil))
	e.create(auth)
	site := trusteetest.NewSite(e.T, e.host, "spare", auth.Data, true)
	s := trusteetest.StartStandIn(site.Config)
	e.Cleanup(s.Kill)
	e.setSpec(`"externalTrustees":[{"name":"spare","url":"https://spare.invalid/","adminURL":%q,"ca":%q}]`, site.Endpoint.URL, site.Endpoint.CA)
	e.awaitInStep("spare")
	return site, s
}

func (e *env) awaitInStep(words ...string) {
	e.Helper()
	e.until(e.cluster, "in step with its spec", func() bool {
		c := kube.FindCondition(e.cluster.Status.Conditions, v1alpha1.TrusteeSynced)
		return c != nil && c.ObservedGeneration == e.cluster.Generation && c.Reason == string(v1alpha1.ReasonInStep) && missing(c.Message, words...) == ""
	})
}

func granted(s *standIn, n node) bool {
	return s.State().Mentions(base64.StdEncoding.EncodeToString(must(x509.MarshalPKIXPublicKey(&n.tpm.Key.PublicKey))))
}

func keyAt(s *standIn, n node) string { return s.State().Resources[kbs.ResourcePath(n.id)] }

func (e *env) awaitServed(s *standIn, nodes ...node) {
	e.Helper()
	for _, n := range nodes {
		e.await(func() error { return unless(granted(s, n) && keyAt(s, n) != "", "Trustee does not serve "+n.id) })
		if keyAt(s, n) != string(get(e, e.secret(n.id)).Data["root"]) || len(s.State().Exposed) > 0 {
			e.Fatal("Trustee has another key, or had it before the policies")
		}
	}
}

func (e *env) awaitWithheld(s *standIn, n node) {
	e.Helper()
	e.await(func() error { return unless(!granted(s, n) && keyAt(s, n) == "", "Trustee still serves "+n.id) })
}

// awaitRetry waits for two more tries of a call, by when a finalizer would have gone.
func (e *env) awaitRetry(s *standIn, call string) {
	e.Helper()
	count := func() int { return strings.Count(strings.Join(s.State().Calls, "\n"), call) }
	for range 2 {
		before := count()
		e.await(func() error { return unless(count() > before, "not tried again: "+call) })
	}
}

func TestSwitchingToTrusteeAndBackLosesNothing(t *testing.T) {
	e := newFleet(t, func(o *controller.Options) {
		o.Getenv = func(name string) string { return map[string]string{"RELATED_IMAGE_TRUSTEE": "example.org/kbs:1"}[name] }
	})
	n := e.enrol()
	key, builtin := e.unlocks(n), get(e, e.deployment("trustee-deployment"))
	inherited := e.secret("trustee-auth")
	auth := must(trustee.CompleteAuth(nil))
	inherited.Data = map[string][]byte{"private.key": auth["private.key"], "public.pub": auth["public.pub"]}
	e.create(inherited)

	pod, s := e.trusteePod()
	e.awaitServed(s, n)
	if got := get(e, inherited).Data; !bytes.Equal(got["private.key"], auth["private.key"]) || len(got["token.key"]) == 0 || !kube.OwnedBy(inherited, e.cluster.UID) {
		t.Fatal("the inherited trustee-auth was not taken up")
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Secret != nil && (len(volume.Secret.Items) == 0 || strings.Contains(fmt.Sprint(volume.Secret.Items), "private.key")) {
			t.Fatal("the pod has the admin key")
		}
	}
	if pod.Container().Image != "example.org/kbs:1" || *pod.Spec.AutomountServiceAccountToken || pod.Labels["app"] != "kbs" {
		t.Fatalf("%+v", pod.Pod)
	}
	e.awaitReason(e.cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "Trustee reads no event log", "--max-pending", "unencrypted", "attestation-key-register has no TLS.")

	e.setSpec(`"keyBroker":"Builtin"`)
	d := e.deployment("trustee-deployment")
	e.until(d, "as it was", func() bool { return equality.Semantic.DeepEqual(d.Spec, builtin.Spec) })
	if e.unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("another key")
	}
	// The pod serves until it is replaced, so revocations must still reach it.
	e.delete(e.keyOf(n))
	e.awaitWithheld(s, n)
	e.delete(pod.Pod)
	e.until(e.cluster, "rid of Trustee's conditions", func() bool { return len(e.cluster.Status.Conditions) == 3 })
}

func TestASwitchToTrusteeWaitsWhileItWouldStrandNodes(t *testing.T) {
	e := newFleet(t)
	logged := e.enrol()
	e.patch(e.machine(logged.id), fmt.Sprintf(`{"metadata":{"annotations":{%q:"2026-01-01T00:00:00Z"}}}`, v1alpha1.EventLogSinceAnnotation))
	e.settle()
	d := get(e, e.deployment("trustee-deployment"))
	before := d.Generation
	e.setSpec(`"keyBroker":"Trustee"`)
	if e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonSwitchHeld, "machine-"+logged.id, "trusteeWaivesEventLog"); get(e, d).Generation != before {
		t.Fatal("the built-in broker was replaced")
	}
	e.setSpec(`"trusteeWaivesEventLog":true`)
	_, s := e.trusteePod()
	e.awaitServed(s, logged)

	// Once Trustee is the broker, taking the waiver back withholds the key.
	e.setSpec(`"trusteeWaivesEventLog":false`)
	e.awaitWithheld(s, logged)
	e.settle()
	e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
}

func TestTrusteeIsNotReadyUntilRefilledAndAnIdleOperatorWritesNothing(t *testing.T) {
	e := newFleet(t)
	pod, s := e.trusteePod()
	a, b := e.enrol(), e.enrol()
	e.awaitServed(s, a, b)
	e.settle()

	e.operator.kill()
	audit, fills := e.audit(), e.log.count("filled a Trustee")
	e.startOperator()
	e.await(func() error { return unless(e.log.count("filled a Trustee") > fills, "no fill") })
	e.settle()
	before := s.State().Writes()
	e.awaitRetry(s, "GET reference-value")
	if w := writes(audit); len(w) > 0 || len(s.State().Writes()) > len(before) {
		t.Fatal(w, s.State().Writes()[len(before):])
	}

	s.Kill()
	e.awaitReason(e.cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonSyncFailed, pod.Name, "connection refused")
	s = pod.StandIn(t)
	e.await(func() error { return pod.Ready(e.ctx) })
	if !granted(s, a) || !granted(s, b) || !s.State().Mentions(goodBoot.PCR(4).String()) {
		t.Fatal("it is Ready before it is filled")
	}

	e.operator.kill()
	s.Kill()
	s = pod.StandIn(t)
	if pod.Live(e.ctx) != nil || pod.Ready(e.ctx) == nil {
		t.Fatal("an empty Trustee is Ready, or not live")
	}
	e.startOperator()
	_, second := e.trusteePod()
	e.awaitServed(s, a, b)
	e.awaitServed(second, a, b)
}

func TestTrusteePodWithTLSIsVerified(t *testing.T) {
	e := newEnv(t)
	cert, key := fixture.Certificate(e.host)
	secret := e.secret("tls")
	secret.Data = map[string][]byte{"tls.crt": cert, "tls.key": key, "ca.crt": cert}
	e.create(secret)
	e.startOperator()
	e.install(func(c *kube.Cluster) { c.Spec.TrusteeSecret, c.Spec.KeyBroker = "tls", v1alpha1.TrusteeBroker })
	e.awaitReason(e.cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonNoTrustee, "No pod")
	e.trusteePod()

	secret.Data["tls.crt"], secret.Data["tls.key"] = fixture.Certificate(e.host)
	e.must(cp.Client.Update(e.ctx, secret))
	impostor := trusteetest.NewPod(t, cp.Client, e.ns, e.host, must(harness.FreePorts(e.host, 1))[0])
	s := impostor.StandIn(t)
	e.awaitReason(e.cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonSyncFailed, impostor.Name, "certificate")
	if calls := s.State().Calls; len(calls) > 0 {
		t.Fatal(calls)
	}
}

func TestTrusteeGetsAKeyOnlyOnceItCannotExpire(t *testing.T) {
	e := newFleet(t)
	pod, s := e.trusteePod()
	template, unused := get(e, e.deployment("trustee-deployment")).Generation, e.ignite()
	var refusals atomic.Int32
	n := node{e.ignite().ID, fixture.NewSoftTPM(goodBoot)}
	e.awaitReason(e.machine(n.id), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.operator.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if req.Method == http.MethodPatch && strings.HasSuffix(req.URL.Path, "machines/machine-"+n.id) {
			refusals.Add(1)
			return harness.Failure(req, http.StatusForbidden, "Forbidden"), nil
		}
		return send()
	})
	before := len(s.State().Writes())
	e.must(e.register(n))
	e.await(func() error { return unless(refusals.Load() > 0, "the mark was left alone") })
	e.awaitRetry(s, "GET reference-value")
	if keyAt(s, n) != "" {
		t.Fatal("the key left while its Machine could expire")
	}
	e.operator.SetHook(nil)
	e.awaitServed(s, n)
	if cost := s.State().Writes()[before:]; len(cost) != 2 || get(e, e.deployment("trustee-deployment")).Generation != template || pod.Ready(e.ctx) != nil {
		t.Fatalf("a node cost %q, or a restart", cost)
	}

	e.operator.kill()
	e.startOperator(func(o *controller.Options) { o.PendingTTL = time.Nanosecond })
	e.awaitGone(e.machine(unused.ID))
	e.awaitServed(s, n)
}

func TestFinalizersWaitForTrusteeAndOneBadMachineHoldsUpNoOther(t *testing.T) {
	e := newFleet(t)
	_, s := e.trusteePod()
	bad, good := node{e.ignite().ID, fixture.NewSoftTPM(goodBoot)}, e.enrol()
	failing := func(word string) { s.Fail(func(call string) bool { return strings.Contains(call, word) }) }
	failing(bad.id)
	e.must(e.register(bad))
	message := e.awaitReason(e.cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonSyncFailed, "machine-"+bad.id, "401")
	e.awaitServed(s, good)
	s.Fail(nil)
	e.awaitServed(s, bad)
	for _, n := range []node{bad, good} {
		if key := must(kbs.ParseDiskKey([]byte(keyAt(s, n)))); strings.Contains(e.log.String()+message, string(key.Bytes())) {
			t.Fatal("a key is in the log or the status")
		}
	}

	failing(bad.id)
	e.delete(e.machine(bad.id))
	e.delete(e.machine(good.id))
	e.awaitGone(e.machine(good.id))
	e.awaitRetry(s, "DELETE resource/"+kbs.ResourcePath(bad.id))
	if e.read(e.machine(bad.id)) != nil || granted(s, bad) || keyAt(s, good) != "" {
		t.Fatal("a Machine went before its key, or a grant outlived it")
	}
	s.Fail(nil)
	e.awaitGone(e.machine(bad.id))
	if left := s.State().Resources; len(left) > 0 {
		t.Fatalf("%d keys are left", len(left))
	}

	revoked := e.enrol()
	e.awaitServed(s, revoked)
	ak := e.keyOf(revoked)
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	failing("POST reference-value")
	e.delete(e.image("a", ""))
	e.delete(ak)
	copied := e.secret(ak.Name)
	e.until(copied, "being deleted", func() bool { return copied.DeletionTimestamp != nil })
	e.awaitRetry(s, "POST reference-value")
	if e.read(e.image("a", "")) != nil || e.read(copied) != nil {
		t.Fatal("something went that Trustee still honours")
	}
	s.Fail(nil)
	e.awaitGone(e.image("a", ""), copied)
	if s.State().Mentions("pcr04") || granted(s, revoked) {
		t.Fatal("the last image has gone, and a boot or the key is still approved")
	}
}

func TestWhatTrusteeCannotJudgeIsWithheldAndNamed(t *testing.T) {
	e := newFleet(t)
	plain, logged, lost := e.enrol(), e.enrol(), e.enrol()
	e.patch(e.machine(logged.id), fmt.Sprintf(`{"metadata":{"annotations":{%q:"2026-01-01T00:00:00Z"}}}`, v1alpha1.EventLogSinceAnnotation))
	twin := e.machine(plain.id)
	twin.Name = "twin"
	e.create(e.machine("no-ak"))
	_, s := e.externalTrustee()
	e.awaitServed(s, plain, lost)
	e.awaitReason(e.cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonMachinesWithheld, "bind one: machine-no-ak.", "event-log-since: machine-"+logged.id+".")
	if granted(s, logged) || keyAt(s, logged) != "" {
		t.Fatal("a node can shed its event log by asking Trustee")
	}

	e.create(twin)
	e.delete(e.secret(lost.id))
	e.awaitReason(e.cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonMachinesWithheld, "machine-"+lost.id, "twin")
	e.delete(twin)
	e.setSpec(`"trusteeWaivesEventLog":true`)
	e.awaitInStep()
	if granted(s, lost) || keyAt(s, lost) == "" || !granted(s, logged) || slices.Contains(s.State().Calls, "DELETE resource/"+kbs.ResourcePath(plain.id)) {
		t.Fatal("the last copy of a key or a twin's key was deleted, or the waiver does nothing")
	}
	e.awaitReason(e.cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "trusteeWaivesEventLog", "external Trustee")

	for _, demand := range []string{"requireEventLog", "requireSecureBoot"} {
		e.setSpec(`"bootPolicy":{%q:true}`, demand)
		e.awaitReason(e.cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonPolicyUnenforceable, demand)
		e.awaitWithheld(s, plain)
		if s.State().Mentions("pcr04") || keyAt(s, lost) == "" {
			t.Fatal("a boot is approved, or the last copy of a key was deleted")
		}
		err := cp.Client.Patch(e.ctx, e.cluster, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"keyBroker":"Trustee"}}`)))
		e.contains(fmt.Sprint(err), "Trustee reads no event log", demand)
		e.setSpec(`"bootPolicy":null`)
		e.awaitServed(s, plain)
	}
}

func TestExternalTrusteeIsGivenToNodesAndCanBeDrained(t *testing.T) {
	e := newFleet(t)
	site, s := e.externalTrustee()
	servers := e.ignite().Servers
	if len(servers) != 2 || servers[0].URL != e.brokerURL || servers[1].URL != "https://spare.invalid" || servers[1].Cert != site.Endpoint.CA {
		t.Fatal(servers)
	}
	n := e.enrol()
	e.unlocks(n)
	e.awaitServed(s, n)

	e.setSpec(`"externalTrustees":[{"name":"spare","url":%q,"ca":%q,"drain":true}]`, site.Endpoint.URL, site.Endpoint.CA)
	e.awaitInStep()
	if granted(s, n) || keyAt(s, n) != "" || s.State().Mentions("pcr04") || len(e.ignite().Servers) != 1 {
		t.Fatal("a drained Trustee holds something, or nodes are sent to it")
	}

	// Only an address is known to be on loopback, so this name is never looked up.
	e.setSpec(`"externalTrustees":[{"name":"spare","url":"http://localhost:1"}]`)
	e.awaitReason(e.cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonSyncFailed, "plain HTTP")
	e.delete(e.machine(n.id))
	e.setSpec(`"externalTrustees":null`)
	e.awaitGone(e.machine(n.id))
}

func TestUninstallEmptiesAnExternalTrusteeAcrossARestart(t *testing.T) {
	e := newFleet(t)
	_, s := e.externalTrustee()
	n := e.enrol()
	e.awaitServed(s, n)
	s.Fail(func(string) bool { return true })
	e.delete(e.cluster)
	e.awaitReason(e.cluster, v1alpha1.Installed, v1alpha1.ReasonUninstalling)
	e.operator.kill()
	s.Fail(nil)
	e.startOperator()
	e.awaitGone(e.cluster, e.machine(n.id), e.secret(trustee.AuthSecret))
	if granted(s, n) || keyAt(s, n) != "" {
		t.Fatal("the key outlived the uninstall")
	}
}
