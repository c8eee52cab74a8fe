package programs_test

import (
	"os"
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

// asWindows defines a shell filter that saves text as PowerShell does: UTF-16 of the given byte
// order, with a byte-order mark and CRLF.
const asWindows = `windows() { { printf '\357\273\277'; sed 's/$/\r/'; } | iconv -f UTF-8 -t "UTF-16$1"; }
`

func TestPolicyFileMayBeUTF16(t *testing.T) {
	d := e2e.NewEnv(t).NewDesk(e2e.Plane)
	d.Must(os.WriteFile(d.File("boot.log"), e2e.DebianLog().WithArguments("quiet site=north").Bytes(), 0o600))
	d.Must(os.WriteFile(d.File("cluster.yaml"), []byte("kind: TrustedExecutionCluster\nspec:\n  bootPolicy:\n    kernelArguments: [site=north]\n"), 0o600))
	explain := "tec explain --eventlog boot.log --image " + e2e.DebianImage()
	d.Fails(explain, "CommandLineNotAllowed", "site=north")
	for _, order := range []string{"LE", "BE"} {
		d.Shell(asWindows + "windows " + order + " <cluster.yaml >saved.yaml")
		d.Contains(d.Shell(explain+" --policy saved.yaml"), "The boot is approved", "are not judged")
	}
}

func TestIdentityFileMayBeUTF16(t *testing.T) {
	e := e2e.NewFleet(t)
	d, n := e.NewDesk(e2e.Plane), e.Enrol()
	key := e.Unlocks(n)
	d.Shell(`age-keygen -o identity.txt; tec backup -r "$(age-keygen -y identity.txt)" fleet.age`)
	for _, order := range []string{"LE", "BE"} {
		e.Settle()
		e.Delete(e.Secret(n.ID))
		e.AwaitGone(e.Secret(n.ID))
		d.Shell(asWindows + "windows " + order + " <identity.txt >saved.txt; tec restore -i saved.txt fleet.age")
		if e.Unlocks(n).Checksum() != key.Checksum() {
			t.Fatal("the key changed")
		}
	}
}
