package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// populate fills an installation, and returns a node that has had its key. With
// down it then kills the operator, so that the last objects are never adopted.
func (e *env) populate(down bool) node {
	n := e.enrol()
	e.unlocks(n)
	e.refused(e.register(node{n.id, fixture.NewSoftTPM(nil)}), http.StatusConflict)
	owner := e.otherOwner("co-owner", false)
	shared, late := e.image("shared", labelled(goodBoot)), e.image("late", labelled(goodBoot))
	shared.OwnerReferences, late.OwnerReferences = []metav1.OwnerReference{owner}, []metav1.OwnerReference{owner}
	e.create(shared)
	e.awaitControlled(e.cluster, shared)
	if e.settle(); down {
		e.operator.kill()
	}
	e.create(late, e.machine("late"), e.ak("late-key", "", n.tpm))
	return n
}

func TestDeletingTheClusterObjectIsACompleteUninstall(t *testing.T) {
	t.Parallel()
	for _, cascade := range []client.PropagationPolicy{background, foreground} {
		for _, down := range []bool{false, true} {
			t.Run(fmt.Sprint(cascade, ",down=", down), func(t *testing.T) {
				e := newFleet(t)
				e.populate(down)
				if e.delete(e.cluster, cascade); down {
					if cascade == foreground {
						e.awaitGone(e.secret("tec-session-key")) // the collector goes first
					}
					e.startOperator()
				}
				// Once the cluster object has gone, nothing needs the operator.
				e.awaitGone(e.cluster)
				if down {
					e.operator.kill()
				}
				e.awaitOnly("ConfigMap/image-pcrs", "ConfigMap/co-owner")
				if len(e.imagePCRs()) > 0 {
					t.Error(e.imagePCRs())
				}
			})
		}
	}
}

func TestL1ImageCreatedJustBeforeTheDeleteGoesThoughNoCacheHasIt(t *testing.T) {
	e := newInstall(t)
	release := e.operator.Hold("approvedimages")
	e.create(e.image("a", labelled(goodBoot)))
	e.delete(e.cluster)
	e.awaitGone(e.cluster, e.image("a", ""))
	release()
	e.awaitOnly("ConfigMap/image-pcrs")
}

func TestOrphaningLeavesEverythingForTheNextClusterObject(t *testing.T) {
	t.Parallel()
	for _, down := range []bool{false, true} {
		t.Run(fmt.Sprint("down=", down), func(t *testing.T) {
			e := newFleet(t)
			n := e.populate(down)
			key, before := e.unlocks(n), e.inventory()
			if e.delete(e.cluster, orphan); down {
				e.until(e.cluster, "rid of the orphan finalizer", func() bool { return len(e.cluster.Finalizers) == 1 })
				e.startOperator()
			}
			e.awaitGone(e.cluster)
			delete(before, nameOf(e.cluster))
			e.settle()

			spec := e.cluster.Spec
			e.install(func(c *kube.Cluster) { c.Spec = spec })
			e.awaitControlled(e.cluster, e.machine(n.id), e.image("a", ""), e.image("late", ""), e.machine("late"))
			after := e.inventory()
			for name, obj := range before {
				if after[name] == nil || after[name].GetUID() != obj.GetUID() || after[name].GetDeletionTimestamp() != nil {
					t.Errorf("%s did not survive", name)
				} else if slices.Contains(fixedChildren, name) && !controls(e.cluster, after[name]) {
					t.Errorf("%s was not taken up", name)
				}
			}
			if e.unlocks(n).Checksum() != key.Checksum() {
				t.Error("the key changed")
			}
		})
	}
}

// pause stops the first matching request before it is sent. The function that it
// returns waits for that request, runs meanwhile, and lets the request go on.
func (e *env) pause(link *harness.Link, method, path string) func(meanwhile func()) {
	reached, resume := make(chan struct{}), make(chan struct{})
	var once sync.Once
	link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if req.Method == method && strings.HasSuffix(req.URL.Path, path) {
			once.Do(func() {
				close(reached)
				select {
				case <-resume:
				case <-e.ctx.Done():
				}
			})
		}
		return send()
	})
	return func(meanwhile func()) {
		e.Helper()
		e.await(func() error {
			select {
			case <-reached:
				return nil
			default:
				return fmt.Errorf("no %s %s", method, path)
			}
		})
		meanwhile()
		close(resume)
	}
}

