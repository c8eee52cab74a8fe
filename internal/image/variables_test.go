package image_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// copyOfVariables saves those of the recorded boot A. One that change gives no name is left out.
func copyOfVariables(t *testing.T, change func(name, vendor string, content []byte) (string, []byte)) string {
	t.Helper()
	dir := t.TempDir()
	for _, file := range fixture.Must(os.ReadDir(fixture.Testdata("boots", "A", "efivars"))) {
		name, vendor, _ := strings.Cut(file.Name(), "-")
		if saved, content := change(name, vendor, fixture.Recorded("A", "efivars/"+file.Name())); saved != "" {
			fixture.Check(os.WriteFile(filepath.Join(dir, saved), content, 0o600))
		}
	}
	return dir
}

func TestVariablesAreTheSameHoweverTheirFilesAreNamed(t *testing.T) {
	want := fixture.Must(image.ReadEFIVars(fixture.Testdata("boots", "A", "efivars")))
	wantMOK := fixture.Must(image.ReadMOKVariables(copyOfVariables(t, func(name, _ string, content []byte) (string, []byte) { return name, content[4:] })))
	for style, rename := range map[string]func(name, vendor string) string{
		"lower case":   func(name, vendor string) string { return strings.ToLower(name + "-" + vendor) },
		"upper case":   func(name, vendor string) string { return strings.ToUpper(name + "-" + vendor + ".bin") },
		"an extension": func(name, vendor string) string { return name + "-" + vendor + ".bin" },
		"no GUID":      func(name, _ string) string { return name + ".bin" },
	} {
		for skip, read := range map[int]func(string) (bool, error){
			0: func(dir string) (bool, error) {
				got, err := image.ReadEFIVars(dir)
				return reflect.DeepEqual(got, want), err
			},
			4: func(dir string) (bool, error) {
				got, err := image.ReadMOKVariables(dir)
				return reflect.DeepEqual(got, wantMOK), err
			},
		} {
			if same, err := read(copyOfVariables(t, func(name, vendor string, content []byte) (string, []byte) {
				return rename(name, vendor), content[skip:]
			})); !same {
				t.Errorf("%s, less %d bytes: another result, or %v", style, skip, err)
			}
		}
	}
}

func TestAnIncompleteCopyOfVariablesNamesWhatIsWrong(t *testing.T) {
	changing := func(names string, change func([]byte) []byte) string {
		return copyOfVariables(t, func(name, vendor string, content []byte) (string, []byte) {
			if !strings.Contains(" "+names+" ", " "+name+" ") {
				return name + "-" + vendor, content
			} else if change == nil {
				return "", nil
			}
			return name + "-" + vendor, change(content)
		})
	}
	empty, bare := func([]byte) []byte { return nil }, func(b []byte) []byte { return b[4:] }
	twice := changing("", nil)
	fixture.Check(os.WriteFile(filepath.Join(twice, "dbx.old"), []byte("\x27\x00\x00\x00"), 0o600))
	for cause, dir := range map[string]string{
		"lacks KEK and dbx": changing("KEK dbx", nil), "lacks dbx;": changing("dbx SecureBoot", nil), "lacks PK and KEK and db and dbx": changing("PK KEK db dbx", nil),
		"PK is empty": changing("PK", empty), "KEK lacks the four bytes": changing("KEK", bare), "SecureBoot lacks the four bytes": changing("SecureBoot", bare),
		"two files for dbx": twice, "has no EFI variable": t.TempDir(),
	} {
		if _, err := image.ReadEFIVars(dir); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
	if _, err := image.ReadEFIVars(changing("dbx", empty)); err != nil {
		t.Error("an empty file does not stand for no dbx:", err)
	}
	for cause, dir := range map[string]string{"lacks MokListXRT": changing("MokListXRT", nil), "copy of efivars": changing("", nil)} {
		if _, err := image.ReadMOKVariables(dir); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}
