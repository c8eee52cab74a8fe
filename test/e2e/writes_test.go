package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func (e *env) deployment(name string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: e.meta(name)}
}

func TestWorkloadsHaveUpstreamsNames(t *testing.T) {
	e := newEnv(t)
	e.startOperator()
	e.install(func(c *kube.Cluster) {
		c.Spec.TrusteeKbsPort, c.Spec.RegisterServerPort, c.Spec.AttestationKeyRegisterPort = 443, 0, 0
	})
	for _, want := range []string{
		"trustee-deployment kbs map[app:kbs] kbs-service kbs-port 443 8080",
		"register-server register-server map[app:register-server] register-server register-server-port 8000 8000",
		"attestation-key-register attestation-key-register map[app:attestation-key-register] attestation-key-register http 8001 8001",
	} {
		words := strings.Fields(want)
		d, s := get(e, e.deployment(words[0])), get(e, &corev1.Service{ObjectMeta: e.meta(words[3])})
		port := s.Spec.Ports[0]
		got := fmt.Sprintln(d.Name, d.Spec.Template.Spec.Containers[0].Name, d.Spec.Selector.MatchLabels, s.Name, port.Name, port.Port, port.TargetPort.IntVal)
		if got != want+"\n" || fmt.Sprint(s.Spec.Selector) != words[2] {
			t.Errorf("got %swant %s", got, want)
		}
	}
}

func TestChildrenAreRepairedAndOthersFieldsKept(t *testing.T) {
	e := newInstall(t)
	d, service, session := get(e, e.deployment("trustee-deployment")), &corev1.Service{ObjectMeta: e.meta("kbs-service")}, get(e, e.secret("tec-session-key"))
	image, sessionKey := d.Spec.Template.Spec.Containers[0].Image, string(session.Data["key"])
	const theirs = `{"metadata":{"labels":{"team":"x"},"annotations":{"note":"y"}}`
	e.patch(d, theirs+`,"spec":{"replicas":5}}`)
	e.must(cp.Client.Patch(e.ctx, d, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"edited"}]`))))
	e.patch(service, theirs+`,"spec":{"type":"NodePort","selector":{"app":"edited"},"ports":[{"name":"kbs-port","port":9999}]}}`)
	e.patch(session, `{"metadata":{"labels":null}}`)

	e.until(d, "repaired", func() bool { return d.Spec.Template.Spec.Containers[0].Image == image })
	e.until(service, "repaired", func() bool {
		p := service.Spec.Ports
		return service.Spec.Selector["app"] == "kbs" && len(p) == 1 && p[0].Port == e.cluster.Spec.TrusteeKbsPort && p[0].TargetPort.IntVal == 8080
	})
	e.until(session, "repaired", func() bool { return len(session.Labels) > 0 })
	if *d.Spec.Replicas != 5 || d.Labels["team"] != "x" || d.Annotations["note"] != "y" || service.Spec.Type != "NodePort" || string(session.Data["key"]) != sessionKey {
		t.Fatalf("an apply dropped something:\n%+v\n%+v", d, service)
	}

	before := e.inventory()
	for _, name := range append([]string{"ConfigMap/image-pcrs"}, fixedChildren...) {
		child, uid := before[name], before[name].GetUID()
		e.delete(child)
		e.until(child, "made again", func() bool { return child.GetUID() != uid })
	}
}

func TestEditsToAnAttestationKeysSecretAreUndone(t *testing.T) {
	e := newFleet(t)
	ak := e.keyOf(e.enrol())
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	secret := get(e, e.secret(ak.Name))
	want := secret.DeepCopy()
	for _, edit := range []string{
		`{"stringData":{"public_key":"another"}}`, `{"metadata":{"finalizers":null}}`, `{"metadata":{"labels":null}}`,
		fmt.Sprintf(`{"metadata":{"ownerReferences":[{"apiVersion":%q,"kind":"AttestationKey","name":%q,"uid":%q,"controller":true}]}}`, v1alpha1.GroupVersion, ak.Name, ak.UID),
	} {
		e.patch(secret, edit)
		e.until(secret, "as it was before "+edit, func() bool {
			same := equality.Semantic.DeepEqual
			return same(secret.Data, want.Data) && same(secret.Labels, want.Labels) &&
				same(secret.Finalizers, want.Finalizers) && same(secret.OwnerReferences, want.OwnerReferences)
		})
	}
}

func TestRestartWithNothingToDoWritesNothing(t *testing.T) {
	e := newEnv(t)
	e.startOperator()
	e.install(func(c *kube.Cluster) { c.Spec.RegisterServerSecret = "tls" }) // so that there are volumes to compare
	e.startServers(e.cluster)
	e.approve("a", labelled(goodBoot))
	e.populate(false)
	lost, second, bad := e.enrol(), e.newCluster(), e.image("bad", registry.Host()+"/missing@sha256:"+strings.Repeat("0", 64))
	second.Name = "second"
	e.create(second, bad)
	e.delete(e.secret(lost.id))
	e.awaitReason(e.machine(lost.id), v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.awaitReason(bad, v1alpha1.Committed, v1alpha1.ReasonComputationFailed)
	e.settle()

	e.operator.kill()
	time.Sleep(time.Second) // a timestamp that was wrongly renewed would now differ
	audit, started := e.audit(), e.log.count("Starting workers")
	e.startOperator()
	e.startServer(component.Broker, 0, nil)
	e.awaitControllers(started)
	e.settle()
	if w := writes(audit); len(w) > 0 {
		t.Fatal(w)
	}
}

func TestL2ForeignConditionSurvivesAndIdlePassesWriteNothing(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	objects := []client.Object{e.cluster, e.image("a", ""), e.machine(n.id), e.keyOf(n)}
	e.settle()
	for _, obj := range objects {
		e.must(cp.Client.Status().Patch(e.ctx, obj, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/status/conditions/-","value":
			{"type":"Foreign","status":"True","reason":"Theirs","message":"","lastTransitionTime":"2020-01-01T00:00:00Z"}}]`))))
	}
	audit := e.audit()
	for _, obj := range objects {
		before := slices.Clone(conditionsOf(obj))
		for i := range 10 {
			e.patch(obj, fmt.Sprintf(`{"metadata":{"annotations":{"poke":"%d"}}}`, i))
		}
		if !equality.Semantic.DeepEqual(before, conditionsOf(obj)) {
			t.Errorf("%s: %v", nameOf(obj), conditionsOf(obj))
		}
	}
	if e.settle(); len(writes(audit)) > 0 {
		t.Fatal(writes(audit))
	}

	// A new reason under the same status keeps the transition time, and a write
	// keeps the foreign condition and the other writers' fields.
	m := e.machine(n.id)
	e.awaitRefusal(n.booted(nil), http.StatusUnauthorized)
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonBootNotApproved)
	since := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested).LastTransitionTime
	time.Sleep(time.Second)
	e.awaitRefusal(node{"other", n.tpm}, http.StatusUnauthorized)
	e.delete(e.secret(n.id))
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonForeignKeyRequested)
	if c := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested); !c.LastTransitionTime.Equal(&since) ||
		len(m.Status.Conditions) != 3 || m.Status.Binding == nil || m.Status.Key == nil || m.Status.Image == "" {
		t.Fatalf("%+v", m.Status)
	}
}

