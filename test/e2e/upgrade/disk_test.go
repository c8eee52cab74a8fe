package upgrade_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// oldDisk is a LUKS2 volume with the stored token, and its passphrase in the slot that it names.
func oldDisk(t *testing.T) string {
	t.Helper()
	disk := filepath.Join(t.TempDir(), "disk.img")
	fixture.Check(os.WriteFile(disk, nil, 0o600))
	fixture.Check(os.Truncate(disk, 20<<20))
	for _, args := range [][]string{
		{"luksFormat", "-q", "--type", "luks2", "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--key-slot", "1", "--key-file", fixturePath("passphrase")},
		{"token", "import", "--json-file", fixturePath("token.json")},
	} {
		if _, err := harness.Run(t.Context(), nil, nil, "cryptsetup", append(args, disk)...); err != nil {
			t.Fatal(err)
		}
	}
	return disk
}

// The token names a broker that is long gone, so the agent itself must not be given it.
func TestOldTokenOpensWithItsStoredKey(t *testing.T) {
	c, n := newCluster(t), nodes()["disk"]
	c.load()

	header, err := luks.Device(oldDisk(t)).Header(t.Context())
	if c.Must(err); len(header.Tokens) != 1 || header.Tokens[0].JWE != string(readFixture("token.jwe")) {
		t.Fatalf("the header reads as %+v", header)
	}
	token, err := pin.ParseToken(readFixture("token.jwe"))
	if c.Must(err); token.Path != "default/"+n.ID+"/root" || len(token.Servers) != 1 || token.Servers[0].URL != "http://127.142.0.2:13422" {
		t.Fatalf("the token has the settings %+v", token.Settings)
	}
	passphrase, err := token.Open(c.storedKey(n))
	if c.Must(err); !bytes.Equal(passphrase, readFixture("passphrase")) {
		t.Fatal("the token opens to another passphrase")
	}
}

func TestRescueOpensAnOldDiskWithAnOldBackup(t *testing.T) {
	t.Parallel()
	passphrase, err := harness.Run(t.Context(), nil, nil, filepath.Join(e2e.Installed(), "tec"),
		"rescue", "--identity", fixturePath("identity.txt"), "--device", oldDisk(t), fixturePath("backup.age"))
	if err != nil || !bytes.Equal(passphrase, readFixture("passphrase")) {
		t.Fatalf("it gave %q: %v", passphrase, err)
	}
}

func TestOldTokenShowsTheDiskForANewTPM(t *testing.T) {
	c, n := newCluster(t), nodes()["disk"]
	c.load()
	c.startOperator()
	broker := c.AgentClient(c.StartServer(component.Broker, 0, nil))
	req := pin.ReferralRequest{Path: "default/" + n.ID + "/root", AttestationKey: fixture.NewSoftTPM(nil).PEM(), Token: string(readFixture("token.jwe"))}
	c.Await(func() error {
		referral, err := broker.Refer(t.Context(), req)
		return e2e.Unless(referral.Voucher != nil && referral.Registration.UUID == n.ID, e2e.ErrorText(err))
	})
}
