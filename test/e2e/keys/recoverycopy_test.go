package keys_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// onlyCopy gives the disk's recovery copy and its token's id, or an error unless it has just one.
func onlyCopy(e *e2e.Env, n *harness.Node) (id int, c pin.RecoveryCopy, _ error) {
	copies := e.Header(n).Copies
	for id = range copies {
		c = copies[id]
	}
	return id, c, e2e.Unless(len(copies) == 1, fmt.Sprintf("the disk has %d recovery copies", len(copies)))
}

// bootUntilRescued boots the node until identity.txt opens its disk, by its only recovery copy.
func bootUntilRescued(d *e2e.Desk, n *harness.Node) {
	d.Helper()
	d.Set("DEVICE", n.Disk)
	d.Await(func() error {
		d.Must(rotateOn(d.Env, n))
		_, err := d.Try(runbook("Open a disk offline"))
		return err
	})
	_, _, err := onlyCopy(d.Env, n)
	d.Must(err)
}

func TestRecoveryCopyIsAddedAndKeptRightAtEachBoot(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, m := e.Provisioned()
	d.Set("DEVICE", n.Disk)
	e.Must(rotateOn(e, n))
	d.Shell(runbook("Make an identity") + runbook("The recovery copy"))
	d.Fails(runbook("Open a disk offline"), "it has no recovery copy")
	bootUntilRescued(d, n)
	before := fixture.Must(os.ReadFile(n.Disk))
	if e.Must(rotateOn(e, n)); !bytes.Equal(before, fixture.Must(os.ReadFile(n.Disk))) {
		t.Fatal("a good copy was written again")
	}

	d.Shell("mv identity.txt former.txt\n" + runbook("Make an identity") + runbook("The recovery copy"))
	bootUntilRescued(d, n)
	d.Fails(`tec rescue -i former.txt --device "$DEVICE"`, "no identity that was given opens")

	former := strings.Fields(d.Shell("age-keygen -y former.txt"))
	for name, tamper := range map[string]func(*pin.RecoveryCopy){
		"damaged": func(c *pin.RecoveryCopy) { c.Age[len(c.Age)-1] ^= 1 },
		"emptied": func(c *pin.RecoveryCopy) { *c = pin.RecoveryCopy{} },
		"foreign": func(c *pin.RecoveryCopy) { *c = fixture.Must(pin.NewRecoveryCopy(kbs.NewDiskKey(), c.Path, former)) },
	} {
		t.Log("the copy is", name)
		id, c, _ := onlyCopy(e, n)
		tamper(&c)
		e.Must(errors.Join(luks.Device(n.Disk).RemoveToken(e.Context(), id), luks.Device(n.Disk).AddCopy(e.Context(), c)))
		d.Fails(runbook("Open a disk offline"), "no key here opens")
		bootUntilRescued(d, n)
	}
	d.Fails(`tec rescue -i former.txt --device "$DEVICE"`, "no identity that was given opens")
	e.Must(e.ClevisUnlock(n))

	// The copy makes no broker serve the node.
	e.Delete(m)
	e.Await(func() error { return e2e.Unless(e.ClevisUnlock(n) != nil, "a revoked node boots") })
	d.Shell("tec erase " + m.Name + "\n" + runbook("Open a disk offline"))
}

func TestRotationWithNoBackupStoresTheRecoveryCopyBeforeItConfirms(t *testing.T) {
	e := e2e.NewFleet(t)
	d := e.NewDesk(e2e.Plane)
	n, m := e.Provisioned()
	d.Shell(runbook("Make an identity") + runbook("The recovery copy"))
	bootUntilRescued(d, n)
	wirePowerCut(e, n)

	// The changes are: draft, slot, token, copy; then, once confirmed, the old slot.
	for _, cut := range []string{"before 4", "after 5"} {
		d.Shell("tec rotate --all")
		rotateUntilCut(e, *n, cut)
		if confirmed := e2e.Get(e, m).State().ConfirmedKeyGeneration == m.Spec.KeyGeneration; confirmed != (cut == "after 5") {
			t.Fatalf("cut %s, confirmed is %t", cut, confirmed)
		}
		d.Shell(runbook("Open a disk offline"))
		takeUp(e, n, m)
		if _, c, err := onlyCopy(e, n); err != nil || c.Path != kbs.KeyPath(m.Spec.ID, int32(m.Spec.KeyGeneration)) {
			t.Fatalf("cut %s and resumed, the copy is of %s: %v", cut, c.Path, err)
		}
		d.Shell(runbook("Open a disk offline"))
	}
	e.Must(e.ClevisUnlock(n))
}

func TestRecipientsAloneOpenADiskOnceTheControlPlaneIsGone(t *testing.T) {
	e := e2e.NewEnv(t)
	d := e.NewDesk(e2e.Plane)
	api, destroy := d.StartPlane("only")
	cluster := e.NewCluster()
	e.Must(errors.Join(api.Create(e.Context(), cluster), api.Create(e.Context(), e.Image("a", e2e.Labelled(e2e.GoodBoot)))))
	d.Shell(runbook("Make an identity") + runbook("The recovery copy"))
	var enrolment harness.Enrolment
	e.Await(func() (err error) {
		enrolment, err = harness.Enrol(e.Context(), "http://"+harness.Address(e.Host, cluster.Spec.RegisterServerPort))
		return err
	})
	n := e.RealNode(e2e.GoodBoot)
	e.Await(func() error { return n.Provision(e.Context(), enrolment.RawConfig) })
	e.Must(rotateOn(e, n))

	destroy()
	if e.ClevisUnlock(n) == nil {
		t.Fatal("something still serves keys")
	}
	n.PowerOff()
	d.Set("DEVICE", n.Disk)
	d.Shell("rm kubeconfig\n" + runbook("Open a disk offline"))
}
