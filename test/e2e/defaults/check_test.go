package defaults_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// inventory is the TPM's registers, and every handle that it has.
func inventory(n *harness.Node) string {
	device := fixture.Must(tpm.Open(n.Socket))
	defer device.Close()
	all := fmt.Sprint(fixture.Must(device.PCRs()))
	for _, kind := range []tpm2.TPMHT{tpm2.TPMHTNVIndex, tpm2.TPMHTHMACSession, tpm2.TPMHTPolicySession, tpm2.TPMHTTransient, tpm2.TPMHTPersistent} {
		listed := fixture.Must(tpm2.GetCapability{Capability: tpm2.TPMCapHandles, Property: uint32(kind) << 24, PropertyCount: 64}.Execute(device))
		all += fmt.Sprint(fixture.Must(listed.CapabilityData.Data.Handles()).Handle)
	}
	return all
}

func TestCheckSaysWhetherANodeCanEnrolAndChangesNothing(t *testing.T) {
	s := newSite(t, "")
	n := s.onNode(e2e.DebianLog())
	before := inventory(n)
	var said string
	s.Await(func() (err error) { said, err = s.Try("tec-agent check enrol.ign"); return err })
	t.Log(said)
	s.Contains(said, "SHA-256", "none yet", strings.TrimSpace(s.Shell("tec-agent ek")), "EK certificate   none", "Secure Boot      on",
		"https://"+s.Cluster.Spec.PublicTrusteeAddr+" answers", "Nothing here keeps")
	s.Contains(s.Shell("tec-agent check"), "not tried")
	if inventory(n) != before || len(s.machines()) > 0 {
		t.Fatal("it has changed something")
	}

	// It has not used up the token either, as this does.
	s.enrols("enrol.ign")
	s.Fails("tec-agent check enrol.ign", "FAIL  Enrolment", "used up", "stored at 0x81010002")
	s.Fails("tec-agent check http://"+harness.Address(s.Host, 1), "FAIL  Broker", "connection refused")
	s.Fails("TEC_TPM=nowhere tec-agent check", "FAIL  TPM", "exit status 1")
	s.Fails("tec-agent check a b", "exit status 2")
	s.Fails("TEC_EVENTLOG=/dev/null tec-agent check", "see: Event log, Secure Boot")
	s.Must(os.WriteFile(s.File("other.log"), e2e.DebianLog().Set(7, 0, fixture.Variable("SecureBoot", "\x00")).Bytes(), 0o600))
	s.Fails("TEC_EVENTLOG=other.log tec-agent check", "does not replay to the TPM's registers [7]", "FAIL  Secure Boot")

	s.SetSpec(`"bootPolicy":{"requireEventLog":false,"requireSecureBoot":false}`)
	s.Contains(s.Shell("tec ignition >next.ign; TEC_EVENTLOG=/dev/null tec-agent check next.ign"), "settings do without it")
}

func TestABoundDiskIsListedWithItsSettings(t *testing.T) {
	s := newSite(t, "")
	n, m := s.installed(e2e.DebianLog())
	s.Contains(string(fixture.Must(harness.Run(s.Context(), n.Env, nil, "clevis", "luks", "list", "-d", n.Disk))), "1: ", "trustee")
	s.Contains(s.Shell("tec-agent list "+n.Disk), `1: trustee '{"servers":[{"url":"https://`, m.Spec.ID)
}

func TestIgnitionNamesWhatIsWrongWithItsFlags(t *testing.T) {
	s, maker := newSite(t, ""), fixture.NewMaker("a", nil)
	sound := maker.PEM()
	s.Must(os.WriteFile(s.File("ca.pem"), []byte(sound+sound[:100]+sound+sound), 0o600))
	s.Fails("tec ignition --ca ca.pem", fmt.Sprintf("ca.pem has a damaged certificate at line %d", strings.Count(sound, "\n")+1))
	s.Fails("tec ignition --no-token", "for the mode Endorsed")
	s.Fails("tec ignition --no-token --uses 1", "exit status 2")
}
