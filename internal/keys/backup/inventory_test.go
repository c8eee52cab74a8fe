package backup

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/internal/install/authority"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func newCA(b *Backup) {
	loseSecret(component.CASecret)(b)
	ca := fixture.Must(authority.New(time.Now()))
	b.Secrets = append(b.Secrets, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: component.CASecret}, Data: map[string][]byte{corev1.TLSCertKey: ca.Cert, corev1.TLSPrivateKeyKey: ca.Key},
	})
}

func fileWith(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "fleet.age")
	fixture.Check(os.WriteFile(path, content, 0o600))
	return path
}

// replace reports whether the old file was kept, and checks that both can then be read.
func replace(t *testing.T, old []byte, b *Backup, r Reader) bool {
	t.Helper()
	path, files := fileWith(t, old), 1
	kept := fixture.Must(b.Replace(path))
	if kept != "" {
		if files++; !bytes.Equal(fixture.Must(os.ReadFile(kept)), old) {
			t.Errorf("%s is not the old file", kept)
		}
	}
	if entries := fixture.Must(os.ReadDir(filepath.Dir(path))); len(entries) != files || FleetDigest(fixture.Must(r.File(path)).Objects) != FleetDigest(b.Objects) {
		t.Errorf("the new backup is not in place, among %v", entries)
	}
	return kept != ""
}

func TestAFileIsKeptOnlyIfItHasAKeyThatTheNewBackupLacks(t *testing.T) {
	old := scene(newCA, enrol("a", "deleted"), remove("deleted"), ignite("stranger", "bound"), bind("bound", "tpm"))
	for name, c := range map[string]struct {
		changes []change
		kept    bool
	}{
		"no change":                       {nil, false},
		"a new node":                      {[]change{enrol("b")}, false},
		"a deletion, with a retained key": {[]change{remove("a")}, false},
		"a rotation, with a retained key": {[]change{stage("a", 1), confirm("a")}, false},
		"a stranger's Machine expires":    {[]change{vanish("stranger")}, false},
		"a bound one is gone":             {[]change{vanish("bound")}, true},
		"a node is gone":                  {[]change{vanish("a")}, true},
		"an erasure":                      {[]change{erase("a")}, true},
		"a lost Secret":                   {[]change{loseSecret("a")}, true},
		"a key without its Machine":       {[]change{func(b *Backup) { b.Machines = b.Machines[1:] }}, true},
		"another key under that name":     {[]change{vanish("a"), enrol("a")}, true},
		"a retention has ended":           {[]change{loseSecret("retained-deleted")}, true},
		"another CA":                      {[]change{newCA}, true},
	} {
		t.Run(name, func(t *testing.T) {
			if kept := replace(t, old.sealed(), old.after(c.changes...), reader()); kept != c.kept {
				t.Errorf("kept is %v", kept)
			}
		})
	}
	if replace(t, scene().sealed(), old, reader()) || replace(t, nil, old, reader()) {
		t.Error("a file with no key was kept")
	}
}

func TestAFileOfFormatOneListsNothingAndIsKept(t *testing.T) {
	if !replace(t, stored("format-1.age"), fixture.Must(reader().File(formatOne)), reader()) {
		t.Fatal("it was replaced")
	}
}

func TestAFileThatIsNoBackupIsNotReplaced(t *testing.T) {
	path := fileWith(t, stored("identity.txt"))
	_, err := scene().Replace(path)
	if err == nil || !strings.Contains(err.Error(), "not a backup") || !bytes.Equal(fixture.Must(os.ReadFile(path)), stored("identity.txt")) {
		t.Fatal(err)
	}
}

func TestEachKindOfRecipientGetsAListAndOneJSONDocument(t *testing.T) {
	hybrid := func() age.Identity { return fixture.Must(age.GenerateHybridIdentity()) }
	classic := func() age.Identity { return fixture.Must(age.GenerateX25519Identity()) }
	for name, identities := range map[string][]age.Identity{"X25519": {classic(), classic()}, "post-quantum": {hybrid(), hybrid()}} {
		b := scene(newSigner, enrol("a", "b"))
		b.Recipients = append(Reader{Identities: identities[:1]}.Recipients(), Reader{Identities: identities[1:]}.Recipients()...)
		for _, identity := range identities {
			var document struct{ Machines []json.RawMessage }
			if err := json.Unmarshal(unseal(b.sealed(), identity), &document); err != nil || len(document.Machines) != 2 {
				t.Errorf("%s: %d Machines, %v", name, len(document.Machines), err)
			}
		}
		if r := (Reader{Identities: identities}); replace(t, b.sealed(), b, r) || !replace(t, b.sealed(), b.after(vanish("a")), r) {
			t.Errorf("%s: its list is not read", name)
		}
	}
}
