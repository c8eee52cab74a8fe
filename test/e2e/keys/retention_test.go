package keys_test

import (
	"fmt"
	"net/http"
	"reflect"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestDeletedMachineOrKeyComesBackWithNoFile(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	deleted, keyless, revoked := enrol(e).revoke(e), enrol(e), enrol(e).revoke(e)
	deleted.isRefused(e)
	e.Delete(e.Secret(keyless.ID))
	e.AwaitReason(e.Machine(keyless.ID), v1alpha1.KeyReady, v1alpha1.ReasonKeyLost, "tec restore --machine machine-"+keyless.ID)

	left := fixture.Must(keys.DepartureIn(awaitRetained(e, deleted.ID, keyless.ID, revoked.ID)[deleted.ID])).Time
	until := "until " + left.AddDate(0, 0, 30).Format(time.DateOnly) + ": "
	status := d.Status() + d.Shell("tec status -o json || true")
	e.Contains(status, "Retained: 3 keys", until+"machine-"+deleted.ID+`, which "tec restore --machine" brings back`, ": the Secret "+keyless.ID, `"retainedKeys": 3`)
	if shows([]byte(status), deleted.key) {
		t.Fatal("the status shows a key")
	}

	d.Fails("tec restore --machine nobody", "has retained no key")
	e.Contains(d.Shell("tec erase --retained --dry-run"), "2 retained keys") // not the only copy of a lost one
	for _, n := range []enrolled{deleted, keyless} {
		d.Set("MACHINE", n.ID)
		d.Shell(runbook("Restore one node"))
		n.opens(e)
		e.AwaitRefusal(e2e.Node{ID: n.ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}, http.StatusUnauthorized)
	}
	e.Contains(d.Shell(runbook("Restore one node")), "0 created, 0 completed")
	revoked.isRefused(e)
}

func TestDeletedCAAndSignerComeBackByThemselves(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator()
	e.Install(e2e.ManagedTLS)
	for _, name := range []string{component.CASecret, component.SignerSecret} {
		was, now := e2e.Get(e, e.Secret(name)), e.Secret(name)
		e.Delete(was)
		if e.Until(now, "made again", func() bool { return now.UID != was.UID }); !reflect.DeepEqual(now.Data, was.Data) {
			t.Errorf("%s has another key", name)
		}
	}

	// A signer may have leaked, so one whose deletion is confirmed is replaced.
	signer := e.Secret(component.SignerSecret)
	e.Patch(signer, `{"metadata":{"annotations":{"`+v1alpha1.ConfirmDeleteAnnotation+`":"true"}}}`)
	old := backup.SignerIn(signer)
	e.Delete(signer)
	e.Until(e.Cluster, "given another signer", func() bool { return e.Cluster.Status.BackupSigner != "" && e.Cluster.Status.BackupSigner != old })
}

func TestUndoingAMassDeletionUndoesNoEarlierRevocation(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, revoked := enrol(e), enrol(e)
	m := e.Machine(revoked.ID)
	e.Delete(e.KeyOf(revoked.Node))
	e.Until(m, "unregistered", func() bool { return m.Status.UnregisteredSince != nil })
	yesterday := fmt.Appendf(nil, `{"status":{"unregisteredSince":%q}}`, time.Now().AddDate(0, 0, -1).UTC().Format(time.RFC3339))
	e.Must(e2e.Plane.Client.Status().Patch(e.Context(), m, client.RawPatch(types.MergePatchType, yesterday)))

	d.Shell("kubectl delete attestationkeys,machines --all\n" + runbook("Undo a mass deletion"))
	n.opens(e)
	e.AwaitReason(m, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Settle()
	revoked.isRefused(e)
}

func TestExpiryRetainsTheKeyOfABoundMachineOnly(t *testing.T) {
	e := e2e.NewFleet(t)
	bound, unbound := e.Enrol(), e.Ignite()
	m := e.Machine(bound.ID)
	e.Until(m, "bound, with a key", func() bool { return m.Status.Binding != nil && m.Status.Key != nil })
	e.AwaitReason(e.Machine(unbound.ID), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	n := enrolled{bound, keys.In(e2e.Get(e, e.Secret(bound.ID)))}
	e.Operator.Stop()
	e.StartOperator(e2e.ExpireAtOnce)
	e.AwaitGone(m, e.Secret(bound.ID), e.Machine(unbound.ID), e.Secret(unbound.ID))
	awaitRetained(e, bound.ID)
	n.isRefused(e)

	// It was still enrolling, so only its name brings it back. Then it does not expire again.
	d := e.NewDesk(e2e.Plane)
	e.Contains(d.Shell(runbook("Undo a mass deletion")), "Restored: 0 created")
	d.Fails("tec restore --machine "+unbound.ID, "has retained no key")
	d.Shell("tec restore --machine " + bound.ID)
	e.Settle()
	n.opens(e)
}

func TestKeyIsErasedWhenItsRetentionEnds(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	ended, extended, promised := enrol(e).revoke(e), enrol(e).revoke(e), enrol(e).revoke(e)
	holders := awaitRetained(e, ended.ID, extended.ID, promised.ID)

	// A shorter time does not apply to a key that is retained already, and a longer one does.
	e.SetSpec(`"recovery":{"retentionDays":1}`)
	backdate(e, holders[promised.ID], 29)
	backdate(e, holders[ended.ID], 31)
	awaitRetained(e, extended.ID, promised.ID)
	e.SetSpec(`"recovery":{"retentionDays":60}`)
	backdate(e, holders[extended.ID], 31)
	e.Settle()
	if clusterHas(e, ended.key) {
		t.Fatal("the key is not erased")
	}
	d.Fails("tec restore --machine "+ended.ID, "has retained no key")
	for _, n := range []enrolled{extended, promised} {
		d.Shell("tec restore --machine " + n.ID)
		n.opens(e)
	}
	ended.isRefused(e)
}

func TestFullRetentionRefusesEnrolmentAndEvictsNothing(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	e.SetSpec(`"recovery":{"maxRetained":2}`)
	first, second, third, running := enrol(e), enrol(e), enrol(e), enrol(e)
	first.revoke(e)
	second.revoke(e)
	awaitEnrolment := func(want int, words ...string) {
		t.Helper()
		e.Await(func() error {
			status, body := e.Request(http.DefaultClient, http.MethodGet, e.IgnitionURL+pin.IgnitionPath, "")
			return e2e.Unless(status == want && e2e.Missing(body, words...) == "", fmt.Sprint(status, body))
		})
	}
	awaitEnrolment(http.StatusServiceUnavailable, "2 keys are retained", "spec.recovery.maxRetained")
	third.revoke(e)
	awaitEnrolment(http.StatusServiceUnavailable, "3 keys are retained")
	e.Contains(d.Status(), "No node can enrol", "Retained: 3 keys")
	running.opens(e)
	d.Shell("tec restore --machine " + first.ID)
	first.opens(e)

	d.Shell("tec erase --retained " + first.ID + " " + second.ID)
	awaitEnrolment(http.StatusOK)
	d.Shell("tec restore --machine " + third.ID)
	first.opens(e)
	third.opens(e)
	second.isRefused(e)
}
