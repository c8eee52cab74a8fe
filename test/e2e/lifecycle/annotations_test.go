package lifecycle_test

import (
	"fmt"
	"net/http"
	"reflect"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// annotate sets an annotation of format 1.
func annotate(e *e2e.Env, obj client.Object, name, value string) {
	e.Helper()
	e.Patch(obj, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.Group+"/"+name, value))
}

func TestOldAnnotationsChangeNoVerdictOnAMigratedMachine(t *testing.T) {
	c := e2e.NewCloud(t)
	c.AllowParavisor()
	plain, bound := c.Enrol(), c.NewGuest(v1alpha1.AzureSNP, c.Enrol().ID)
	c.Unlocks(plain)
	c.Boots(bound)
	other := fixture.NewSoftTPM(e2e.GoodBoot)
	guest := func(id string) e2e.Guest {
		return e2e.Guest{VM: c.Vendor.NewVM(v1alpha1.AzureSNP, other), ID: id, TEE: bound.TEE}
	}
	c.Settle()

	for name, value := range map[string]string{
		"vtpm":            other.Fingerprint(),
		"vtpm-open-until": time.Now().Add(time.Hour).Format(time.RFC3339),
		"event-log-since": "2026-01-01T00:00:00Z",
		"key-chosen-by":   other.Fingerprint() + " someone",
	} {
		c.Operator.Kill() // or it would remove the annotation before a broker saw it
		before := map[string]v1alpha1.MachineState{}
		for _, id := range []string{plain.ID, bound.ID} {
			before[id] = e2e.Get(c.Env, c.Machine(id)).State()
			annotate(c.Env, c.Machine(id), name, value)
		}
		// A new replica cannot be behind.
		url := c.StartServer(component.Broker, 0, nil, func(o *server.Options) { o.Vendors = c.Vendor.Vendors() })
		if _, err := c.UnlockAt(url, plain); err != nil {
			t.Fatalf("with %s: %v", name, err)
		}
		c.Must(c.Ask(url, bound))
		for id := range before {
			c.Refused(c.Ask(url, guest(id)), http.StatusUnauthorized, "not open to it")
		}

		c.StartOperator()
		for id, state := range before {
			c.Await(func() error {
				return e2e.Unless(len(e2e.Get(c.Env, c.Machine(id)).Annotations) == 0, name+" is still there")
			})
			if now := e2e.Get(c.Env, c.Machine(id)).State(); !reflect.DeepEqual(now, state) {
				t.Fatalf("%s changed the state from %+v to %+v", name, state, now)
			}
		}
	}
}

func TestOldAnnotationsChangeNoBindingOfAMigratedKey(t *testing.T) {
	e := e2e.NewFleet(t)
	vouched, contested := e2e.Node{ID: "vouched", TPM: fixture.NewSoftTPM(e2e.GoodBoot)}, e2e.Node{ID: "contested", TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	good, waiting := e.AttestationKey("good", vouched.ID, vouched.TPM), e.AttestationKey("waiting", contested.ID, contested.TPM)
	good.Spec.Claim, waiting.Spec.Claim = v1alpha1.ClaimVouched, v1alpha1.ClaimContested
	e.Operator.Kill()
	e.Create(good, waiting, e.Machine(vouched.ID), e.Machine(contested.ID))
	annotate(e, good, "claim", "contested")
	annotate(e, waiting, "claim", "early")

	e.StartOperator()
	e.Unlocks(vouched)
	e.AwaitReason(waiting, v1alpha1.Approved, v1alpha1.ReasonNeedsAdministrator)
	e.Settle()
	e.AwaitRefusal(contested, http.StatusUnauthorized, "not approved")
}

func TestOldAnnotationsDeleteNothingThatIsMigrated(t *testing.T) {
	e := e2e.NewFleet(t)
	rotating := e.Enrol()
	key, m := e.Unlocks(rotating), e.Machine(rotating.ID)
	e.Patch(m, `{"spec":{"keyGeneration":1}}`)
	e.Until(m, "staged", func() bool { return m.Status.NextKey != nil })
	spare := e.AttestationKey("spare", "later", fixture.NewSoftTPM(nil))
	spare.Spec.Claim = v1alpha1.ClaimVouched
	e.Create(spare)

	e.Operator.Kill()
	annotate(e, m, "key-confirmed", "1")
	annotate(e, spare, "claim", "early")
	// A pending Machine expires only if its key was made for it.
	pending, unused := e2e.Get(e, e.Machine(e.Ignite().ID)), e.Machine(e.Ignite().ID)
	found := e.Secret(pending.Spec.ID)
	found.Labels, found.Data = kube.RoleLabels(v1alpha1.RoleDiskKey), map[string][]byte{"root": kbs.NewDiskKey().Resource()}
	e.Create(found)
	annotate(e, found, "generated-for", string(pending.UID))

	e.StartOperator(e2e.ExpireAtOnce)
	e.AwaitGone(unused)
	e.AwaitReason(pending, v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	e.Settle()
	for _, obj := range []client.Object{spare, pending, found} {
		if e2e.Get(e, obj).GetDeletionTimestamp() != nil {
			t.Errorf("%s is being deleted", e2e.NameOf(obj))
		}
	}
	if e.Unlocks(rotating).Checksum() != key.Checksum() || e2e.Get(e, m).Status.NextKey == nil {
		t.Fatalf("the rotation has gone on: %+v", m.Status)
	}
}
