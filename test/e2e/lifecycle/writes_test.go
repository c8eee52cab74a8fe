package lifecycle_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestWorkloadsHaveUpstreamsNames(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	e.Install(func(c *kube.Cluster) {
		c.Spec.TrusteeKbsPort, c.Spec.RegisterServerPort, c.Spec.AttestationKeyRegisterPort = 443, 0, 0
	})
	for _, want := range []string{
		"trustee-deployment kbs map[app:kbs] kbs-service kbs-port 443 8080",
		"register-server register-server map[app:register-server] register-server register-server-port 8000 8000",
		"attestation-key-register attestation-key-register map[app:attestation-key-register] attestation-key-register http 8001 8001",
	} {
		words := strings.Fields(want)
		d, s := e2e.Get(e, e.Deployment(words[0])), e2e.Get(e, &corev1.Service{ObjectMeta: e.Meta(words[3])})
		port := s.Spec.Ports[0]
		got := fmt.Sprintln(d.Name, d.Spec.Template.Spec.Containers[0].Name, d.Spec.Selector.MatchLabels, s.Name, port.Name, port.Port, port.TargetPort.IntVal)
		if got != want+"\n" || fmt.Sprint(s.Spec.Selector) != words[2] {
			t.Errorf("got %swant %s", got, want)
		}
	}
}

func TestChildrenAreRepairedAndOthersFieldsKept(t *testing.T) {
	e := e2e.NewInstall(t)
	d, service, session := e2e.Get(e, e.Deployment("trustee-deployment")), &corev1.Service{ObjectMeta: e.Meta("kbs-service")}, e2e.Get(e, e.Secret("tec-session-key"))
	image, sessionKey := d.Spec.Template.Spec.Containers[0].Image, string(session.Data["key"])
	const theirs = `{"metadata":{"labels":{"team":"x"},"annotations":{"note":"y"}}`
	e.Patch(d, theirs+`,"spec":{"replicas":5}}`)
	e.Must(e2e.Plane.Client.Patch(e.Context(), d, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"edited"}]`))))
	e.Patch(service, theirs+`,"spec":{"type":"NodePort","selector":{"app":"edited"},"ports":[{"name":"kbs-port","port":9999}]}}`)
	e.Patch(session, `{"metadata":{"labels":null}}`)

	e.Until(d, "repaired", func() bool { return d.Spec.Template.Spec.Containers[0].Image == image })
	e.Until(service, "repaired", func() bool {
		p := service.Spec.Ports
		return service.Spec.Selector["app"] == "kbs" && len(p) == 1 && p[0].Port == e.Cluster.Spec.TrusteeKbsPort && p[0].TargetPort.IntVal == 8080
	})
	e.Until(session, "repaired", func() bool { return len(session.Labels) > 0 })
	if *d.Spec.Replicas != 5 || d.Labels["team"] != "x" || d.Annotations["note"] != "y" || service.Spec.Type != "NodePort" || string(session.Data["key"]) != sessionKey {
		t.Fatalf("an apply dropped something:\n%+v\n%+v", d, service)
	}

	before := e.Inventory()
	for _, name := range append([]string{"ConfigMap/image-pcrs"}, e2e.FixedChildren...) {
		child, uid := before[name], before[name].GetUID()
		e.Delete(child)
		e.Until(child, "made again", func() bool { return child.GetUID() != uid })
	}
}

func TestEditsToAnAttestationKeysSecretAreUndone(t *testing.T) {
	e := e2e.NewFleet(t)
	ak := e.KeyOf(e.Enrol())
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	secret := e2e.Get(e, e.Secret(ak.Name))
	want := secret.DeepCopy()
	for _, edit := range []string{
		`{"stringData":{"public_key":"another"}}`, `{"metadata":{"finalizers":null}}`, `{"metadata":{"labels":null}}`,
		fmt.Sprintf(`{"metadata":{"ownerReferences":[{"apiVersion":%q,"kind":"AttestationKey","name":%q,"uid":%q,"controller":true}]}}`, v1alpha1.GroupVersion, ak.Name, ak.UID),
	} {
		e.Patch(secret, edit)
		e.Until(secret, "as it was before "+edit, func() bool {
			same := equality.Semantic.DeepEqual
			return same(secret.Data, want.Data) && same(secret.Labels, want.Labels) &&
				same(secret.Finalizers, want.Finalizers) && same(secret.OwnerReferences, want.OwnerReferences)
		})
	}
}

func TestRestartWithNothingToDoWritesNothing(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	e.Install(func(c *kube.Cluster) { c.Spec.RegisterServerSecret = "tls" }) // so that there are volumes to compare
	e.StartServers(e.Cluster)
	e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	populate(e, false)
	lost, second, bad := e.Enrol(), e.NewCluster(), e.Image("bad", e2e.Registry.Host()+"/missing@sha256:"+strings.Repeat("0", 64))
	second.Name = "second"
	e.Create(second, bad)
	e.Delete(e.Secret(lost.ID))
	e.AwaitReason(e.Machine(lost.ID), v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.AwaitReason(bad, v1alpha1.Committed, v1alpha1.ReasonComputationFailed)
	e.Settle()

	e.IdleAcrossRestart(func() []harness.Request {
		e.Operator.Kill()
		time.Sleep(time.Second) // a timestamp that was wrongly renewed would now differ
		audit, started := e.Audit(), e.Logs.Count("Starting workers")
		e.StartOperator()
		e.StartServer(component.Broker, 0, nil)
		e.AwaitControllers(started)
		e.Settle()
		return e2e.Writes(audit)
	})
}

func TestForeignConditionSurvivesAndIdlePassesWriteNothing(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	objects := []client.Object{e.Cluster, e.Image("a", ""), e.Machine(n.ID), e.KeyOf(n)}
	e.Settle()
	for _, obj := range objects {
		e.Must(e2e.Plane.Client.Status().Patch(e.Context(), obj, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/status/conditions/-","value":
			{"type":"Foreign","status":"True","reason":"Theirs","message":"","lastTransitionTime":"2020-01-01T00:00:00Z"}}]`))))
	}
	audit := e.Audit()
	for _, obj := range objects {
		before := slices.Clone(e2e.ConditionsOf(obj))
		for i := range 10 {
			e.Patch(obj, fmt.Sprintf(`{"metadata":{"annotations":{"poke":"%d"}}}`, i))
		}
		if !equality.Semantic.DeepEqual(before, e2e.ConditionsOf(obj)) {
			t.Errorf("%s: %v", e2e.NameOf(obj), e2e.ConditionsOf(obj))
		}
	}
	if e.Settle(); len(e2e.Writes(audit)) > 0 {
		t.Fatal(e2e.Writes(audit))
	}

	// A new reason under the same status keeps the transition time, and a write
	// keeps the foreign condition and the other writers' fields.
	m := e.Machine(n.ID)
	e.AwaitRefusal(n.Booted(nil), http.StatusUnauthorized)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonBootNotApproved)
	since := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested).LastTransitionTime
	time.Sleep(time.Second)
	e.AwaitRefusal(e2e.Node{ID: "other", TPM: n.TPM}, http.StatusUnauthorized)
	e.Delete(e.Secret(n.ID))
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonForeignKeyRequested)
	if c := kube.FindCondition(m.Status.Conditions, v1alpha1.Attested); !c.LastTransitionTime.Equal(&since) ||
		kube.FindCondition(m.Status.Conditions, "Foreign") == nil || m.Status.Binding == nil || m.Status.Key == nil || m.Status.Image == "" {
		t.Fatalf("%+v", m.Status)
	}
}

