package trustee_test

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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
	"github.com/tecoperator/tec-operator/test/trusteetest"
)

type standIn = trusteetest.StandIn

// trusteePod switches to Trustee, and starts a pod with a stand-in in it.
func trusteePod(e *e2e.Env) (*trusteetest.Pod, *standIn) {
	e.Helper()
	e.SetSpec(`"keyBroker":"Trustee"`)
	d := e.Deployment("trustee-deployment")
	e.Until(d, "Trustee's", func() bool { return d.Spec.Template.Spec.Containers[0].Command[0] == "/usr/local/bin/kbs" })
	pod := trusteetest.NewPod(e.T, e2e.Plane.Client, e.Namespace, e.Host, fixture.Must(harness.FreePorts(e.Host, 1))[0])
	s := pod.StandIn(e.T)
	e.Await(func() error { return pod.Ready(e.Context()) })
	awaitInStep(e, pod.Name)
	return pod, s
}

// externalTrustee starts a stand-in with TLS, under an admin key that an administrator supplies.
func externalTrustee(e *e2e.Env) (trusteetest.Site, *standIn) {
	e.Helper()
	auth := e.Secret(trustee.AuthSecret)
	auth.Data = fixture.Must(trustee.CompleteAuth(nil))
	e.Create(auth)
	site := trusteetest.NewSite(e.T, e.Host, "spare", auth.Data, true)
	s := trusteetest.StartStandIn(site.Config)
	e.Cleanup(s.Kill)
	e.SetSpec(`"externalTrustees":[{"name":"spare","url":"https://spare.invalid/","adminURL":%q,"ca":%q}]`, site.Endpoint.URL, site.Endpoint.CA)
	awaitInStep(e, "spare")
	return site, s
}

func awaitInStep(e *e2e.Env, words ...string) {
	e.Helper()
	e.Until(e.Cluster, "in step with its spec", func() bool {
		c := kube.FindCondition(e.Cluster.Status.Conditions, v1alpha1.TrusteeSynced)
		return c != nil && c.ObservedGeneration == e.Cluster.Generation && c.Reason == string(v1alpha1.ReasonInStep) && e2e.Missing(c.Message, words...) == ""
	})
}

func granted(s *standIn, n e2e.Node) bool {
	return s.State().Mentions(base64.StdEncoding.EncodeToString(fixture.Must(x509.MarshalPKIXPublicKey(&n.TPM.Key.PublicKey))))
}

func keyAt(s *standIn, n e2e.Node) string { return s.State().Resources[kbs.ResourcePath(n.ID)] }

func awaitServed(e *e2e.Env, s *standIn, nodes ...e2e.Node) {
	e.Helper()
	for _, n := range nodes {
		e.Await(func() error { return e2e.Unless(granted(s, n) && keyAt(s, n) != "", "Trustee does not serve "+n.ID) })
		if keyAt(s, n) != string(e2e.Get(e, e.Secret(n.ID)).Data["root"]) || len(s.State().Exposed) > 0 {
			e.Fatal("Trustee has another key, or had it before the policies")
		}
	}
}

func awaitWithheld(e *e2e.Env, s *standIn, n e2e.Node) {
	e.Helper()
	e.Await(func() error { return e2e.Unless(!granted(s, n) && keyAt(s, n) == "", "Trustee still serves "+n.ID) })
}

// poll ends each check that a Trustee is still the one that was filled.
const poll = "POST resource/" + trustee.MarkerPrefix

// awaitRetry waits for two more tries of a call, by when a finalizer would have gone.
func awaitRetry(e *e2e.Env, s *standIn, call string) {
	e.Helper()
	count := func() int { return strings.Count(strings.Join(s.State().Calls, "\n"), call) }
	for range 2 {
		before := count()
		e.Await(func() error { return e2e.Unless(count() > before, "not tried again: "+call) })
	}
}

