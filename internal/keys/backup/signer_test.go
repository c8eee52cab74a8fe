package backup

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestANamedSignerIsEnforcedOverEveryByte(t *testing.T) {
	ours := scene(newSigner, enrol("a"))
	theirs := ours.after(newSigner)
	edited := func(b *Backup, old, replacement string) []byte {
		plain := unseal(b.sealed(), reader().Identities...)
		at := bytes.LastIndex(plain, []byte(old))
		return seal(slices.Concat(plain[:at], []byte(replacement), plain[at+len(old):]))
	}
	const unsigned = "is not signed, or was changed"
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"signed":                       {ours.sealed(), ""},
		"encrypted again":              {edited(ours, "}", "}"), ""},
		"unsigned":                     {scene(enrol("a")).sealed(), unsigned},
		"format 1":                     {stored("format-1.age"), unsigned},
		"another signer":               {theirs.sealed(), "is signed by " + string(theirs.signer())},
		"that, under our name":         {edited(theirs, string(theirs.signer()), string(ours.signer())), unsigned},
		"a signer that is too short":   {edited(ours, string(ours.signer()), "ed25519:00"), unsigned},
		"edited":                       {edited(ours, `"uuid":"a"`, `"uuid":"b"`), unsigned},
		"a member after the signature": {edited(ours, "}\n", `,"machines":[]}`+"\n"), unsigned},
		"a member before it":           {edited(ours, `,"signature"`, `,"machines":[],"signature"`), unsigned},
	} {
		r := reader()
		if _, err := r.read(bytes.NewReader(c.file), name); err != nil {
			t.Errorf("with no signer named: %v", err)
		}
		r.Signers = []v1alpha1.Signer{SignerIn(NewSigner()), ours.signer()}
		if _, err := r.read(bytes.NewReader(c.file), name); (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: %v; want %q", name, err, c.want)
		}
	}
}

func TestASignerLineIsReadAsTypedOrIsAnError(t *testing.T) {
	signer, second := SignerIn(NewSigner()), SignerIn(NewSigner())
	s, one := string(signer), []v1alpha1.Signer{signer}
	parse := func(lines string) (Reader, error) { return ParseIdentities(append(stored("identity.txt"), lines...)) }
	for lines, want := range map[string][]v1alpha1.Signer{
		"":                               nil,
		"# kept by the designer\n":       nil,
		"# signer: " + s + "\n":          one,
		"#signer:" + s:                   one,
		"  # Signer = " + s + " \r\n":    one,
		"# SIGNER " + strings.ToUpper(s): one,
		"# singer: " + s:                 one,
		"# backupSigner: " + s:           one,
		"#\n# " + s + "\n":               one,
		"# signer: " + s + "\n# " + string(second): {signer, second},
	} {
		if r, err := parse(lines); err != nil || !slices.Equal(r.Signers, want) {
			t.Errorf("%q: %v, %v", lines, r.Signers, err)
		}
	}
	for _, lines := range []string{"# signer:\n", "# signer: " + s[:len(s)-1], "# signer: " + s[len(signerPrefix):], "signer: " + s, "# signers: " + s + " " + string(second)} {
		if r, err := parse(lines); err == nil || strings.Contains(err.Error(), "AGE-SECRET-KEY-1") {
			t.Errorf("%q: %v, %v", lines, r.Signers, err)
		}
	}
}

func FuzzParseSigner(f *testing.F) {
	f.Add(" ED25519:" + strings.Repeat("Ab", 32) + "\r\n")
	f.Add("ed25519:")
	f.Fuzz(func(t *testing.T, typed string) {
		if signer, err := ParseSigner(typed); err == nil && (len(signer) != len(signerPrefix)+64 || fixture.Must(ParseSigner(string(signer))) != signer) {
			t.Fatalf("%q is not in its one spelling", signer)
		}
	})
}
