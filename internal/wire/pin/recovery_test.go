package pin

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

const copiedPath = "default/a/root"

func newIdentity() (age.Identity, string) {
	identity := fixture.Must(age.GenerateX25519Identity())
	return identity, identity.Recipient().String()
}

func TestARecoveryCopyOpensForItsRecipientsAlone(t *testing.T) {
	key, hybrid := kbs.NewDiskKey(), fixture.Must(age.GenerateHybridIdentity())
	first, toFirst := newIdentity()
	second, toSecond := newIdentity()
	stranger, _ := newIdentity()
	for identity, recipients := range map[age.Identity][]string{
		first: {toFirst, toSecond}, second: {toFirst, " " + toSecond + "\r\n"}, hybrid: {hybrid.Recipient().String()},
	} {
		c := fixture.Must(NewRecoveryCopy(key, copiedPath, recipients))
		if got, err := c.Open([]age.Identity{stranger, identity}); err != nil || got.Checksum() != key.Checksum() || !c.IsFor(key, recipients) {
			t.Errorf("%T: %v", identity, err)
		}
		if _, err := c.Open([]age.Identity{stranger}); err == nil || bytes.Contains(c.Age, key.Bytes()) {
			t.Errorf("%T: a stranger can read it", identity)
		}
	}
	for _, recipients := range [][]string{nil, {toFirst[:len(toFirst)-1]}, {toFirst, hybrid.Recipient().String()}} {
		if _, err := NewRecoveryCopy(key, copiedPath, recipients); err == nil || !strings.Contains(err.Error(), "spec.recovery.recipients") {
			t.Errorf("%d bad recipients: %v", len(recipients), err)
		}
	}
}

func TestOnlyAHolderOfTheDiskKeyMakesACopyThatCounts(t *testing.T) {
	_, ours := newIdentity()
	_, theirs := newIdentity()
	key := kbs.NewDiskKey()
	copyOf := func(key kbs.DiskKey, recipients ...string) RecoveryCopy {
		return fixture.Must(NewRecoveryCopy(key, copiedPath, recipients))
	}
	good := copyOf(key, ours)
	for name, c := range map[string]RecoveryCopy{
		"empty":              {},
		"of another key":     copyOf(kbs.NewDiskKey(), ours),
		"for someone else":   copyOf(key, theirs),
		"for one more":       copyOf(key, ours, theirs),
		"with other content": {Path: good.Path, Age: copyOf(kbs.NewDiskKey(), ours).Age, MAC: good.MAC},
		"with another path":  {Path: "default/b/root", Age: good.Age, MAC: good.MAC},
	} {
		if c.IsFor(key, []string{ours}) {
			t.Errorf("a copy counts that is %s", name)
		}
	}
}

func FuzzRecoveryCopy(f *testing.F) {
	key := kbs.NewDiskKey()
	identity, recipient := newIdentity()
	f.Add(fixture.Must(json.Marshal(fixture.Must(NewRecoveryCopy(key, copiedPath, []string{recipient})))))
	f.Add([]byte(`{"age":"","mac":null}`))
	f.Fuzz(func(t *testing.T, stored []byte) {
		var c RecoveryCopy
		_ = json.Unmarshal(stored, &c)
		if got, _ := c.Open([]age.Identity{identity}); c.IsFor(key, []string{recipient}) && got.Checksum() != key.Checksum() {
			t.Fatal("a copy counts that does not give the key")
		}
	})
}
