package atomicfile_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/atomicfile"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func writing(content string, then error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return errors.Join(err, then)
	}
}

func TestAFailureLeavesTheOldFileAndNothingElse(t *testing.T) {
	dir, failure := t.TempDir(), errors.New("failure")
	path := filepath.Join(dir, "file")
	fixture.Check(atomicfile.Write(path, writing("old", nil)))
	if err := atomicfile.Write(path, writing(strings.Repeat("new", 1<<12), failure)); !errors.Is(err, failure) {
		t.Error(err)
	}
	if got, entries := fixture.Must(os.ReadFile(path)), fixture.Must(os.ReadDir(dir)); string(got) != "old" || len(entries) != 1 {
		t.Errorf("it holds %.20q, among %v", got, entries)
	}
	if err := atomicfile.Write(dir, writing("new", nil)); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("a directory: %v", err)
	}
}

func TestALinksTargetIsReplacedAndMadePrivate(t *testing.T) {
	path, link := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "link")
	fixture.Check(errors.Join(os.WriteFile(path, []byte("old"), 0o644), os.Symlink(path, link)))
	fixture.Check(atomicfile.Write(link, writing("new", nil)))
	if got, mode := fixture.Must(os.ReadFile(path)), fixture.Must(os.Stat(path)).Mode(); string(got) != "new" || mode != 0o600 {
		t.Errorf("it holds %q, with mode %v", got, mode)
	}
}

func TestOnlyWhatKilledRunsLeftIsSwept(t *testing.T) {
	for target, swept := range map[string][]string{"a.age": {".a.age.123456789", ".b.age.123456789"}, "c": {".c.123456789"}} {
		dir, names := t.TempDir(), []string{".a.age.123456789", ".b.age.123456789", ".c.123456789", "a.age.123456789", ".a.age.1", ".a.age.swp"}
		for _, name := range names {
			fixture.Check(os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		}
		fixture.Check(atomicfile.Write(filepath.Join(dir, target), writing("new", nil)))
		for _, name := range names {
			if _, err := os.Stat(filepath.Join(dir, name)); (err != nil) != slices.Contains(swept, name) {
				t.Errorf("after writing %s, %s: %v", target, name, err)
			}
		}
	}
}

func TestARunThatIsStillGoingIsNotSwept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	err := atomicfile.Write(path, func(w io.Writer) error { return writing("slow", atomicfile.Write(path, writing("quick", nil)))(w) })
	if got := fixture.Must(os.ReadFile(path)); err != nil || string(got) != "slow" {
		t.Fatalf("it holds %q: %v", got, err)
	}
}
