package keys_test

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
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// keySecret is a key Secret as upstream or a restore leaves it, with no label.
func keySecret(e *e2e.Env, id string, key kbs.DiskKey) *corev1.Secret {
	s := e.Secret(id)
	s.Data = map[string][]byte{"root": key.Resource()}
	return s
}

func TestVanishedKeyIsReportedAndNeverReplaced(t *testing.T) {
	e := e2e.NewEnv(t)
	metrics := harness.Address(e.Host, fixture.Must(harness.FreePorts(e.Host, 1))[0])
	withMetrics := func(o *controller.Options) { o.MetricsAddr = metrics }
	awaitLost := func(n int) {
		e.Await(func() error {
			body, err := harness.Get(e.Context(), "http://"+metrics+"/metrics")
			if want := fmt.Sprintf("tec_keys_lost{namespace=%q} %d\n", e.Namespace, n); !strings.Contains(string(body), want) {
				return fmt.Errorf("no %q: %w", want, err)
			}
			return nil
		})
	}
	e.StartOperator(withMetrics)
	e.Install()
	e.StartServers(e.Cluster)
	e.Approve("a", e2e.Labelled(e2e.GoodBoot))
	n, unreleased := e.Enrol(), e.Enrol()
	key, m := e.Unlocks(n), e.Machine(n.ID)

	e.Delete(e.Secret(n.ID))
	e.Delete(e.Secret(unreleased.ID))
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost, "backup")
	e.AwaitEvent(m.Name, v1alpha1.ReasonKeyLost)
	e.AwaitRefusal(n, http.StatusServiceUnavailable, "KeyReady")
	e.Operator.Kill()
	e.StartOperator(withMetrics)
	awaitLost(2)
	e.Settle()
	e.AwaitGone(e.Secret(n.ID), e.Secret(unreleased.ID))

	wrong := keySecret(e, n.ID, kbs.NewDiskKey())
	wrong.Labels = map[string]string{v1alpha1.RoleLabel: "disk-key"}
	e.Create(wrong)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost, "not this Machine's")
	e.AwaitRefusal(n, http.StatusServiceUnavailable)
	e.Delete(wrong)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost, "is gone")

	e.Create(keySecret(e, n.ID, key))
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	if awaitLost(1); e.Unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("another key")
	}
}

func TestKeyThatLosesItsLabelIsNeverCalledLost(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	secret := e.Secret(n.ID)
	e.Patch(secret, `{"metadata":{"labels":null,"ownerReferences":null}}`)
	e.AwaitControlled(e2e.Get(e, e.Machine(n.ID)), secret)
	if e.Unlocks(n); e.Logs.Count("KeyLost")+e.Logs.Count("is gone") > 0 {
		t.Fatal("it was called lost")
	}
}

