package lifecycle_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// populate fills an installation, and returns a node that has had its key. With
// down it then kills the operator, so that the last objects are never adopted.
func populate(e *e2e.Env, down bool) e2e.Node {
	n := e.Enrol()
	e.Unlocks(n)
	e.Refused(e.Register(e2e.Node{ID: n.ID, TPM: fixture.NewSoftTPM(nil)}), http.StatusConflict)
	owner := e.OtherOwner("co-owner", false)
	shared, late := e.Image("shared", e2e.Labelled(e2e.GoodBoot)), e.Image("late", e2e.Labelled(e2e.GoodBoot))
	shared.OwnerReferences, late.OwnerReferences = []metav1.OwnerReference{owner}, []metav1.OwnerReference{owner}
	e.Create(shared)
	e.AwaitControlled(e.Cluster, shared)
	if e.Settle(); down {
		e.Operator.Kill()
	}
	e.Create(late, e.Machine("late"), e.AttestationKey("late-key", "", n.TPM))
	return n
}

func TestAConfirmedDeleteOfTheClusterObjectIsACompleteUninstall(t *testing.T) {
	t.Parallel()
	for _, cascade := range []client.PropagationPolicy{e2e.Background, e2e.Foreground} {
		for _, down := range []bool{false, true} {
			t.Run(fmt.Sprint(cascade, ",down=", down), func(t *testing.T) {
				e := e2e.NewFleet(t)
				e.Patch(e.Cluster, e2e.ConfirmDelete)
				populate(e, down)
				if e.Delete(e.Cluster, cascade); down {
					if cascade == e2e.Foreground {
						e.AwaitGone(e.Secret("tec-session-key")) // the collector goes first
					}
					e.StartOperator()
				}
				// Once the cluster object has gone, nothing needs the operator.
				e.AwaitGone(e.Cluster)
				if down {
					e.Operator.Kill()
				}
				e.AwaitOnly("ConfigMap/image-pcrs", "ConfigMap/co-owner")
				if len(imagePCRNames(e)) > 0 {
					t.Error(imagePCRNames(e))
				}
			})
		}
	}
}

// retained finds the Secret that holds a deleted one.
func retained(e *e2e.Env, name string) *corev1.Secret {
	e.Helper()
	for _, s := range e2e.List(e, &corev1.SecretList{}).Items {
		if d, err := keys.DepartureIn(&s); err == nil && d.Secret.Name == name {
			return &s
		}
	}
	e.Fatalf("%s is not retained", name)
	return nil
}

func TestADeleteThatIsNotConfirmedLeavesOnlyWhatIsRetained(t *testing.T) {
	t.Parallel()
	for _, cascade := range []client.PropagationPolicy{e2e.Background, e2e.Foreground} {
		t.Run(string(cascade), func(t *testing.T) {
			e := e2e.NewFleet(t)
			n := e.Enrol()
			key := e.Unlocks(n)
			e.Delete(e.Cluster, cascade)
			e.AwaitGone(e.Cluster)
			e.Operator.Kill()
			e.AwaitOnly("ConfigMap/image-pcrs", e2e.NameOf(retained(e, n.ID)), e2e.NameOf(retained(e, component.SignerSecret)))
			d, err := keys.DepartureIn(retained(e, n.ID))
			if e.Must(err); keys.In(d.Secret).Checksum() != key.Checksum() || !d.Of(n.ID) || d.Machine.Status.Binding.PublicKey != n.TPM.PEM() {
				t.Fatalf("the key is retained without its binding, or is another: %+v", d.Machine)
			}
		})
	}
}

func TestUninstallTakesAnImageTooNewForAnyCache(t *testing.T) {
	e := e2e.NewInstall(t)
	release := e.Operator.Hold("approvedimages")
	e.Create(e.Image("a", e2e.Labelled(e2e.GoodBoot)))
	e.Delete(e.Cluster)
	e.AwaitGone(e.Cluster, e.Image("a", ""))
	release()
	e.AwaitOnly("ConfigMap/image-pcrs")
}

func TestOrphaningLeavesEverythingForTheNextClusterObject(t *testing.T) {
	t.Parallel()
	for _, down := range []bool{false, true} {
		t.Run(fmt.Sprint("down=", down), func(t *testing.T) {
			e := e2e.NewFleet(t)
			n := populate(e, down)
			key, before := e.Unlocks(n), e.Inventory()
			if e.Delete(e.Cluster, e2e.Orphan); down {
				e.Until(e.Cluster, "rid of the orphan finalizer", func() bool { return len(e.Cluster.Finalizers) == 1 })
				e.StartOperator()
			}
			e.AwaitGone(e.Cluster)
			delete(before, e2e.NameOf(e.Cluster))
			e.Settle()

			spec := e.Cluster.Spec
			e.Install(func(c *kube.Cluster) { c.Spec = spec })
			e.AwaitControlled(e.Cluster, e.Machine(n.ID), e.Image("a", ""), e.Image("late", ""), e.Machine("late"))
			after := e.Inventory()
			for name, obj := range before {
				if after[name] == nil || after[name].GetUID() != obj.GetUID() || after[name].GetDeletionTimestamp() != nil {
					t.Errorf("%s did not survive", name)
				} else if slices.Contains(e2e.FixedChildren, name) && !e2e.Controls(e.Cluster, after[name]) {
					t.Errorf("%s was not taken up", name)
				}
			}
			if e.Unlocks(n).Checksum() != key.Checksum() {
				t.Error("the key changed")
			}
		})
	}
}

