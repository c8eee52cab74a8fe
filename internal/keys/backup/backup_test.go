package backup

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"filippo.io/age"
	"filippo.io/age/armor"
	"golang.org/x/text/encoding/unicode"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/node/luks"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	brokerindex "github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// The files in testdata come from one node on swtpm, and open nothing real. Never write
// them again: every later version must read them as they are.
const formatOne = "testdata/format-1.age"

func stored(name string) []byte { return fixture.Must(os.ReadFile(filepath.Join("testdata", name))) }

func reader() Reader { return fixture.Must(NewReader("testdata/identity.txt")) }

// served gives the Machine whose bound TPM would get its key from a broker that serves b, or nil.
func served(b *Backup) (*v1alpha1.Machine, kbs.DiskKey) {
	snapshot := brokerindex.NewSnapshot(func() error { return nil })
	fixture.Check(snapshot.Load(b.Objects))
	for _, whole := range b.Machines {
		m := snapshot.Gather(release.Input{ID: whole.Spec.ID}, "").Machines[0]
		if release.ForTrustee(m, nil, true) == "" {
			return whole, m.Stored
		}
	}
	return nil, kbs.DiskKey{}
}

func TestFormatOneAndItsTokenStillOpen(t *testing.T) {
	b := fixture.Must(reader().File(formatOne))
	token := fixture.Must(luks.ParseHeader(stored("luks-metadata.json"))).Tokens[0]
	id, _, _ := kbs.ParseKeyPath(token.Path)

	m, key := served(b)
	if m == nil || m.Spec.ID != id || !bootpolicy.Of(b.Images, b.Cluster.Spec.BootPolicy).Judge(m.Status.LastBoot).Allowed() {
		t.Fatal("a broker would not serve the node")
	}
	if !bytes.Equal(fixture.Must(token.Open(key)), stored("passphrase")) {
		t.Fatal("the token does not give the passphrase that clevis gave")
	}
}

func TestBadFilesAreRefusedByName(t *testing.T) {
	whole, identity := stored("format-1.age"), stored("identity.txt")
	sealed := func(plain string) []byte { return seal([]byte(plain)) }
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"empty":          {nil, "not a backup"},
		"cut in header":  {whole[:60], "truncated"},
		"cut at the end": {whole[:len(whole)-1], "truncated"},
		"the identity":   {identity[bytes.Index(identity, []byte("AGE-SECRET")):], "not a backup"},
		"another file":   {sealed("hello"), "not a backup of tec"},
		"newer format":   {sealed(`{"format":3,"machines":7}`), "has format 3"},
		"unknown rule":   {sealed(`{"format":1,"cluster":{"spec":{"bootPolicy":{"requireMore":true}}}}`), "requireMore"},
		"null object":    {sealed(`{"format":1,"machines":[null]}`), "empty object"},
	} {
		if _, err := reader().File(fileWith(t, c.file)); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "AGE-SECRET") {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := (Reader{Identities: []age.Identity{fixture.Must(age.GenerateX25519Identity())}}).File(formatOne); err == nil || !strings.Contains(err.Error(), "not encrypted to this identity") {
		t.Errorf("another identity: %v", err)
	}
}

func TestEachRecipientOpensItWithAFileAsPeopleSaveIt(t *testing.T) {
	b, second := fixture.Must(reader().File(formatOne)), fixture.Must(age.GenerateX25519Identity())
	b.Recipients = append(b.Recipients, " "+second.Recipient().String()+"\r\n")
	path := filepath.Join(t.TempDir(), "file")
	fixture.Check(b.Write(path))
	for _, identity := range []string{string(stored("identity.txt")), second.String()} {
		saved := "\ufeff  " + strings.ReplaceAll(identity, "\n", " \r\n") + "\t\r\n"
		if _, err := fixture.Must(ParseIdentities([]byte(saved))).File(path); err != nil {
			t.Error(err)
		}
	}
	if _, err := ParseRecipients([]string{second.String()}); err == nil || strings.Contains(err.Error(), second.String()) {
		t.Error("a private key is taken for a recipient, or shown")
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"format":1,"machines":[{"spec":{"id":"a"}}],"secrets":[{"metadata":{"name":"a"}}],"departed":[{"secret":{}}]}`))
	f.Add(unseal(scene(newSigner, enrol("a", "b"), stage("a", 1), remove("b")).sealed(), reader().Identities...))
	f.Fuzz(func(_ *testing.T, plain []byte) {
		if b, err := Parse(plain); err == nil {
			b.Missing()
			b.inventory()
			(&Backup{}).takeForgotten(b)
			(&Backup{}).Succeed(b)
			_ = b.Only("a")
		}
	})
}

func FuzzKeys(f *testing.F) {
	f.Add(stored("identity.txt"))
	f.Add(append(stored("identity.txt"), "# signer: "+SignerIn(NewSigner())...))
	f.Add([]byte(armor.Header + "\nYWdl\n" + armor.Footer))
	f.Fuzz(func(_ *testing.T, content []byte) {
		_, _ = reader().read(bytes.NewReader(content), "a file")
		_, _ = ParseIdentities(content)
		_, _ = ParseRecipients([]string{string(content)})
	})
}

func TestAnArmouredBackupOpensHoweverItIsSaved(t *testing.T) {
	var out strings.Builder
	w := armor.NewWriter(&out)
	fixture.Must(w.Write(stored("format-1.age")))
	fixture.Check(w.Close())
	armoured, want := out.String(), fixture.Must(reader().File(formatOne))
	windows := func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }
	utf16 := func(s string) string {
		return fixture.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows(s)))
	}
	for name, saved := range map[string]string{
		"as age writes it": armoured, "UTF-16": utf16(armoured), "CR": strings.ReplaceAll(armoured, "\n", "\r"),
		"indented": "\ufeff\n  " + strings.ReplaceAll(armoured, "\n", " \n  "),
	} {
		path := fileWith(t, []byte(saved))
		if got, err := reader().File(path); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v", name, err)
		}
		if kept, err := (&Backup{Recipients: want.Recipients}).Replace(path); err != nil || string(fixture.Must(os.ReadFile(kept))) != saved {
			t.Errorf("%s, replaced by one that lacks its key: %v", name, err)
		}
	}
	for _, c := range [][2]string{
		{armoured[:len(armoured)-200], "truncated"}, {windows(string(stored("format-1.age"))), "saved as text"}, {utf16(string(stored("format-1.age"))), "saved as text"},
	} {
		if _, err := reader().File(fileWith(t, []byte(c[0]))); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("want %q, got %v", c[1], err)
		}
	}
}

func TestABadIdentityFileNamesTheCauseAndShowsNoKey(t *testing.T) {
	key := fixture.Must(age.GenerateX25519Identity())
	for cause, content := range map[string]string{
		"line 3":       "# a comment\n\n" + key.String()[:70] + "\n",
		"line 1":       "My key\n" + key.String(),
		"public key":   key.Recipient().String(),
		"is encrypted": armor.Header + "\nYWdl\n" + armor.Footer,
		"age -d":       string(stored("format-1.age")),
		"has no key":   "# only this\n",
	} {
		if _, err := ParseIdentities([]byte(content)); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), key.String()[20:40]) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}