func TestInheritedMachineKeepsItsKeyAndIsClosedToStrangers(t *testing.T) {
	e := e2e.NewFleet(t, e2e.ExpireAtOnce)
	n, key := e2e.Node{ID: "inherited", TPM: fixture.NewSoftTPM(e2e.GoodBoot)}, kbs.NewDiskKey()
	m, keyless := e.Machine(n.ID), e.Machine("keyless")
	m.Finalizers, keyless.Finalizers = []string{v1alpha1.MachineFinalizer}, []string{v1alpha1.MachineFinalizer}
	e.Create(keySecret(e, n.ID, key), m, keyless)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.AwaitReason(keyless, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.AwaitGone(e.Secret("keyless"))

	e.Refused(e.Register(e2e.Node{ID: n.ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}), http.StatusConflict)
	e.Create(e.AttestationKey("inherited-key", n.ID, n.TPM))
	if e.Unlocks(n).Checksum() != key.Checksum() {
		t.Fatal("another key")
	}
}

func TestMachineThatCannotHaveAKeySaysWhyAndTakesNoOthersSecret(t *testing.T) {
	e := e2e.NewInstall(t)
	first, twin, odd, greedy, foreign := e.Machine("m"), e.Machine("m"), e.Machine("Not A Name"), e.Machine("tls"), e.Secret("tls")
	twin.Name, odd.Name = "twin", "odd"
	e.Create(first, odd, foreign, greedy)
	e.AwaitReason(first, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Delete(e.Secret("m"))
	e.Create(twin)
	e.AwaitReason(twin, v1alpha1.KeyReady, v1alpha1.ReasonKeyConflict, first.Name)
	e.AwaitReason(odd, v1alpha1.KeyReady, v1alpha1.ReasonInvalidID)
	e.AwaitReason(greedy, v1alpha1.KeyReady, v1alpha1.ReasonKeyConflict, "no disk key")
	if e.AwaitGone(e.Secret("m")); len(e2e.Get(e, foreign).OwnerReferences) > 0 {
		t.Fatal("a foreign Secret was adopted")
	}
}

func TestOnlyUnusedMachinesOfOurRegistrationServerExpire(t *testing.T) {
	e := e2e.NewFleet(t, func(o *controller.Options) { o.PendingTTL = time.Hour })
	used, unused, registered, copied := e.Enrol(), e.Ignite(), e.Enrol(), e.Ignite()
	e.Unlocks(used)
	byHand := e.Machine("by-hand")
	e.Create(byHand)
	e.AwaitReason(byHand, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)

	// A Machine restored from a backup that was made while it was pending.
	restored, secret := e2e.Get(e, e.Machine(copied.ID)), e2e.Get(e, e.Secret(copied.ID))
	e.Delete(restored)
	e.AwaitGone(e.Machine(copied.ID), e.Secret(copied.ID))
	e.Operator.Kill()
	restored.ObjectMeta = metav1.ObjectMeta{Name: restored.Name, Namespace: e.Namespace, Labels: restored.Labels, Finalizers: restored.Finalizers}
	secret.ObjectMeta = metav1.ObjectMeta{Name: secret.Name, Namespace: e.Namespace, Labels: secret.Labels, Annotations: secret.Annotations}
	status := restored.Status
	e.Create(secret, restored)
	restored.Status = status
	e.Must(e2e.Plane.Client.Status().Update(e.Context(), restored))

	// Another restored Machine, whose Secret is not restored yet.
	early := e.Machine("early")
	early.Labels, early.Finalizers = restored.Labels, restored.Finalizers
	e.Create(early)
	e2e.Get(e, e.Machine(unused.ID)) // nothing expires before its time

	e.StartOperator(e2e.ExpireAtOnce)
	e.AwaitGone(e.Machine(unused.ID), e.Secret(unused.ID), e.Machine(registered.ID))
	e.AwaitReason(restored, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.AwaitReason(early, v1alpha1.KeyReady, v1alpha1.ReasonKeyLost)
	e.Settle()
	for _, id := range []string{used.ID, "by-hand", copied.ID} {
		if e2e.Get(e, e.Machine(id)).DeletionTimestamp != nil || e2e.Get(e, e.Secret(id)) == nil {
			t.Errorf("%s expired", id)
		}
	}
}

func TestFirstReleaseThatRacesExpiryWins(t *testing.T) {
	e := e2e.NewFleet(t)
	n := e.Enrol()
	e.Operator.Kill()
	link := harness.NewLink()
	during := e.Pause(link, http.MethodDelete, "/machines/machine-"+n.ID)
	e.StartOperatorOn(link, e2e.ExpireAtOnce)
	during(func() { e.Unlocks(n) })
	e.Settle()
	e2e.Get(e, e.Machine(n.ID))
	e.Unlocks(n)
}

func TestKeyStaysUntilTheMarkIsDurablyCleared(t *testing.T) {
	e := e2e.NewFleet(t)
	n, link := e.Enrol(), harness.NewLink()
	e.BrokerURL = e.StartServer(component.Broker, 0, link)
	e.FailWrites(link, "/machines/")
	e.AwaitRefusal(n, http.StatusServiceUnavailable, "keeps the key")

	// The Machine has expired, and this replica's cache does not show it yet.
	link.SetHook(nil)
	defer link.Hold("machines")()
	e.Operator.Kill()
	e.Delete(e.Machine(n.ID))
	_, err := e.Unlock(n)
	e.Refused(err, http.StatusServiceUnavailable, "keeps the key")
}
