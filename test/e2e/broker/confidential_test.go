package broker_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/cli"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
	"github.com/tecoperator/tec-operator/test/harness"
)

func replica(c *e2e.Cloud, link *harness.Link) string {
	return c.StartServer(component.Broker, 0, link, func(o *server.Options) { o.Vendors = c.Vendor.Vendors() })
}

func approveVTPM(c *e2e.Cloud, args ...string) (int, string) {
	var out bytes.Buffer
	code := cli.Main(c.Context(), append([]string{"approve", "--kubeconfig", e2e.Plane.Kubeconfig, "-n", c.Namespace, "--vtpm"}, args...), &out, &out)
	return code, out.String()
}

func mustApproveVTPM(c *e2e.Cloud, args ...string) {
	c.Helper()
	c.Await(func() error { // the operator may be writing to the Machine
		code, out := approveVTPM(c, append(args, "--yes")...)
		return e2e.Unless(code == 0, out)
	})
}

// isRefused waits until the broker refuses the guest with that status and those words.
func isRefused(c *e2e.Cloud, g e2e.Guest, status int, words ...string) {
	c.Helper()
	c.Await(func() error { return e2e.Refusal(c.Ask(c.BrokerURL, g), status, words...) })
}

// untouched checks that the attempts change nothing on the Machine.
func untouched(c *e2e.Cloud, id string, attempts func()) {
	c.Helper()
	c.Settle()
	before := e2e.Get(c.Env, c.Machine(id)).ResourceVersion
	attempts()
	c.Settle()
	if m := e2e.Get(c.Env, c.Machine(id)); m.ResourceVersion != before {
		c.Fatalf("the Machine has changed: %+v", m)
	}
}

func TestConfidentialVMGetsItsKeyAndHoldsItsMachine(t *testing.T) {
	t.Parallel()
	for _, kind := range azuretest.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			c := e2e.NewCloud(t)
			registered := c.Enrol()
			g, m := c.NewGuest(kind, registered.ID), c.Machine(registered.ID)
			isRefused(c, g, 401, string(azuretest.Paravisor), "launchMeasurements")
			if c.Vendor.Requests.Load() != 0 {
				t.Error("a VM that is not allowed made the broker fetch")
			}
			c.AllowParavisor()
			c.AwaitReason(c.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, "requireConfidentialVM", "requireFreshReport")

			old := g
			old.TEE = strings.ReplaceAll(g.TEE, "-", "")
			c.Refused(c.Ask(c.BrokerURL, old), 401, old.TEE, "trustee-attester v0.16 or later")
			for g.Version = range 3 {
				c.Boots(g)
			}
			c.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonKeyReleased)
			if l := m.Status.LastBoot.ConfidentialVM; m.Pending() || l.Kind != kind || l.Measurement != azuretest.Paravisor {
				t.Fatalf("got %+v", m)
			}

			untouched(c, g.ID, func() {
				c.Must(c.Register(registered)) // as the pin does at each encrypt
				_, err := c.Unlock(registered)
				c.Refused(err, 401, "bound to a confidential VM's vTPM")
				_, err = c.Unlock(e2e.Node{ID: g.ID, TPM: g.TPM}) // the right key, with no hardware report
				c.Refused(err, 401, "not approved")
				c.Refused(c.Ask(c.BrokerURL, c.NewGuest(kind, g.ID)), 401, "not open to it")
			})

			changed := g
			changed.TPM = g.TPM.Booted(fixture.MadeUpBoot("b", "b"))
			c.Refused(c.Ask(c.BrokerURL, changed), 401, "PCR 4")
			c.Until(m, "refused", func() bool { return report.StateOfMachine(m) == report.Refused })
			c.Boots(g)
			c.SetVMs(`{"snp":null,"tdx":null}`)
			isRefused(c, g, 401, "launchMeasurements")
			c.AwaitReason(m, v1alpha1.Attested, v1alpha1.ReasonLaunchNotAllowed, string(azuretest.Paravisor))
		})
	}
}

