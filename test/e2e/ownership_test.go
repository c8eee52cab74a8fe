package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestOwnerChainUnderTheShippedRoles(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	m, ak := get(e, e.machine(n.id)), e.keyOf(n)
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	all := e.inventory()
	for _, name := range append([]string{"ApprovedImage/a", nameOf(m)}, fixedChildren...) {
		if all[name] == nil || !controls(e.cluster, all[name]) {
			t.Errorf("the cluster object does not control %s", name)
		}
	}
	key, copied := get(e, e.secret(n.id)), get(e, e.secret(ak.Name))
	if !controls(m, key) || !controls(m, ak) || !controls(ak, copied) || len(all["ConfigMap/image-pcrs"].GetOwnerReferences()) > 0 {
		t.Error("the chain is broken below the cluster object")
	}
	if string(copied.Data["public_key"]) != n.tpm.PEM() || !*key.Immutable {
		t.Error("the Secrets are not as upstream has them")
	}
	e.contains(fmt.Sprint(m.Finalizers, all["ApprovedImage/a"].GetFinalizers(), copied.Finalizers),
		"[finalizer.machine.trusted-execution-clusters.io]", "[finalizer.approved-image.trusted-execution-clusters.io]",
		"[trusted-execution-clusters.io/attestationkey-secret-finalizer]")

	// The admission plugin is really on, and the open servers cannot read a key.
	outsider := must(e.target("tec-register-server", nil).NewClient("test"))
	child := e.machine("x")
	kube.SetOwner(child, m)
	e.contains(errorText(outsider.Create(e.ctx, child)), "cannot set blockOwnerDeletion")
	for _, account := range []string{"tec-register-server", "tec-attestation-key-register"} {
		c := must(e.target(account, nil).NewClient("test"))
		e.contains(errorText(c.Get(e.ctx, c.Key(n.id), key)), "forbidden")
	}
}

func TestImagesAreMeasuredWithNoClusterObjectAndAdoptedLater(t *testing.T) {
	e := newEnv(t)
	e.startOperator()
	e.until(e.configMap("image-pcrs"), "there", func() bool { return true })
	shared, taken := e.image("shared", labelled(goodBoot)), e.image("taken", labelled(goodBoot))
	shared.OwnerReferences = []metav1.OwnerReference{e.otherOwner("co-owner", false)}
	taken.OwnerReferences = []metav1.OwnerReference{e.otherOwner("controller", true)}
	e.create(shared, taken)
	e.awaitReason(shared, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.awaitReason(taken, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)

	e.install()
	e.awaitControlled(e.cluster, shared)
	e.until(taken, "adopted", func() bool { return kube.OwnedBy(taken, e.cluster.UID) })
	if len(shared.OwnerReferences) != 2 || metav1.GetControllerOf(taken).Name != "controller" {
		t.Fatalf("other owners were disturbed: %v, %v", shared.OwnerReferences, taken.OwnerReferences)
	}
}

func TestOwnerAndFinalizerComeInOneWriteEvenIfTheCacheLacksTheCluster(t *testing.T) {
	e := newEnv(t)
	e.startOperator()
	e.approve("first", labelled(goodBoot)) // the caches have synced
	release := e.operator.Hold("trustedexecutionclusters")
	cluster, image := e.newCluster(), e.image("a", labelled(goodBoot))
	e.create(cluster, image)
	versions := history(e, image, &v1alpha1.ApprovedImageList{})
	e.settle()
	release()
	e.awaitControlled(cluster, image)
	if first := versions()[1]; len(first.Finalizers) != 1 || !controls(cluster, first) {
		t.Fatalf("the first write gave %v and %v", first.Finalizers, first.OwnerReferences)
	}
}

func TestClusterObjectHasItsFinalizerBeforeAnyChild(t *testing.T) {
	e := newEnv(t)
	link := harness.NewLink()
	awaitRetries := e.failWrites(link, "/trustedexecutionclusters/")
	cluster, image, machine := e.newCluster(), e.image("a", labelled(goodBoot)), e.machine("m")
	e.create(cluster, image, machine, e.ak("waiting", "", fixture.NewSoftTPM(nil)))
	e.startOperatorOn(link)
	e.startServers(cluster)
	awaitRetries()
	e.awaitReason(machine, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	_, err := harness.Enrol(e.ctx, e.ignitionURL)
	e.contains(errorText(err), "503")
	for name, obj := range e.inventory() {
		if kube.OwnedBy(obj, cluster.UID) {
			t.Errorf("%s came before the finalizer", name)
		}
	}
	link.SetHook(nil)
	e.awaitControlled(cluster, image, machine)
}

func TestWaitingKeyPassesToItsMachineInOneWrite(t *testing.T) {
	e := newFleet(t)
	for _, fromNode := range []bool{false, true} {
		n := node{fmt.Sprint("late-", fromNode), fixture.NewSoftTPM(goodBoot)}
		if fromNode {
			e.must(e.register(n))
		} else {
			e.create(e.ak(n.id+"-key", n.id, n.tpm))
		}
		ak := e.keyOf(n)
		e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonRegistration)
		e.awaitControlled(e.cluster, ak)
		e.awaitRefusal(n, http.StatusUnauthorized, "not approved")
		versions := history(e, ak, &v1alpha1.AttestationKeyList{})

		m := e.machine(n.id)
		m.Name = "any-name-" + n.id
		e.create(m)
		e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
		e.awaitControlled(m, ak)
		for _, v := range versions() {
			if len(v.OwnerReferences) != 1 || metav1.GetControllerOf(v) == nil {
				t.Errorf("on the way it had the owners %v", v.OwnerReferences)
			}
		}
		e.unlocks(n)
		e.delete(m)
		e.awaitGone(m, ak, e.secret(ak.Name), e.secret(n.id))
	}

	// The other order.
	m, ak := e.machine("early"), e.ak("early-key", "early", fixture.NewSoftTPM(nil))
	e.create(m)
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.create(ak)
	e.awaitControlled(m, ak)
	e.awaitControlled(ak, e.secret(ak.Name))

	// An edit of the key takes its approval away, and not the binding.
	e.patch(ak, `{"spec":{"publicKey":"junk"}}`)
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonInvalidKey)
	e.awaitControlled(e.cluster, ak)
	e.awaitGone(e.secret(ak.Name))
}