func TestAdoptionThatLandsAfterAnOrphaningDeleteLosesNoKey(t *testing.T) {
	e := newEnv(t)
	e.startOperator()
	m := e.machine("m")
	e.create(m)
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	during := e.pause(e.operator.Link, http.MethodPatch, "/machines/machine-m")
	e.install()
	during(func() {
		e.delete(e.cluster, orphan)
		e.await(func() error {
			if err := e.read(e.cluster); err == nil && slices.Contains(e.cluster.Finalizers, "orphan") {
				return fmt.Errorf("the collector has not finished")
			}
			return nil
		})
		e.settle()
	})
	e.awaitGone(e.cluster)
	e.settle()
	if get(e, m).DeletionTimestamp != nil || len(m.OwnerReferences) > 0 || get(e, e.secret("m")) == nil {
		t.Fatalf("%+v", m.ObjectMeta)
	}
}

func TestDeleteThatLeavesNoTraceSparesKeys(t *testing.T) {
	e := newEnv(t)
	link := harness.NewLink()
	e.failWrites(link, "/secrets/tec-session-key")
	e.startOperatorOn(link)
	m := e.machine("m")
	e.create(m)
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	cluster := e.newCluster()
	e.create(cluster)
	e.awaitReason(cluster, v1alpha1.Installed, v1alpha1.ReasonInstalling, "injected")
	e.operator.kill()
	e.create(e.image("a", labelled(goodBoot)))
	e.delete(cluster, orphan)
	e.until(cluster, "rid of the orphan finalizer", func() bool { return len(cluster.Finalizers) == 1 })
	e.startOperator()
	e.awaitOnly("ConfigMap/image-pcrs", "Machine/machine-m", "Secret/m")
}

func TestClusterObjectThatIsGoingGetsNoChildEvenFromAStaleCache(t *testing.T) {
	e := newInstall(t)
	e.patch(e.cluster, `{"metadata":{"finalizers":["`+v1alpha1.ClusterFinalizer+`","example.org/hold"]}}`)
	e.settle()
	release := e.operator.Hold("trustedexecutionclusters")
	audit := e.audit()
	e.delete(e.cluster, foreground)
	e.awaitOnly("ConfigMap/image-pcrs", nameOf(e.cluster))
	_, err := harness.Enrol(e.ctx, e.ignitionURL)
	e.contains(errorText(err), "503")
	e.settle()
	for _, w := range writes(audit) {
		if w.Status == http.StatusCreated {
			t.Errorf("made a child again: %v", w)
		}
	}

	// The uninstall has run, so these are left alone, and not adopted.
	e.until(e.cluster, "uninstalled", func() bool { return !kube.Claimed(e.cluster) })
	image, m := e.approve("a", labelled(goodBoot)), e.machine("m")
	e.create(m)
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	release()
	e.patch(e.cluster, `{"metadata":{"finalizers":null}}`)
	e.settle()
	if len(get(e, image).OwnerReferences)+len(get(e, m).OwnerReferences) > 0 {
		t.Errorf("adopted: %v", slices.Collect(maps.Keys(e.inventory())))
	}
}

func TestKeyThatIsGoneGetsNoSecretFromAStaleCache(t *testing.T) {
	e := newInstall(t)
	ak := e.keyOf(e.enrol())
	e.awaitControlled(ak, e.secret(ak.Name))
	e.settle()
	defer e.operator.Hold("attestationkeys")()
	audit := e.audit()
	e.delete(ak)
	e.awaitGone(e.secret(ak.Name))
	e.settle()
	if w := writes(audit); len(w) != 1 { // the release of the Secret's finalizer
		t.Fatal(w)
	}
}

func TestInheritedFinalizersAreReleased(t *testing.T) {
	e := newEnv(t)
	m, image, secret := e.machine("m"), e.image("a", labelled(goodBoot)), e.secret("ak-gone")
	m.Finalizers = []string{"finalizer.machine.trusted-execution-clusters.io"}
	image.Finalizers = []string{"finalizer.approved-image.trusted-execution-clusters.io"}
	secret.Finalizers = []string{"trusted-execution-clusters.io/attestationkey-secret-finalizer"}
	for _, obj := range []client.Object{m, image, secret} {
		e.create(obj)
		e.delete(obj)
	}
	e.startOperator()
	e.awaitOnly("ConfigMap/image-pcrs")
}

func TestDeletingTheNamespaceLeavesNoFinalizerStuck(t *testing.T) {
	e := newEnv(t)
	link := harness.NewLink()
	e.startOperatorOn(link, func(o *controller.Options) { o.Target = e.target(administrator, link) }) // its role would go with the namespace
	e.install()
	image := e.approve("a", labelled(goodBoot))
	e.failWrites(e.operator.Link, "/approvedimages/")
	e.delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.ns}})
	e.awaitGone(e.configMap("image-pcrs"))
	e.operator.SetHook(nil)
	e.awaitGone(image, e.cluster)
}