func TestAdoptionThatLandsAfterAnOrphaningDeleteLosesNoKey(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	m := e.Machine("m")
	e.Create(m)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	during := e.Pause(e.Operator.Link, http.MethodPatch, "/machines/machine-m")
	e.Install()
	during(func() {
		e.Delete(e.Cluster, e2e.Orphan)
		e.Await(func() error {
			if err := e.Read(e.Cluster); err == nil && slices.Contains(e.Cluster.Finalizers, "orphan") {
				return fmt.Errorf("the collector has not finished")
			}
			return nil
		})
		e.Settle()
	})
	e.AwaitGone(e.Cluster)
	e.Settle()
	if e2e.Get(e, m).DeletionTimestamp != nil || len(m.OwnerReferences) > 0 || e2e.Get(e, e.Secret("m")) == nil {
		t.Fatalf("%+v", m.ObjectMeta)
	}
}

func TestDeleteThatLeavesNoTraceSparesKeys(t *testing.T) {
	e := e2e.NewEnv(t)
	link := harness.NewLink()
	e.FailWrites(link, "/secrets/tec-session-key")
	e.StartOperatorOn(link)
	m := e.Machine("m")
	e.Create(m)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	cluster := e.NewCluster()
	e.Create(cluster)
	e.AwaitReason(cluster, v1alpha1.Installed, v1alpha1.ReasonInstalling, "injected")
	e.Operator.Kill()
	e.Create(e.Image("a", e2e.Labelled(e2e.GoodBoot)))
	e.Delete(cluster, e2e.Orphan)
	e.Until(cluster, "rid of the orphan finalizer", func() bool { return len(cluster.Finalizers) == 1 })
	e.StartOperator()
	e.AwaitOnly("ConfigMap/image-pcrs", "Machine/machine-m", "Secret/m")
}

func TestClusterObjectThatIsGoingGetsNoChildEvenFromAStaleCache(t *testing.T) {
	e := e2e.NewInstall(t)
	e.Patch(e.Cluster, `{"metadata":{"finalizers":["`+v1alpha1.ClusterFinalizer+`","example.org/hold"]}}`)
	e.Settle()
	release := e.Operator.Hold("trustedexecutionclusters")
	audit := e.Audit()
	e.Delete(e.Cluster, e2e.Foreground)
	e.AwaitOnly("ConfigMap/image-pcrs", e2e.NameOf(e.Cluster))
	_, err := harness.Enrol(e.Context(), e.IgnitionURL)
	e.Contains(e2e.ErrorText(err), "503")
	e.Settle()
	for _, w := range e2e.Writes(audit) {
		if w.Status == http.StatusCreated && !strings.HasPrefix(w.Name, "retained-") {
			t.Errorf("made a child again: %v", w)
		}
	}

	// The uninstall has run, so these are left alone, and not adopted.
	e.Until(e.Cluster, "uninstalled", func() bool { return !fleet.Claimed(e.Cluster) })
	image, m := e.Approve("a", e2e.Labelled(e2e.GoodBoot)), e.Machine("m")
	e.Create(m)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	release()
	e.Patch(e.Cluster, `{"metadata":{"finalizers":null}}`)
	e.Settle()
	if len(e2e.Get(e, image).OwnerReferences)+len(e2e.Get(e, m).OwnerReferences) > 0 {
		t.Errorf("adopted: %v", slices.Collect(maps.Keys(e.Inventory())))
	}
}

func TestKeyThatIsGoneGetsNoSecretFromAStaleCache(t *testing.T) {
	e := e2e.NewFleet(t)
	ak := e.KeyOf(e.Enrol())
	e.AwaitControlled(ak, e.Secret(ak.Name))
	e.Settle()
	defer e.Operator.Hold("attestationkeys")()
	audit := e.Audit()
	e.Delete(ak)
	e.AwaitGone(e.Secret(ak.Name))
	e.Settle()
	if w := e2e.Writes(audit); len(w) != 1 { // the release of the Secret's finalizer
		t.Fatal(w)
	}
}

func TestInheritedFinalizersAreReleased(t *testing.T) {
	e := e2e.NewEnv(t)
	m, image, secret := e.Machine("m"), e.Image("a", e2e.Labelled(e2e.GoodBoot)), e.Secret("ak-gone")
	m.Finalizers = []string{"finalizer.machine.trusted-execution-clusters.io"}
	image.Finalizers = []string{"finalizer.approved-image.trusted-execution-clusters.io"}
	secret.Finalizers = []string{"trusted-execution-clusters.io/attestationkey-secret-finalizer"}
	for _, obj := range []client.Object{m, image, secret} {
		e.Create(obj)
		e.Delete(obj)
	}
	e.StartOperator()
	e.AwaitOnly("ConfigMap/image-pcrs")
}

func TestDeletingTheNamespaceLeavesNoFinalizerStuck(t *testing.T) {
	e := e2e.NewEnv(t)
	link := harness.NewLink()
	e.StartOperatorOn(link, func(o *controller.Options) { o.Target = e.Target(e2e.Administrator, link) }) // its role would go with the namespace
	e.Install()
	image := e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	e.FailWrites(e.Operator.Link, "/approvedimages/")
	e.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}})
	e.AwaitGone(e.ConfigMap("image-pcrs"))
	e.Operator.SetHook(nil)
	e.AwaitGone(image, e.Cluster)
}