func TestSwitchingToTrusteeAndBackLosesNothing(t *testing.T) {
	e := e2e.NewFleet(t, func(o *controller.Options) {
		o.Getenv = func(name string) string { return map[string]string{"RELATED_IMAGE_TRUSTEE": "example.org/kbs:1"}[name] }
	})
	n := e.Enrol()
	key, builtin := e.Unlocks(n), e2e.Get(e, e.Deployment("trustee-deployment"))
	inherited := e.Secret("trustee-auth")
	auth := fixture.Must(trustee.CompleteAuth(nil))
	inherited.Data = map[string][]byte{"private.key": auth["private.key"], "public.pub": auth["public.pub"]}
	e.Create(inherited)

	pod, s := trusteePod(e)
	awaitServed(e, s, n)
	if got := e2e.Get(e, inherited).Data; !bytes.Equal(got["private.key"], auth["private.key"]) || len(got["token.key"]) == 0 || !kube.OwnedBy(inherited, e.Cluster.UID) {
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
	e.AwaitReason(e.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "Trustee reads no event log", "--max-pending", "unencrypted", "attestation-key-register has no TLS", "guard is missing", "recovery.url")

	e.SetSpec(`"keyBroker":"Builtin"`)
	d := e.Deployment("trustee-deployment")
	e.Until(d, "as it was", func() bool { return equality.Semantic.DeepEqual(d.Spec, builtin.Spec) })
	if e.Unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("another key")
	}
	// The pod serves until it is replaced, so revocations must still reach it.
	e.Delete(e.KeyOf(n))
	awaitWithheld(e, s, n)
	e.Delete(pod.Pod)
	e.Until(e.Cluster, "rid of Trustee's conditions", func() bool {
		return !slices.ContainsFunc(e.Cluster.Status.Conditions, func(c metav1.Condition) bool { return strings.HasPrefix(c.Type, "Trustee") })
	})
}

// sentALog is a patch that makes a Machine require an event log.
const sentALog = `{"spec":{"state":{"eventLogSince":"2026-01-01T00:00:00Z"}}}`

func TestASwitchToTrusteeWaitsWhileItWouldStrandNodes(t *testing.T) {
	e := e2e.NewFleet(t)
	logged := e.Enrol()
	e.Unlocks(logged)
	e.Patch(e.Machine(logged.ID), sentALog)
	e.Settle()
	d := e2e.Get(e, e.Deployment("trustee-deployment"))
	before := d.Generation
	e.SetSpec(`"keyBroker":"Trustee"`)
	if e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonSwitchHeld, "machine-"+logged.ID, "trusteeWaivesEventLog"); e2e.Get(e, d).Generation != before {
		t.Fatal("the built-in broker was replaced")
	}
	e.SetSpec(`"trusteeWaivesEventLog":true`)
	_, s := trusteePod(e)
	awaitServed(e, s, logged)

	// Once Trustee is the broker, taking the waiver back withholds the key.
	e.SetSpec(`"trusteeWaivesEventLog":false`)
	awaitWithheld(e, s, logged)
	e.Settle()
	e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
}

func TestTrusteeIsNotReadyUntilRefilledAndAnIdleOperatorWritesNothing(t *testing.T) {
	e := e2e.NewFleet(t)
	pod, s := trusteePod(e)
	a, b := e.Enrol(), e.Enrol()
	awaitServed(e, s, a, b)
	e.Settle()

	e.IdleAcrossRestart(func() []harness.Request {
		e.Operator.Kill()
		audit, fills := e.Audit(), e.Logs.Count("filled a Trustee")
		e.StartOperator()
		e.Await(func() error { return e2e.Unless(e.Logs.Count("filled a Trustee") > fills, "no fill") })
		e.Settle()
		before := s.State().Writes()
		if awaitRetry(e, s, poll); len(s.State().Writes()) > len(before) {
			t.Fatal(s.State().Writes()[len(before):])
		}
		return e2e.Writes(audit)
	})

	s.Kill()
	e.AwaitReason(e.Cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonSyncFailed, pod.Name, "connection refused")
	s = pod.StandIn(t)
	e.Await(func() error { return pod.Ready(e.Context()) })
	if !granted(s, a) || !granted(s, b) || !s.State().Mentions(e2e.GoodBoot.PCR(4).String()) {
		t.Fatal("it is Ready before it is filled")
	}

	e.Operator.Kill()
	s.Kill()
	s = pod.StandIn(t)
	if pod.Live(e.Context()) != nil || pod.Ready(e.Context()) == nil {
		t.Fatal("an empty Trustee is Ready, or not live")
	}
	e.StartOperator()
	_, second := trusteePod(e)
	awaitServed(e, s, a, b)
	awaitServed(e, second, a, b)
}