func TestEachStatusFieldHasOneWriter(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	m := e.machine(n.id)
	e.awaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
	for field, want := range map[string]string{
		`"f:key"`: "trusted-cluster-operator", `KeyReady`: "trusted-cluster-operator", `"f:binding"`: "tec-binding",
		`"f:image"`: "tec-broker", `"f:lastAttestationTime"`: "tec-broker", `Attested`: "tec-broker",
	} {
		var writers []string
		for _, entry := range m.ManagedFields {
			if entry.Subresource == "status" && strings.Contains(string(entry.FieldsV1.GetRawBytes()), field) {
				writers = append(writers, entry.Manager+" "+string(entry.Operation))
			}
		}
		if !slices.Equal(writers, []string{want + " Apply"}) {
			t.Errorf("%s is written by %v", field, writers)
		}
	}
}

func TestWithoutPatchPermissionEveryRetryFailsAndThenItHeals(t *testing.T) {
	e := newFleet(t)
	e.settle()
	role := get(e, &rbacv1.Role{ObjectMeta: e.meta(component.OperatorName)})
	for i := range role.Rules {
		role.Rules[i].Verbs = append(slices.DeleteFunc(role.Rules[i].Verbs, func(verb string) bool { return verb == "patch" }), "get")
	}
	e.must(cp.Client.Update(e.ctx, role))
	probe := must(e.target(component.OperatorName, nil).NewClient("probe"))
	e.await(func() error {
		if err := probe.Patch(e.ctx, e.configMap("x"), client.RawPatch(types.MergePatchType, []byte("{}"))); !strings.Contains(errorText(err), "forbidden") {
			return fmt.Errorf("still allowed: %w", err)
		}
		return nil
	})

	image, m, ak, going := e.image("b", labelled(goodBoot)), e.machine("m"), e.ak("key", "", fixture.NewSoftTPM(nil)), e.image("a", "")
	e.create(image, m, ak)
	e.delete(going)
	for _, name := range []string{"name=b ", "name=machine-m ", "name=key ", "name=a ", "patching ApprovedImage b:"} {
		e.await(func() error {
			if n := e.log.count("level=ERROR", name, "forbidden"); n < 4 {
				return fmt.Errorf("%s has failed %d times", name, n)
			}
			return nil
		})
	}
	if len(get(e, image).Finalizers)+len(get(e, m).Finalizers) > 0 || get(e, going) == nil {
		t.Fatal("something was written")
	}
	key := get(e, e.secret("m")).Data[kbs.DiskKeyField]

	e.applyRoles()
	e.awaitControlled(e.cluster, image, m, ak)
	e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	if e.awaitGone(going); !slices.Equal(key, get(e, e.secret("m")).Data[kbs.DiskKeyField]) {
		t.Fatal("the key changed")
	}
}