func TestEachStatusFieldHasOneWriter(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	m := e.Machine(n.ID)
	e.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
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
	e := e2e.NewFleet(t)
	e.Settle()
	role := e2e.Get(e, &rbacv1.Role{ObjectMeta: e.Meta(component.OperatorName)})
	for i := range role.Rules {
		role.Rules[i].Verbs = append(slices.DeleteFunc(role.Rules[i].Verbs, func(verb string) bool { return verb == "patch" }), "get")
	}
	e.Must(e2e.Plane.Client.Update(e.Context(), role))
	probe := fixture.Must(e.Target(component.OperatorName, nil).NewClient("probe"))
	e.Await(func() error {
		if err := probe.Patch(e.Context(), e.ConfigMap("x"), client.RawPatch(types.MergePatchType, []byte("{}"))); !strings.Contains(e2e.ErrorText(err), "forbidden") {
			return fmt.Errorf("still allowed: %w", err)
		}
		return nil
	})

	image, m, ak, going := e.Image("b", e2e.Labelled(e2e.GoodBoot)), e.Machine("m"), e.AttestationKey("key", "", fixture.NewSoftTPM(nil)), e.Image("a", "")
	e.Create(image, m, ak)
	e.Delete(going)
	for _, name := range []string{"name=b ", "name=machine-m ", "name=key ", "name=a ", "patching ApprovedImage b:"} {
		e.Await(func() error {
			if n := e.Logs.Count("level=ERROR", name, "forbidden"); n < 4 {
				return fmt.Errorf("%s has failed %d times", name, n)
			}
			return nil
		})
	}
	if len(e2e.Get(e, image).Finalizers)+len(e2e.Get(e, m).Finalizers) > 0 || e2e.Get(e, going) == nil {
		t.Fatal("something was written")
	}
	key := e2e.Get(e, e.Secret("m")).Data["root"]

	e.ApplyRoles()
	e.AwaitControlled(e.Cluster, image, m, ak)
	e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	if e.AwaitGone(going); !slices.Equal(key, e2e.Get(e, e.Secret("m")).Data["root"]) {
		t.Fatal("the key changed")
	}
}

