package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func expireAtOnce(o *controller.Options) { o.PendingTTL = time.Nanosecond }

// keySecret is a key Secret as upstream or a restore leaves it, with no label.
func (e *env) keySecret(id string, key kbs.DiskKey) *corev1.Secret {
	s := e.secret(id)
	s.Data = map[string][]byte{"root": key.Resource()}
	return s
}

func TestK4VanishedKeyIsReportedAndNeverReplaced(t *testing.T) {
	e := newEnv(t)
	metrics := harness.Address(e.host, must(harness.FreePorts(e.host, 1))[0])
	withMetrics := func(o *controller.Options) { o.MetricsAddr = metrics }
	awaitLost := func(n int) {
		e.await(func() error {
			body, err := harness.Get(e.ctx, "http://"+metrics+"/metrics")
			if want := fmt.Sprintf("tec_keys_lost{namespace=%q} %d\n", e.ns, n); !strings.Contains(string(body), want) {
				return fmt.Errorf("no %q: %w", want, err)
			}
			return nil
		})
	}
	e.startOperator(withMetrics)
	e.install()
	e.startServers(e.cluster)
	e.approve("a", labelled(goodBoot))
	n, unreleased := e.enrol(), e.enrol()
	key, m := e.unlocks(n), e.machine(n.id)

	e.delete(e.secret(n.id))
	e.delete(e.secret(unreleased.id))
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost, "backup")
	e.awaitEvent(m.Name, v1alpha1.ReasonKeyLost)
	e.awaitRefusal(n, http.StatusServiceUnavailable, "KeyReady")
	e.operator.kill()
	e.startOperator(withMetrics)
	awaitLost(2)
	e.settle()
	e.awaitGone(e.secret(n.id), e.secret(unreleased.id))

	wrong := e.keySecret(n.id, kbs.NewDiskKey())
	wrong.Labels = map[string]string{v1alpha1.RoleLabel: "disk-key"}
	e.create(wrong)
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost, "not this Machine's")
	e.awaitRefusal(n, http.StatusServiceUnavailable)
	e.delete(wrong)
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost, "is gone")

	e.create(e.keySecret(n.id, key))
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	if awaitLost(1); e.unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("another key")
	}
}

func TestKeyThatLosesItsLabelIsNeverCalledLost(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	secret := e.secret(n.id)
	e.patch(secret, `{"metadata":{"labels":null,"ownerReferences":null}}`)
	e.awaitControlled(get(e, e.machine(n.id)), secret)
	if e.unlocks(n); e.log.count("KeyLost")+e.log.count("is gone") > 0 {
		t.Fatal("it was called lost")
	}
}

func TestInheritedMachineKeepsItsKeyAndIsClosedToStrangers(t *testing.T) {
	e := newFleet(t, expireAtOnce)
	n, key := node{"inherited", fixture.NewSoftTPM(goodBoot)}, kbs.NewDiskKey()
	m, keyless := e.machine(n.id), e.machine("keyless")
	m.Finalizers, keyless.Finalizers = []string{v1alpha1.MachineFinalizer}, []string{v1alpha1.MachineFinalizer}
	e.create(e.keySecret(n.id, key), m, keyless)
	e.awaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.awaitReason(keyless, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.awaitGone(e.secret("keyless"))

	e.refused(e.register(node{n.id, fixture.NewSoftTPM(goodBoot)}), http.StatusConflict)
	e.create(e.ak("inherited-key", n.id, n.tpm))
	if e.unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("another key")
	}
}

func TestMachineThatCannotHaveAKeySaysWhyAndTakesNoOthersSecret(t *testing.T) {
	e := newInstall(t)
	first, twin, odd, greedy, foreign := e.machine("m"), e.machine("m"), e.machine("Not A Name"), e.machine("tls"), e.secret("tls")
	twin.Name, odd.Name = "twin", "odd"
	e.create(first, odd, foreign, greedy)
	e.awaitReason(first, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.delete(e.secret("m"))
	e.create(twin)
	e.awaitReason(twin, v1alpha1.KeyReady, v1alpha1.ReasonKeyConflict, first.Name)
	e.awaitReason(odd, v1alpha1.KeyReady, v1alpha1.ReasonInvalidID)
	e.awaitReason(greedy, v1alpha1.KeyReady, v1alpha1.ReasonKeyConflict, "no disk key")
	if e.awaitGone(e.secret("m")); len(get(e, foreign).OwnerReferences) > 0 {
		t.Fatal("a foreign Secret was adopted")
	}
}

func TestOnlyUnusedMachinesOfOurRegistrationServerExpire(t *testing.T) {
	e := newFleet(t, func(o *controller.Options) { o.PendingTTL = time.Hour })
	used, unused, registered, copied := e.enrol(), e.ignite(), e.enrol(), e.ignite()
	e.unlocks(used)
	byHand := e.machine("by-hand")
	e.create(byHand)
	e.awaitReason(byHand, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)

	// A copy made while it was pending, and restored who knows how much later.
	restored, secret := get(e, e.machine(copied.ID)), get(e, e.secret(copied.ID))
	e.delete(restored)
	e.awaitGone(e.machine(copied.ID), e.secret(copied.ID))
	e.operator.kill()
	restored.ObjectMeta = metav1.ObjectMeta{Name: restored.Name, Namespace: e.ns, Labels: restored.Labels, Finalizers: restored.Finalizers}
	secret.ObjectMeta = metav1.ObjectMeta{Name: secret.Name, Namespace: e.ns, Labels: secret.Labels, Annotations: secret.Annotations}
	status := restored.Status
	e.create(secret, restored)
	restored.Status = status
	e.must(cp.Client.Status().Update(e.ctx, restored))

	// Another, whose Secret is not back yet.
	early := e.machine("early")
	early.Labels, early.Finalizers = restored.Labels, restored.Finalizers
	e.create(early)
	get(e, e.machine(unused.ID)) // nothing expires before its time

	e.startOperator(expireAtOnce)
	e.awaitGone(e.machine(unused.ID), e.secret(unused.ID), e.machine(registered.id))
	e.awaitReason(restored, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.awaitReason(early, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.settle()
	for _, id := range []string{used.id, "by-hand", copied.ID} {
		if get(e, e.machine(id)).DeletionTimestamp != nil || get(e, e.secret(id)) == nil {
			t.Errorf("%s expired", id)
		}
	}
}

func TestFirstReleaseThatRacesExpiryWins(t *testing.T) {
	e := newFleet(t)
	n := e.enrol()
	e.operator.kill()
	link := harness.NewLink()
	during := e.pause(link, http.MethodDelete, "/machines/machine-"+n.id)
	e.startOperatorOn(link, expireAtOnce)
	during(func() { e.unlocks(n) })
	e.settle()
	get(e, e.machine(n.id))
	e.unlocks(n)
}

func TestKeyStaysUntilTheMarkIsDurablyCleared(t *testing.T) {
	e := newFleet(t)
	n, link := e.enrol(), harness.NewLink()
	e.brokerURL = e.startServer(component.Broker, 0, link)
	e.failWrites(link, "/machines/")
	e.awaitRefusal(n, http.StatusServiceUnavailable, "keeps the key")

	// Expiry has won, and this replica has not heard yet.
	link.SetHook(nil)
	defer link.Hold("machines")()
	e.operator.kill()
	e.delete(e.machine(n.id))
	_, err := e.unlock(n)
	e.refused(err, http.StatusServiceUnavailable, "keeps the key")
}