func TestRelatedImagesChooseAndRollTheWorkloads(t *testing.T) {
	e := newInstall(t)
	variables := map[string]string{
		"trustee-deployment": "RELATED_IMAGE_BROKER", "register-server": "RELATED_IMAGE_REGISTRATION_SERVER",
		"attestation-key-register": "RELATED_IMAGE_ATTESTATION_KEY_REGISTER",
	}
	e.contains(get(e, e.deployment("trustee-deployment")).Spec.Template.Spec.Containers[0].Image, "/tec-operator:")
	e.operator.stop()
	e.startOperator(func(o *controller.Options) { o.Getenv = strings.ToLower })
	for name, variable := range variables {
		d := e.deployment(name)
		e.until(d, "rolled", func() bool {
			return d.Spec.Template.Spec.Containers[0].Image == strings.ToLower(variable) && d.Generation > 1
		})
	}
}

func TestOnlyTheLeaderWritesAndHandsOverOnShutdown(t *testing.T) {
	e := newEnv(t)
	ports := must(harness.FreePorts(e.host, 2))
	start := func(link *harness.Link, port int32) *running {
		r := e.startOperatorOn(link, func(o *controller.Options) { o.LeaderElection, o.HealthAddr = true, harness.Address(e.host, port) })
		e.awaitReady("http://" + harness.Address(e.host, port))
		must(harness.Get(e.ctx, "http://"+harness.Address(e.host, port)+"/healthz"))
		return r
	}
	leader := start(harness.NewLink(), ports[0])
	e.install()
	lease := get(e, &coordinationv1.Lease{ObjectMeta: e.meta(component.OperatorName)})
	holder := *lease.Spec.HolderIdentity

	link := harness.NewLink()
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if req.Method != http.MethodGet {
			t.Errorf("the follower sent %s %s", req.Method, req.URL.Path)
		}
		return send()
	})
	start(link, ports[1])
	e.approve("a", labelled(goodBoot))
	e.settle()
	link.SetHook(nil)

	leader.stop()
	if *get(e, lease).Spec.HolderIdentity == holder {
		t.Error("the lease was not released")
	}
	e.approve("b", labelled(goodBoot))
}

func TestServerFinishesRequestsInProgressOnShutdown(t *testing.T) {
	e := newInstall(t)
	link := harness.NewLink()
	url := e.startServer(component.Register, 0, link)
	server, during := e.lastStarted, e.pause(link, http.MethodPost, "/machines")
	answered := make(chan error)
	go func() { _, err := harness.Enrol(e.ctx, url); answered <- err }()
	during(func() {
		go server.stop()
		e.await(func() error {
			if _, err := harness.Get(e.ctx, url+"/healthz"); err == nil {
				return fmt.Errorf("it still takes new requests")
			}
			return nil
		})
	})
	e.must(<-answered)
}

func TestOperatorStopsEvenIfItsCachesNeverSync(t *testing.T) {
	e, link := newEnv(t), harness.NewLink()
	var asked atomic.Bool
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/machines") {
			asked.Store(true)
			return harness.Failure(req, http.StatusInternalServerError, "InternalError"), nil
		}
		return send()
	})
	running := e.startOperatorOn(link)
	e.await(func() error { return unless(asked.Load(), "it has not asked for Machines") })
	var stopped atomic.Bool
	go func() { running.stop(); stopped.Store(true) }()
	e.await(func() error { return unless(stopped.Load(), "it is still running") })
}

func TestBrokerReadsEveryPageOfAList(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	for i := range fleet.PageSize {
		before := e.secret(fmt.Sprint("0-", i)) // any Machine's id sorts after it
		before.Labels = kube.RoleLabels(v1alpha1.RoleDiskKey)
		e.create(before)
	}
	_, err := e.unlockAt(e.startServer(component.Broker, 0, nil), n)
	e.must(err)
}
