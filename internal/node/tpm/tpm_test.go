package tpm_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestATPMThatStopsAnsweringIsReportedAndGivenUp(t *testing.T) {
	fixture.Must(fixture.Setup())
	n := fixture.Must(harness.NewNode(os.TempDir(), "no agent")) // a test's own directory is too long for a socket
	t.Cleanup(func() { n.PowerOff(); _ = os.RemoveAll(n.Dir) })
	fixture.Check(n.Boot(t.Context(), nil))
	device := fixture.Must(tpm.Open(n.Socket))
	fixture.Must(device.EnsureAK())

	fixture.Check(n.FreezeTPM())
	var console string
	device.Patience, device.Say = 600*time.Millisecond, func(format string, args ...any) { console += fmt.Sprintf(format, args...) }
	_, quote := device.Quote(nil)
	_, endorsement := device.Endorsement()
	if !errors.Is(quote, tpm.ErrSilent) || !errors.Is(endorsement, tpm.ErrSilent) || strings.Count(console, "has not answered") != 1 || !errors.Is(device.Close(), tpm.ErrSilent) {
		t.Fatalf("%v; %v; the console has %q", quote, endorsement, console)
	}
}
