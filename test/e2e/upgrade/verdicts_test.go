package upgrade_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/server/broker"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// startBroker points BrokerURL at a new broker. That has seen all that is stored so far, so a
// verdict needs no second try.
func (c *cluster) startBroker() {
	c.Helper()
	s := httptest.NewServer(fixture.Must(broker.Start(c.Context(), c.Target(component.Broker.ServiceAccount, nil), broker.Options{
		MaxStale: index.DefaultMaxStale, Log: c.Logger(), Vendors: c.Vendor.Vendors(),
	})))
	c.Cleanup(s.Close)
	c.BrokerURL = s.URL
	c.AwaitReady(s.URL)
}

// keepsState chooses the attempts that can be made any number of times.
func keepsState(a attempt) bool { return !a.ChangesState }

// checkVerdicts repeats the chosen attempts, and ends the test unless each has its recorded answer.
func (c *cluster) checkVerdicts(chosen func(attempt) bool) {
	c.Helper()
	var all sync.WaitGroup
	for name, n := range nodes() {
		// At once, since the broker waits a moment before it refuses a key that it does not know.
		all.Go(func() {
			for _, a := range n.Attempts {
				if want := c.expected(name, a); chosen(a) {
					if got := c.try(n, a); got != want {
						c.Errorf("%s, with its TPM %q and %s evidence, asked for key %d: got %+v, want %+v", name, a.TPM, a.Evidence, a.Generation, got, want)
					}
				}
			}
		})
	}
	if all.Wait(); c.Failed() {
		c.FailNow()
	}
}

// expected is the recorded verdict, unless the fleet has moved on since.
func (c *cluster) expected(name string, a attempt) verdict {
	switch {
	case name == "confirmed" && a.Generation == 0 && c.retired:
		return verdict{Status: http.StatusGone, Reason: "KeyRetired"}
	case name == "pending" && !c.restored:
		return verdict{Status: http.StatusUnauthorized, Reason: "EventLogRequired"} // it never had its key, so the defaults apply
	case name == "window" && a.TPM == "pin" && c.states[name].VTPM != "":
		return verdict{Status: http.StatusUnauthorized, Reason: "VTPMRequired"}
	}
	return a.verdict
}

// checkFirstUnlocks makes the attempts that change a Machine, and starts a broker that knows of them.
func (c *cluster) checkFirstUnlocks() {
	c.Helper()
	c.checkVerdicts(func(a attempt) bool { return a.ChangesState })
	c.states["window"] = v1alpha1.MachineState{VTPM: vtpmOf("window")}
	c.startBroker()
}

func (c *cluster) try(n node, a attempt) verdict {
	tpm := n.tpm(a.TPM)
	key, err := c.unlock(n, tpm, a)
	if err == nil {
		return verdict{http.StatusOK, "KeyReleased", key.Checksum()}
	}
	refused, ok := errors.AsType[*agent.RefusedError](err)
	if !ok {
		return verdict{Reason: err.Error()}
	}
	// Only the log has the reason. No other node has this key, so the last line is this attempt's.
	got := verdict{Status: refused.Status}
	for _, line := range regexp.MustCompile(fmt.Sprintf(`msg=refused reason=(\w+) .* ak=%s `, tpm.Fingerprint())).FindAllStringSubmatch(c.Logs.String(), -1) {
		got.Reason = line[1]
	}
	return got
}

func (c *cluster) unlock(n node, tpm *fixture.SoftTPM, a attempt) (kbs.DiskKey, error) {
	switch a.Evidence {
	case "vtpm":
		if err := c.Ask(c.BrokerURL, e2e.Guest{VM: c.Vendor.NewVM(n.VM, tpm), ID: n.ID, TEE: string(n.VM)}); err != nil {
			return kbs.DiskKey{}, err
		}
		return c.storedKey(n), nil // Ask has checked that it got this one
	case "tpm+log":
		tpm = tpm.Logged(fixture.RecordedLog("A"))
	}
	return c.AgentClient(c.BrokerURL).Unlock(c.Context(), tpm, pin.Settings{Path: kbs.KeyPath(n.ID, int32(a.Generation))})
}

func (c *cluster) storedKey(n node) kbs.DiskKey {
	return fixture.Must(kbs.ParseDiskKey(e2e.Get(c.Env, c.Secret(n.ID)).Data["root"]))
}