func TestTrusteePodWithTLSIsVerified(t *testing.T) {
	e := e2e.NewEnv(t)
	cert, key := fixture.Certificate(e.Host)
	secret := e.Secret("tls")
	secret.Data = map[string][]byte{"tls.crt": cert, "tls.key": key, "ca.crt": cert}
	e.Create(secret)
	e.StartOperator()
	e.Install(func(c *kube.Cluster) { c.Spec.TrusteeSecret, c.Spec.KeyBroker = "tls", v1alpha1.TrusteeBroker })
	e.AwaitReason(e.Cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonNoTrustee, "No pod")
	trusteePod(e)

	secret.Data["tls.crt"], secret.Data["tls.key"] = fixture.Certificate(e.Host)
	e.Must(e2e.Plane.Client.Update(e.Context(), secret))
	impostor := trusteetest.NewPod(t, e2e.Plane.Client, e.Namespace, e.Host, fixture.Must(harness.FreePorts(e.Host, 1))[0])
	s := impostor.StandIn(t)
	e.AwaitReason(e.Cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonSyncFailed, impostor.Name, "certificate")
	if calls := s.State().Calls; len(calls) > 0 {
		t.Fatal(calls)
	}
}

func TestTrusteeGetsAKeyOnlyOnceItCannotExpire(t *testing.T) {
	e := e2e.NewFleet(t)
	pod, s := trusteePod(e)
	template, unused := e2e.Get(e, e.Deployment("trustee-deployment")).Generation, e.Ignite()
	var refusals atomic.Int32
	n := e2e.Node{ID: e.Ignite().ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	e.AwaitReason(e.Machine(n.ID), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Operator.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if req.Method == http.MethodPatch && strings.HasSuffix(req.URL.Path, "machines/machine-"+n.ID) {
			refusals.Add(1)
			return harness.Failure(req, http.StatusForbidden, "Forbidden"), nil
		}
		return send()
	})
	before := len(s.State().Writes())
	e.Must(e.Register(n))
	e.Await(func() error { return e2e.Unless(refusals.Load() > 0, "the mark was left alone") })
	awaitRetry(e, s, poll)
	if keyAt(s, n) != "" {
		t.Fatal("the key left while its Machine could expire")
	}
	e.Operator.SetHook(nil)
	awaitServed(e, s, n)
	if cost := s.State().Writes()[before:]; len(cost) != 2 || e2e.Get(e, e.Deployment("trustee-deployment")).Generation != template || pod.Ready(e.Context()) != nil {
		t.Fatalf("a node cost %q, or a restart", cost)
	}

	e.Operator.Kill()
	e.StartOperator(func(o *controller.Options) { o.PendingTTL = time.Nanosecond })
	e.AwaitGone(e.Machine(unused.ID))
	awaitServed(e, s, n)
}