func TestConfidentialVMCanBeRequired(t *testing.T) {
	c := e2e.NewCloud(t)
	c.AllowParavisor()
	plain := c.Enrol()
	c.Unlocks(plain)
	c.Patch(c.Cluster, `{"spec":{"bootPolicy":{"requireConfidentialVM":true}}}`)
	c.AwaitRefusal(plain, 401, "requires a confidential VM")
	c.AwaitReason(c.Machine(plain.ID), v1alpha1.Attested, v1alpha1.ReasonConfidentialVMRequired)
	g := c.NewGuest(v1alpha1.AzureSNP, c.Enrol().ID)
	c.Boots(g)
	for _, g.TEE = range []string{"sample", "snp", "tdx", ""} {
		c.Refused(c.Ask(c.BrokerURL, g), 401, "is not accepted")
	}
}

func TestConfidentialVMIsBoundOnlyWhileItsMachineIsOpen(t *testing.T) {
	c := e2e.NewCloud(t)
	c.AllowParavisor()
	used, late := c.Enrol(), c.NewGuest(v1alpha1.AzureTDX, c.Enrol().ID)
	c.Unlocks(used)
	g := c.NewGuest(v1alpha1.AzureSNP, used.ID)
	untouched(c, used.ID, func() { c.Refused(c.Ask(c.BrokerURL, g), 401, "not open to it", g.TPM.Fingerprint()) })
	c.Unlocks(used)
	c.Ahead.Store(int64(binding.VTPMWindow + time.Minute))
	untouched(c, late.ID, func() { c.Refused(c.Ask(c.BrokerURL, late), 401, "not open to it") })

	// By the broker's clock, the first window has already closed.
	mustApproveVTPM(c, g.ID, "--window", "1m")
	untouched(c, used.ID, func() { c.Refused(c.Ask(c.BrokerURL, g), 401, "not open to it") })
	mustApproveVTPM(c, g.ID, "--window", "1h")
	c.Boots(g)
	c.AwaitRefusal(used, 401, "vTPM")
	next := c.NewGuest(v1alpha1.AzureSNP, g.ID)
	c.Refused(c.Ask(c.BrokerURL, next), 401, "not open to it")
	for words, args := range map[string][]string{
		"--fingerprint": {"--window", "1h"}, "either": {}, "64 hex digits": {"--fingerprint", "abc"}, "at most 24h": {"--window", "25h"},
	} {
		code, out := approveVTPM(c, append([]string{g.ID}, args...)...)
		c.Must(e2e.Unless(code != 0 && strings.Contains(out, words), out))
	}
	mustApproveVTPM(c, g.ID, "--fingerprint", next.TPM.Fingerprint())
	c.Boots(next)
	c.Refused(c.Ask(c.BrokerURL, g), 401, "not open to it")
	if choice := e2e.Get(c.Env, c.Machine(g.ID)).State().KeyChosenBy; string(choice.Fingerprint) != next.TPM.Fingerprint() || choice.User != "admin" {
		t.Errorf("the choice on record is %+v", choice)
	}
	c.Contains(c.AwaitEvent(c.Machine(g.ID).Name, v1alpha1.ReasonRebound), g.TPM.Fingerprint(), next.TPM.Fingerprint())
}

func TestRevokingAVTPMShutsEveryKeyOutAndResettingItLetsTheRegisteredOneBack(t *testing.T) {
	c := e2e.NewCloud(t)
	c.AllowParavisor()
	registered := c.Enrol()
	g := c.NewGuest(v1alpha1.AzureSNP, registered.ID)
	c.Boots(g)

	fixture.Must(c.Tec("revoke", "--vtpm", g.ID, "--yes"))
	isRefused(c, g, 401, "not open to it")
	c.AwaitRefusal(registered, 401, "vTPM")
	mustApproveVTPM(c, g.ID, "--fingerprint", g.TPM.Fingerprint())
	c.Boots(g)

	fixture.Must(c.Tec("reset", "--vtpm", g.ID, "--yes"))
	c.Unlocks(registered)
	c.Refused(c.Ask(c.BrokerURL, g), 401, "not open to it")
}

