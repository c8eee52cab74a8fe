package lifecycle_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// history returns a function that gives each version of obj, from the one given to the present.
func history[O client.Object](e *e2e.Env, obj O, kind client.ObjectList) func() []O {
	versions := []O{obj.DeepCopyObject().(O)}
	w := fixture.Must(e2e.Plane.Client.Watch(e.Context(), kind, client.InNamespace(e.Namespace), client.MatchingFields{"metadata.name": obj.GetName()},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: obj.GetResourceVersion()}}))
	e.Cleanup(w.Stop)
	return func() []O {
		for last := e2e.Get(e, obj).GetResourceVersion(); versions[len(versions)-1].GetResourceVersion() != last; {
			event, open := <-w.ResultChan()
			if !open || event.Type == watch.Error {
				e.Fatalf("the watch ended: %v", event)
			}
			versions = append(versions, event.Object.(O))
		}
		return versions
	}
}

func TestOwnerChainUnderTheShippedRoles(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	m, ak := e2e.Get(e, e.Machine(n.ID)), e.KeyOf(n)
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	all := e.Inventory()
	for _, name := range append([]string{"ApprovedImage/a", e2e.NameOf(m)}, e2e.FixedChildren...) {
		if all[name] == nil || !e2e.Controls(e.Cluster, all[name]) {
			t.Errorf("the cluster object does not control %s", name)
		}
	}
	key, copied := e2e.Get(e, e.Secret(n.ID)), e2e.Get(e, e.Secret(ak.Name))
	if !e2e.Controls(m, key) || !e2e.Controls(m, ak) || !e2e.Controls(ak, copied) || len(all["ConfigMap/image-pcrs"].GetOwnerReferences()) > 0 {
		t.Error("the chain is broken below the cluster object")
	}
	if string(copied.Data["public_key"]) != n.TPM.PEM() || !*key.Immutable {
		t.Error("the Secrets are not as upstream has them")
	}
	e.Contains(fmt.Sprint(m.Finalizers, all["ApprovedImage/a"].GetFinalizers(), copied.Finalizers),
		"[finalizer.machine.trusted-execution-clusters.io]", "[finalizer.approved-image.trusted-execution-clusters.io]",
		"[trusted-execution-clusters.io/attestationkey-secret-finalizer]")

	// The admission plugin is really on, and the open servers cannot read a key.
	outsider := fixture.Must(e.Target("tec-register-server", nil).NewClient("test"))
	child := e.Machine("x")
	kube.SetOwner(child, m)
	e.Contains(e2e.ErrorText(outsider.Create(e.Context(), child)), "cannot set blockOwnerDeletion")
	for _, account := range []string{"tec-register-server", "tec-attestation-key-register"} {
		c := fixture.Must(e.Target(account, nil).NewClient("test"))
		e.Contains(e2e.ErrorText(c.Get(e.Context(), c.Key(n.ID), key)), "forbidden")
	}
}

