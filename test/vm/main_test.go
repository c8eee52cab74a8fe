//go:build vm

// Package vm boots real firmware under QEMU, from the files of an approved image,
// against the real operator. The guests reach its three servers and nothing else.
package vm

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

var (
	cp       *harness.ControlPlane
	registry *fixture.Registry
	workDir  string
	// binDir holds tec and tec-agent.
	binDir string
	// guestRoot is a small Debian system with dracut, the loaders and two kernels.
	guestRoot       string
	ignitionProgram string
)

const patience = harness.Patience(time.Minute)

func TestMain(m *testing.M) { harness.Main(m, prepare) }

func prepare(s harness.Suite) error {
	cp, registry, workDir = s.ControlPlane, s.Registry, s.Dir
	found := setup("vm")
	guestRoot, ignitionProgram = found["GUEST_ROOT"], found["IGNITION"]
	binDir = filepath.Join(workDir, "bin")
	return harness.Build(binDir, "-ldflags=-s -w", "./cmd/...")
}

// setup gives the paths that hack/setup.sh prints.
func setup(what string) map[string]string {
	cmd := exec.CommandContext(context.Background(), filepath.Join(fixture.Root(), "hack", "setup.sh"), what)
	cmd.Stderr = os.Stderr
	found := map[string]string{}
	for line := range strings.Lines(string(fixture.Must(cmd.Output()))) {
		name, path, _ := strings.Cut(strings.TrimSpace(line), "=")
		found[name] = path
	}
	return found
}

// command runs a tool that only a broken set-up can fail.
func command(program string, args ...string) []byte {
	return fixture.Must(harness.Run(context.Background(), nil, nil, program, args...))
}

func read(path ...string) []byte { return fixture.Must(os.ReadFile(filepath.Join(path...))) }

// write makes a file under dir, and returns its path.
func write(dir, name string, data []byte) string {
	path := filepath.Join(dir, name)
	fixture.Check(os.MkdirAll(filepath.Dir(path), 0o700))
	fixture.Check(os.WriteFile(path, data, 0o600))
	return path
}

func scratch() string { return fixture.Must(os.MkdirTemp(workDir, "")) }