func TestConfidentialVMFollowsTheEnrolmentMode(t *testing.T) {
	c := e2e.NewCloud(t)
	taken := c.NewGuest(v1alpha1.AzureSNP, c.Enrol().ID)
	c.Patch(c.Cluster, `{"spec":{"enrollment":{"mode":"Manual"}}}`)
	c.AllowParavisor()
	g := c.NewGuest(v1alpha1.AzureTDX, c.Enrol().ID)
	untouched(c, g.ID, func() { isRefused(c, g, 401, "tec approve --vtpm", g.TPM.Fingerprint()) })
	mustApproveVTPM(c, g.ID, "--fingerprint", strings.ToUpper(g.TPM.Fingerprint()))
	c.Boots(g)

	c.Patch(c.Cluster, `{"spec":{"enrollment":{"mode":"Endorsed"}}}`)
	isRefused(c, c.NewGuest(v1alpha1.AzureSNP, c.Enrol().ID), 401, "not open to it")
	c.UseJoinToken()
	c.Boots(c.NewGuest(v1alpha1.AzureSNP, c.Enrol().ID))
	c.Refused(c.Ask(c.BrokerURL, taken), 401, "not open to it")
}

// A replica that has not seen the binding must give the key to nobody else.
func TestConfidentialVMBindingHoldsOnAReplicaThatLags(t *testing.T) {
	c := e2e.NewCloud(t)
	c.AllowParavisor()
	registered := c.Enrol()
	c.AwaitReason(c.Machine(registered.ID), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	c.Settle()
	link := harness.NewLink()
	lagging := replica(c, link)
	release := link.Hold("machines")
	first, second := c.NewGuest(v1alpha1.AzureSNP, registered.ID), c.NewGuest(v1alpha1.AzureSNP, registered.ID)
	c.Boots(first)
	_, err := c.UnlockAt(lagging, registered)
	c.Refused(err, 503, "keeps the key")
	c.Refused(c.Ask(lagging, second), 503, "keeps the key")
	release()
	c.Await(func() error { return c.Ask(lagging, first) })
	c.Refused(c.Ask(lagging, second), 401, "not open to it")
}

func TestConfidentialVMIsNotBlamedForAVendorOutage(t *testing.T) {
	c := e2e.NewCloud(t)
	c.AllowParavisor()
	g := c.NewGuest(v1alpha1.AzureTDX, c.Enrol().ID)
	c.Boots(g)
	c.Vendor.Publish(func(p *azuretest.Published) { p.Status = http.StatusBadGateway })
	c.Must(c.Ask(c.BrokerURL, g))
	c.BrokerURL = replica(c, nil)
	untouched(c, g.ID, func() { c.Refused(c.Ask(c.BrokerURL, g), 503, "no fault of this node", "IntelSGXRootCA.der", "502") })
	c.SetVMs(`{"collateral":` + string(fixture.Must(json.Marshal(v1alpha1.Collateral{Offline: true, Documents: c.Vendor.Documents()}))) + `}`)
	c.Boots(g)
}

func TestConfidentialVMBootsFromASnapshotThatBindsNone(t *testing.T) {
	c := e2e.NewCloud(t)
	c.AllowParavisor()
	registered := c.Enrol()
	bound, fresh := c.NewGuest(v1alpha1.AzureSNP, registered.ID), c.NewGuest(v1alpha1.AzureTDX, c.Enrol().ID)
	c.Boots(bound)
	c.AwaitReason(c.Machine(fresh.ID), v1alpha1.KeyReady, v1alpha1.ReasonKeyPresent)
	objects := fleet.Objects{
		Cluster: e2e.Get(c.Env, c.Cluster), Images: []*v1alpha1.ApprovedImage{e2e.Get(c.Env, c.Image("a", ""))},
		Machines:        []*v1alpha1.Machine{e2e.Get(c.Env, c.Machine(bound.ID)), e2e.Get(c.Env, c.Machine(fresh.ID))},
		AttestationKeys: c.KeysOf(bound.ID), Secrets: []*corev1.Secret{e2e.Get(c.Env, c.Secret(bound.ID)), e2e.Get(c.Env, c.Secret(fresh.ID))},
	}
	c.Until(objects.Machines[0], "released", objects.Machines[0].Released)
	snapshot := index.NewSnapshot(func() error { return nil })
	c.Must(snapshot.Load(objects))
	standby := httptest.NewServer(broker.FromSnapshot(c.Context(), snapshot, broker.Options{Log: c.Logger(), Vendors: c.Vendor.Vendors()}))
	defer standby.Close()

	c.Must(c.Ask(standby.URL, bound))
	_, err := c.UnlockAt(standby.URL, registered)
	c.Refused(err, 401, "vTPM")
	c.Refused(c.Ask(standby.URL, fresh), 503, "keeps the key")
	c.Boots(fresh) // taking the snapshot has not closed its window
}