func TestImagesAreMeasuredWithNoClusterObjectAndAdoptedLater(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	e.Until(e.ConfigMap("image-pcrs"), "there", func() bool { return true })
	shared, taken := e.Image("shared", e2e.Labelled(e2e.GoodBoot)), e.Image("taken", e2e.Labelled(e2e.GoodBoot))
	shared.OwnerReferences = []metav1.OwnerReference{e.OtherOwner("co-owner", false)}
	taken.OwnerReferences = []metav1.OwnerReference{e.OtherOwner("controller", true)}
	e.Create(shared, taken)
	e.AwaitReason(shared, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.AwaitReason(taken, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)

	e.Install()
	e.AwaitControlled(e.Cluster, shared)
	e.Until(taken, "adopted", func() bool { return kube.OwnedBy(taken, e.Cluster.UID) })
	if len(shared.OwnerReferences) != 2 || metav1.GetControllerOf(taken).Name != "controller" {
		t.Fatalf("other owners were disturbed: %v, %v", shared.OwnerReferences, taken.OwnerReferences)
	}
}

func TestOwnerAndFinalizerComeInOneWriteEvenIfTheCacheLacksTheCluster(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	e.Approve("first", e2e.Labelled(e2e.GoodBoot)) // the caches have synced
	release := e.Operator.Hold("trustedexecutionclusters")
	cluster, image := e.NewCluster(), e.Image("a", e2e.Labelled(e2e.GoodBoot))
	e.Create(cluster, image)
	versions := history(e, image, &v1alpha1.ApprovedImageList{})
	e.SettleWrites()
	release()
	e.AwaitControlled(cluster, image)
	if first := versions()[1]; len(first.Finalizers) != 1 || !e2e.Controls(cluster, first) {
		t.Fatalf("the first write gave %v and %v", first.Finalizers, first.OwnerReferences)
	}
}

func TestClusterObjectHasItsFinalizerBeforeAnyChild(t *testing.T) {
	e := e2e.NewEnv(t)
	link := harness.NewLink()
	awaitRetries := e.FailWrites(link, "/trustedexecutionclusters/")
	cluster, image, machine := e.NewCluster(), e.Image("a", e2e.Labelled(e2e.GoodBoot)), e.Machine("m")
	e.Create(cluster, image, machine, e.AttestationKey("waiting", "", fixture.NewSoftTPM(nil)))
	e.StartOperatorOn(link)
	e.StartServers(cluster)
	awaitRetries()
	e.AwaitReason(machine, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	_, err := harness.Enrol(e.Context(), e.IgnitionURL)
	e.Contains(e2e.ErrorText(err), "503")
	for name, obj := range e.Inventory() {
		if kube.OwnedBy(obj, cluster.UID) {
			t.Errorf("%s came before the finalizer", name)
		}
	}
	link.SetHook(nil)
	e.AwaitControlled(cluster, image, machine)
}

func TestWaitingKeyPassesToItsMachineInOneWrite(t *testing.T) {
	e := e2e.NewFleet(t)
	for _, fromNode := range []bool{false, true} {
		n := e2e.Node{ID: fmt.Sprint("late-", fromNode), TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
		if fromNode {
			e.Must(e.Register(n))
		} else {
			e.Create(e.AttestationKey(n.ID+"-key", n.ID, n.TPM))
		}
		ak := e.KeyOf(n)
		e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonRegistration)
		e.AwaitControlled(e.Cluster, ak)
		e.AwaitRefusal(n, http.StatusUnauthorized, "not approved")
		versions := history(e, ak, &v1alpha1.AttestationKeyList{})

		m := e.Machine(n.ID)
		m.Name = "any-name-" + n.ID
		e.Create(m)
		e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
		e.AwaitControlled(m, ak)
		for _, v := range versions() {
			if len(v.OwnerReferences) != 1 || metav1.GetControllerOf(v) == nil {
				t.Errorf("on the way it had the owners %v", v.OwnerReferences)
			}
		}
		e.Unlocks(n)
		e.Delete(m)
		e.AwaitGone(m, ak, e.Secret(ak.Name), e.Secret(n.ID))
	}

	// The other order: the Machine first, and then its key.
	m, ak := e.Machine("early"), e.AttestationKey("early-key", "early", fixture.NewSoftTPM(nil))
	e.Create(m)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Create(ak)
	e.AwaitControlled(m, ak)
	e.AwaitControlled(ak, e.Secret(ak.Name))

	// An edit of the key takes its approval away, and not the binding.
	e.Patch(ak, `{"spec":{"publicKey":"junk"}}`)
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonInvalidKey)
	e.AwaitControlled(e.Cluster, ak)
	e.AwaitGone(e.Secret(ak.Name))
}

func TestOnlyAControllerReferenceMakesASecretAKeys(t *testing.T) {
	e := e2e.NewInstall(t)
	ak := e.AttestationKey("key", "m", fixture.NewSoftTPM(nil))
	e.Create(ak)
	foreign := e.Secret(ak.Name)
	foreign.Data = map[string][]byte{"public_key": []byte("someone else's")}
	foreign.OwnerReferences = []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "AttestationKey", Name: ak.Name, UID: ak.UID}}
	e.Create(foreign, e.Machine("m"))
	version := foreign.ResourceVersion
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	e.Patch(ak, `{"spec":{"uuid":null}}`)
	e.AwaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonRegistration)
	if e2e.Get(e, foreign).ResourceVersion != version {
		t.Fatalf("it was changed: %+v", foreign)
	}
}

