package atomicfile_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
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