func TestRelatedImagesChooseAndRollTheWorkloads(t *testing.T) {
	e := e2e.NewInstall(t)
	variables := map[string]string{
		"trustee-deployment": "RELATED_IMAGE_BROKER", "register-server": "RELATED_IMAGE_REGISTRATION_SERVER",
		"attestation-key-register": "RELATED_IMAGE_ATTESTATION_KEY_REGISTER",
	}
	e.Contains(e2e.Get(e, e.Deployment("trustee-deployment")).Spec.Template.Spec.Containers[0].Image, "/tec-operator:")
	e.Operator.Stop()
	e.StartOperator(func(o *controller.Options) { o.Getenv = strings.ToLower })
	for name, variable := range variables {
		d := e.Deployment(name)
		e.Until(d, "rolled", func() bool {
			return d.Spec.Template.Spec.Containers[0].Image == strings.ToLower(variable) && d.Generation > 1
		})
	}
}

func TestOnlyTheLeaderWritesAndHandsOverOnShutdown(t *testing.T) {
	e := e2e.NewEnv(t)
	ports := fixture.Must(harness.FreePorts(e.Host, 2))
	start := func(link *harness.Link, port int32) *e2e.Running {
		r := e.StartOperatorOn(link, func(o *controller.Options) { o.LeaderElection, o.HealthAddr = true, harness.Address(e.Host, port) })
		e.AwaitReady("http://" + harness.Address(e.Host, port))
		fixture.Must(harness.Get(e.Context(), "http://"+harness.Address(e.Host, port)+"/healthz"))
		return r
	}
	leader := start(harness.NewLink(), ports[0])
	e.Install()
	lease := e2e.Get(e, &coordinationv1.Lease{ObjectMeta: e.Meta(component.OperatorName)})
	holder := *lease.Spec.HolderIdentity

	link := harness.NewLink()
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if req.Method != http.MethodGet {
			t.Errorf("the follower sent %s %s", req.Method, req.URL.Path)
		}
		return send()
	})
	start(link, ports[1])
	e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	e.Settle()
	link.SetHook(nil)

	leader.Stop()
	if *e2e.Get(e, lease).Spec.HolderIdentity == holder {
		t.Error("the lease was not released")
	}
	e.Approve("b", e2e.Labelled(e2e.GoodBoot))
}

func TestServerFinishesRequestsInProgressOnShutdown(t *testing.T) {
	e := e2e.NewFleet(t)
	link := harness.NewLink()
	url := e.StartServer(component.Register, 0, link)
	server, during := e.LastStarted, e.Pause(link, http.MethodPost, "/machines")
	answered := make(chan error)
	go func() { _, err := harness.Enrol(e.Context(), url); answered <- err }()
	during(func() {
		go server.Stop()
		e.Await(func() error {
			if _, err := harness.Get(e.Context(), url+"/healthz"); err == nil {
				return fmt.Errorf("it still takes new requests")
			}
			return nil
		})
	})
	e.Must(<-answered)
}

func TestOperatorStopsEvenIfItsCachesNeverSync(t *testing.T) {
	e, link := e2e.NewEnv(t), harness.NewLink()
	var asked atomic.Bool
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/machines") {
			asked.Store(true)
			return harness.Failure(req, http.StatusInternalServerError, "InternalError"), nil
		}
		return send()
	})
	running := e.StartOperatorOn(link)
	e.Await(func() error { return e2e.Unless(asked.Load(), "it has not asked for Machines") })
	var stopped atomic.Bool
	go func() { running.Stop(); stopped.Store(true) }()
	e.Await(func() error { return e2e.Unless(stopped.Load(), "it is still running") })
}

func TestBrokerReadsEveryPageOfAList(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	for i := range index.PageSize {
		before := e.Secret(fmt.Sprint("0-", i)) // any Machine's id sorts after it
		before.Labels = kube.RoleLabels(v1alpha1.RoleDiskKey)
		e.Create(before)
	}
	_, err := e.UnlockAt(e.StartServer(component.Broker, 0, nil), n)
	e.Must(err)
}