func TestFinalizersWaitForTrusteeAndOneBadMachineHoldsUpNoOther(t *testing.T) {
	e := e2e.NewFleet(t)
	_, s := trusteePod(e)
	bad, good := e2e.Node{ID: e.Ignite().ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}, e.Enrol()
	failing := func(word string) { s.Fail(func(call string) bool { return strings.Contains(call, word) }) }
	failing(bad.ID)
	e.Must(e.Register(bad))
	message := e.AwaitReason(e.Cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonSyncFailed, "machine-"+bad.ID, "401")
	awaitServed(e, s, good)
	s.Fail(nil)
	awaitServed(e, s, bad)
	for _, n := range []e2e.Node{bad, good} {
		if key := fixture.Must(kbs.ParseDiskKey([]byte(keyAt(s, n)))); strings.Contains(e.Logs.String()+message, string(key.Bytes())) {
			t.Fatal("a key is in the log or the status")
		}
	}

	failing(bad.ID)
	e.Delete(e.Machine(bad.ID))
	e.Delete(e.Machine(good.ID))
	e.AwaitGone(e.Machine(good.ID))
	awaitRetry(e, s, "DELETE resource/"+kbs.ResourcePath(bad.ID))
	if e.Read(e.Machine(bad.ID)) != nil || granted(s, bad) || keyAt(s, good) != "" {
		t.Fatal("a Machine went before its key, or a grant outlived it")
	}
	s.Fail(nil)
	e.AwaitGone(e.Machine(bad.ID))
	if left := s.State().Resources; len(left) > 0 {
		t.Fatalf("%d keys are left", len(left))
	}

	revoked := e.Enrol()
	awaitServed(e, s, revoked)
	ak := e.KeyOf(revoked)
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	failing("POST reference-value")
	e.Delete(e.Image("a", ""))
	e.Delete(ak)
	copied := e.Secret(ak.Name)
	e.Until(copied, "being deleted", func() bool { return copied.DeletionTimestamp != nil })
	awaitRetry(e, s, "POST reference-value")
	if e.Read(e.Image("a", "")) != nil || e.Read(copied) != nil {
		t.Fatal("something went that Trustee still honours")
	}
	s.Fail(nil)
	e.AwaitGone(e.Image("a", ""), copied)
	if s.State().Mentions("pcr04") || granted(s, revoked) {
		t.Fatal("the last image has gone, and a boot or the key is still approved")
	}
}

