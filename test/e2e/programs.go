package e2e

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// Installed builds the two programs as a user would, and returns their directory.
func Installed() string { return install() }

// The packages share one directory and take turns, so that only the first has to link.
var install = sync.OnceValue(func() string {
	dir := filepath.Join(fixture.Root(), ".cache", "e2e")
	fixture.Check(os.MkdirAll(dir, 0o750))
	lock := fixture.Must(os.Open(dir))
	defer lock.Close()
	fixture.Check(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	fixture.Check(harness.Build(dir, "-ldflags=-s -w", "./cmd/..."))
	dependOnSources()
	return dir
})

// dependOnSources lists the programs' sources. "go test" notes the files that a test looks
// at, and would otherwise give a cached result after a change to code that only they link.
func dependOnSources() {
	for _, name := range []string{"go.mod", "api", "cmd", "internal"} {
		fixture.Check(filepath.WalkDir(filepath.Join(fixture.Root(), name), func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
}

// Tec runs the installed command against this namespace, and returns all that it printed.
func (e *Env) Tec(args ...string) (string, error) {
	out, err := harness.Run(e.Context(), nil, nil, filepath.Join(Installed(), "tec"), append(args, "--kubeconfig", Plane.Kubeconfig, "-n", e.Namespace)...)
	if failed, ok := errors.AsType[*harness.RunError](err); ok {
		return string(out) + failed.Stderr, err
	}
	return string(out), err
}