func TestOnlyAControllerReferenceMakesASecretAKeys(t *testing.T) {
	e := newInstall(t)
	ak := e.ak("key", "m", fixture.NewSoftTPM(nil))
	e.create(ak)
	foreign := e.secret(ak.Name)
	foreign.Data = map[string][]byte{"public_key": []byte("someone else's")}
	foreign.OwnerReferences = []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "AttestationKey", Name: ak.Name, UID: ak.UID}}
	e.create(foreign, e.machine("m"))
	version := foreign.ResourceVersion
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonMachineCreated)
	e.patch(ak, `{"spec":{"uuid":null}}`)
	e.awaitReason(ak, v1alpha1.Approved, v1alpha1.ReasonRegistration)
	if get(e, foreign).ResourceVersion != version {
		t.Fatalf("it was changed: %+v", foreign)
	}
}

func (e *env) imagePCRs() (names []string) {
	var entries map[string]json.RawMessage
	e.must(json.Unmarshal([]byte(get(e, e.configMap("image-pcrs")).Data["image-pcrs.json"]), &entries))
	for name := range entries {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func TestProjectionsHaveUpstreamsFormat(t *testing.T) {
	e := newFleet(t)
	b := e.approve("b", labelled(fixture.MadeUpBoot("b", "b")))
	pcrs, values := e.configMap("image-pcrs"), e.configMap("trustee-rv-data")
	e.until(pcrs, "listing b", func() bool {
		return missing(pcrs.Data["image-pcrs.json"], `"b":{"first_seen":"`, `"reference":"`+b.Spec.Image+`","pcrs":[{"id":4,"value":"`,
			`{"name":"EV_EFI_BOOT_SERVICES_APPLICATION","pcr":4,"hash":"`+goodBoot[4][4].String()+`","id":"Pcr4Vmlinuz"}`) == ""
	})
	e.until(values, "listing each combination", func() bool {
		return missing(values.Data["reference-values.json"], `{"version":"0.1.0","name":"tpm_pcr14","expiration":"`, `"tpm_svn"`,
			fixture.MadeUpBoot("a", "b").PCR(4).String(), fixture.MadeUpBoot("b", "a").PCR(4).String()) == ""
	})
	e.delete(b)
	e.delete(e.image("a", ""))
	e.until(values, "empty", func() bool { return values.Data["reference-values.json"] == "[]" })
	e.until(pcrs, "empty", func() bool { return pcrs.Data["image-pcrs.json"] == "{}" })
}

func TestImageKeepsItsFinalizerUntilItsEntryIsGone(t *testing.T) {
	e := newEnv(t)
	e.startOperator()
	image := e.approve("a", labelled(goodBoot))
	e.settle()
	awaitRetries := e.failWrites(e.operator.Link, "/configmaps/image-pcrs")
	e.delete(image)
	awaitRetries()
	if get(e, image); len(e.imagePCRs()) != 1 {
		t.Fatal("the entry was never there")
	}
	e.operator.SetHook(nil)
	if e.awaitGone(image); len(e.imagePCRs()) != 0 {
		t.Fatal("the entry outlived its image")
	}
}

func TestInheritedEntryIsCopiedBeforeTheConfigMapIsRewritten(t *testing.T) {
	e := newEnv(t)
	gone := registry.Host() + "/no-longer-there@sha256:" + strings.Repeat("a", 64)
	entry := func(form string) string {
		return `{"first_seen":"2026-01-02T03:04:05.678Z","reference":"` + gone + `",` + goodBoot.Label(form)[1:]
	}
	cm := e.configMap("image-pcrs")
	cm.Data = map[string]string{"image-pcrs.json": `{"old":` + entry("parts") + `,"new":` + entry("events") + `,"moved":` + entry("events") + `}`, "note": "kept"}
	older, newer, moved := e.image("old", gone), e.image("new", gone), e.image("moved", gone[:len(gone)-1]+"b")
	e.create(cm, older, newer, moved)
	version := cm.ResourceVersion

	link := harness.NewLink()
	awaitRetries := e.failWrites(link, "/approvedimages/old/status")
	e.startOperatorOn(link)
	e.awaitReason(newer, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.awaitReason(moved, v1alpha1.Committed, v1alpha1.ReasonComputationFailed) // its entry is another image's
	if awaitRetries(); get(e, cm).ResourceVersion != version {
		t.Fatal("the only copy was rewritten")
	}
	link.SetHook(nil)
	e.awaitReason(older, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.until(cm, "rewritten", func() bool { return cm.ResourceVersion != version })
	if older.Status.Source != v1alpha1.SourceInherited || older.Status.FirstSeen.UTC().Day() != 2 || cm.Data["note"] != "kept" || fmt.Sprint(e.imagePCRs()) != "[new old]" {
		t.Fatalf("%+v\n%v", older.Status, cm.Data)
	}

	// From now on the ConfigMap is output: an entry put there approves nothing.
	e.operator.kill()
	e.patch(cm, string(must(json.Marshal(map[string]any{"data": map[string]string{"image-pcrs.json": `{"planted":` + entry("events") + `}`}}))))
	planted := e.image("planted", gone)
	e.create(planted)
	e.startOperator()
	e.awaitReason(planted, v1alpha1.Committed, v1alpha1.ReasonComputationFailed)
}

func TestSecondClusterObjectIsNonUniqueAndDisturbsNothing(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.unlocks(n)
	e.settle()
	before := e.inventory()

	// Its name sorts first, and it was copied from the first one's manifest.
	second := e.newCluster()
	second.Name, second.Finalizers = "a-copy", e.cluster.Finalizers
	e.create(second)
	e.awaitReason(second, v1alpha1.Installed, v1alpha1.ReasonNonUnique, e.cluster.Name)
	e.delete(second, foreground)
	e.awaitGone(second)
	e.settle()
	after := e.inventory()
	for name, obj := range before {
		if after[name] == nil || after[name].GetResourceVersion() != obj.GetResourceVersion() {
			t.Errorf("%s was disturbed", name)
		}
	}

	third := e.newCluster()
	third.Name = "heir"
	e.create(third)
	e.delete(e.cluster, orphan)
	e.awaitReason(third, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
	e.awaitControlled(third, e.machine(n.id))
}

func TestTwoApprovalsOfOneImageAreIndependent(t *testing.T) {
	e := newFleet(t)
	twin := e.approve("twin", labelled(goodBoot))
	n := e.enrol()
	e.unlocks(n)
	e.delete(e.image("a", ""))
	e.awaitGone(e.image("a", ""))
	m := e.machine(n.id)
	e.until(m, "running twin", func() bool { e.unlocks(n); return m.Status.Image == "twin" })
	if fmt.Sprint(e.imagePCRs()) != "[twin]" || !get(e, twin).Approves() {
		t.Fatal(e.imagePCRs())
	}
}