func TestWhatTrusteeCannotJudgeIsWithheldAndNamed(t *testing.T) {
	e := e2e.NewFleet(t)
	plain, logged, lost := e.Enrol(), e.Enrol(), e.Enrol()
	e.Patch(e.Machine(logged.ID), sentALog)
	twin := e.Machine(plain.ID)
	twin.Name = "twin"
	e.Create(e.Machine("no-ak"))
	_, s := externalTrustee(e)
	awaitServed(e, s, plain, lost)
	e.AwaitReason(e.Cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonMachinesWithheld, `"tec approve --machine": machine-no-ak.`, "tec reset --event-log", "machine-"+logged.ID+".")
	if granted(s, logged) || keyAt(s, logged) != "" {
		t.Fatal("a node can shed its event log by asking Trustee")
	}

	e.Create(twin)
	e.Delete(e.Secret(lost.ID))
	e.AwaitReason(e.Cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonMachinesWithheld, "machine-"+lost.ID, "twin")
	e.Delete(twin)
	e.SetSpec(`"trusteeWaivesEventLog":true`)
	awaitInStep(e)
	if granted(s, lost) || keyAt(s, lost) == "" || !granted(s, logged) || slices.Contains(s.State().Calls, "DELETE resource/"+kbs.ResourcePath(plain.ID)) {
		t.Fatal("the last copy of a key or a twin's key was deleted, or the waiver does nothing")
	}
	e.AwaitReason(e.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "trusteeWaivesEventLog", "external Trustee")

	for _, demand := range []string{"requireEventLog", "requireSecureBoot"} {
		e.SetSpec(`"bootPolicy":{%q:true}`, demand)
		e.AwaitReason(e.Cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonPolicyUnenforceable, demand)
		awaitWithheld(e, s, plain)
		if s.State().Mentions("pcr04") || keyAt(s, lost) == "" {
			t.Fatal("a boot is approved, or the last copy of a key was deleted")
		}
		err := e2e.Plane.Client.Patch(e.Context(), e.Cluster, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"keyBroker":"Trustee"}}`)))
		e.Contains(fmt.Sprint(err), "Trustee reads no event log", demand)
		e.SetSpec(`"bootPolicy":null`)
		awaitServed(e, s, plain)
	}
}

func TestExternalTrusteeIsGivenToNodesAndCanBeDrained(t *testing.T) {
	e := e2e.NewFleet(t)
	site, s := externalTrustee(e)
	servers := e.Ignite().Servers
	if len(servers) != 2 || servers[0].URL != e.BrokerURL || servers[1].URL != "https://spare.invalid" || servers[1].Cert != site.Endpoint.CA {
		t.Fatal(servers)
	}
	n := e.Enrol()
	e.Unlocks(n)
	awaitServed(e, s, n)

	e.SetSpec(`"externalTrustees":[{"name":"spare","url":%q,"ca":%q,"drain":true}]`, site.Endpoint.URL, site.Endpoint.CA)
	awaitInStep(e)
	if granted(s, n) || keyAt(s, n) != "" || s.State().Mentions("pcr04") || len(e.Ignite().Servers) != 1 {
		t.Fatal("a drained Trustee holds something, or nodes are sent to it")
	}

	// Only an address is known to be on loopback, so this name is never looked up.
	e.SetSpec(`"externalTrustees":[{"name":"spare","url":"http://localhost:1"}]`)
	e.AwaitReason(e.Cluster, v1alpha1.TrusteeSynced, v1alpha1.ReasonSyncFailed, "plain HTTP")
	e.Delete(e.Machine(n.ID))
	e.SetSpec(`"externalTrustees":null`)
	e.AwaitGone(e.Machine(n.ID))
}

func TestUninstallEmptiesAnExternalTrusteeAcrossARestart(t *testing.T) {
	e := e2e.NewFleet(t)
	_, s := externalTrustee(e)
	n := e.Enrol()
	awaitServed(e, s, n)
	s.Fail(func(string) bool { return true })
	e.Delete(e.Cluster)
	e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonUninstalling)
	e.Operator.Kill()
	s.Fail(nil)
	e.StartOperator()
	e.AwaitGone(e.Cluster, e.Machine(n.ID), e.Secret(trustee.AuthSecret))
	if granted(s, n) || keyAt(s, n) != "" {
		t.Fatal("the key outlived the uninstall")
	}
}

func TestConfidentialVMIsNeverLeftToTrustee(t *testing.T) {
	c := e2e.NewCloud(t)
	c.AllowParavisor()
	plain, registered := c.Enrol(), c.Enrol()
	c.Boots(c.NewGuest(v1alpha1.AzureSNP, registered.ID))
	_, s := externalTrustee(c.Env)
	awaitServed(c.Env, s, plain)
	c.AwaitReason(c.Cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonMachinesWithheld, "vTPM", registered.ID)
	if granted(s, registered) || keyAt(s, registered) != "" {
		t.Fatal("the pin's key can go round the hardware checks by asking Trustee")
	}

	c.SetSpec(`"bootPolicy":{"requireConfidentialVM":true}`)
	c.AwaitReason(c.Cluster, v1alpha1.TrusteeServesAll, v1alpha1.ReasonPolicyUnenforceable, "requireConfidentialVM")
	awaitWithheld(c.Env, s, plain)
	err := e2e.Plane.Client.Patch(c.Context(), c.Cluster, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"keyBroker":"Trustee"}}`)))
	c.Contains(fmt.Sprint(err), "Only the built-in broker")
	next, waiting := c.Enrol(), c.Enrol()
	c.Settle()
	c.Boots(c.NewGuest(v1alpha1.AzureTDX, next.ID))
	c.SetSpec(`"bootPolicy":{"requireConfidentialVM":false}`)
	awaitServed(c.Env, s, plain, waiting)
}

func TestTrusteeDoesNotTakeNodesOfTheOtherScheme(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	trusteePod(e)
	e.SetSpec(`"managedTLS":true`)
	e.AwaitReason(e.Cluster, v1alpha1.Installed, v1alpha1.ReasonSwitchHeld, "only https", n.ID)
	if d := e2e.Get(e, e.Deployment("trustee-deployment")); d.Spec.Template.Spec.Containers[0].Command[0] != component.Binary {
		t.Fatal("the built-in broker has not taken over")
	}
}