func imagePCRNames(e *e2e.Env) (names []string) {
	var entries map[string]json.RawMessage
	e.Must(json.Unmarshal([]byte(e2e.Get(e, e.ConfigMap("image-pcrs")).Data["image-pcrs.json"]), &entries))
	for name := range entries {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func TestProjectionsHaveUpstreamsFormat(t *testing.T) {
	e := e2e.NewFleet(t)
	b := e.Approve("b", e2e.Labelled(fixture.MadeUpBoot("b", "b")))
	pcrs, values := e.ConfigMap("image-pcrs"), e.ConfigMap("trustee-rv-data")
	e.Until(pcrs, "listing b", func() bool {
		return e2e.Missing(pcrs.Data["image-pcrs.json"], `"b":{"first_seen":"`, `"reference":"`+b.Spec.Image+`","pcrs":[{"id":4,"value":"`,
			`{"name":"EV_EFI_BOOT_SERVICES_APPLICATION","pcr":4,"hash":"`+e2e.GoodBoot[4][4].String()+`","id":"Pcr4Vmlinuz"}`) == ""
	})
	e.Until(values, "listing each combination", func() bool {
		return e2e.Missing(values.Data["reference-values.json"], `{"version":"0.1.0","name":"tpm_pcr14","expiration":"`, `"tpm_svn"`,
			fixture.MadeUpBoot("a", "b").PCR(4).String(), fixture.MadeUpBoot("b", "a").PCR(4).String()) == ""
	})
	e.Delete(b)
	e.Delete(e.Image("a", ""))
	e.Until(values, "empty", func() bool { return values.Data["reference-values.json"] == "[]" })
	e.Until(pcrs, "empty", func() bool { return pcrs.Data["image-pcrs.json"] == "{}" })
}

func TestImageKeepsItsFinalizerUntilItsEntryIsGone(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	image := e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	e.Settle()
	awaitRetries := e.FailWrites(e.Operator.Link, "/configmaps/image-pcrs")
	e.Delete(image)
	awaitRetries()
	if e2e.Get(e, image); len(imagePCRNames(e)) != 1 {
		t.Fatal("the entry was never there")
	}
	e.Operator.SetHook(nil)
	if e.AwaitGone(image); len(imagePCRNames(e)) != 0 {
		t.Fatal("the entry outlived its image")
	}
}

func TestInheritedEntryIsCopiedBeforeTheConfigMapIsRewritten(t *testing.T) {
	e := e2e.NewEnv(t)
	gone := e2e.Registry.Host() + "/no-longer-there@sha256:" + strings.Repeat("a", 64)
	entry := func(form string) string {
		return `{"first_seen":"2026-01-02T03:04:05.678Z","reference":"` + gone + `",` + e2e.GoodBoot.Label(form)[1:]
	}
	cm := e.ConfigMap("image-pcrs")
	cm.Data = map[string]string{"image-pcrs.json": `{"old":` + entry("parts") + `,"new":` + entry("events") + `,"moved":` + entry("events") + `}`, "note": "kept"}
	older, newer, moved := e.Image("old", gone), e.Image("new", gone), e.Image("moved", gone[:len(gone)-1]+"b")
	e.Create(cm, older, newer, moved)
	version := cm.ResourceVersion

	link := harness.NewLink()
	awaitRetries := e.FailWrites(link, "/approvedimages/old/status")
	e.StartOperatorOn(link)
	e.AwaitReason(newer, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.AwaitReason(moved, v1alpha1.Committed, v1alpha1.ReasonComputationFailed) // its entry is another image's
	if awaitRetries(); e2e.Get(e, cm).ResourceVersion != version {
		t.Fatal("the only copy was rewritten")
	}
	link.SetHook(nil)
	e.AwaitReason(older, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.Until(cm, "rewritten", func() bool { return cm.ResourceVersion != version })
	if older.Status.Source != v1alpha1.SourceInherited || older.Status.FirstSeen.UTC().Day() != 2 || cm.Data["note"] != "kept" || fmt.Sprint(imagePCRNames(e)) != "[new old]" {
		t.Fatalf("%+v\n%v", older.Status, cm.Data)
	}

	// From now on the ConfigMap is output: an entry put there approves nothing.
	e.Operator.Kill()
	e.Patch(cm, string(fixture.Must(json.Marshal(map[string]any{"data": map[string]string{"image-pcrs.json": `{"planted":` + entry("events") + `}`}}))))
	planted := e.Image("planted", gone)
	e.Create(planted)
	e.StartOperator()
	e.AwaitReason(planted, v1alpha1.Committed, v1alpha1.ReasonComputationFailed)
}

func TestSecondClusterObjectIsNonUniqueAndDisturbsNothing(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Unlocks(n)
	e.AwaitReason(e.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "have not proven their initramfs") // it follows after a pause
	e.Settle()
	before := e.Inventory()

	// Its name sorts first, and it was copied from the first one's manifest.
	second := e.NewCluster()
	second.Name, second.Finalizers = "a-copy", e.Cluster.Finalizers
	e.Create(second)
	e.AwaitReason(second, v1alpha1.Installed, v1alpha1.ReasonNonUnique, e.Cluster.Name)
	e.Delete(second, e2e.Foreground)
	e.AwaitGone(second)
	e.Settle()
	after := e.Inventory()
	for name, obj := range before {
		if after[name] == nil || after[name].GetResourceVersion() != obj.GetResourceVersion() {
			t.Errorf("%s was disturbed", name)
		}
	}

	third := e.NewCluster()
	third.Name = "heir"
	e.Create(third)
	e.Delete(e.Cluster, e2e.Orphan)
	e.AwaitReason(third, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
	e.AwaitControlled(third, e.Machine(n.ID))
}

func TestTwoApprovalsOfOneImageAreIndependent(t *testing.T) {
	e := e2e.NewFleet(t)
	twin := e.Approve("twin", e2e.Labelled(e2e.GoodBoot))
	n := e.Enrol()
	e.Unlocks(n)
	e.Delete(e.Image("a", ""))
	e.AwaitGone(e.Image("a", ""))
	m := e.Machine(n.ID)
	e.Until(m, "running twin", func() bool { e.Unlocks(n); return m.Status.Image == "twin" })
	if fmt.Sprint(imagePCRNames(e)) != "[twin]" || !e2e.Get(e, twin).Approves() {
		t.Fatal(imagePCRNames(e))
	}
}
