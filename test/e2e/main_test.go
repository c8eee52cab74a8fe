// Package e2e tests the product against a real API server and garbage collector.
// Each test has a namespace, and each component runs under the role that we ship.
package e2e

import (
	"flag"
	"path/filepath"
	"sync"
	"testing"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

var (
	cp       *harness.ControlPlane
	registry *fixture.Registry
	workDir  string
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so run more at once than there are cores.
	_ = flag.Set("test.parallel", "6")
	harness.Main(m, func(s harness.Suite) error {
		cp, registry, workDir = s.ControlPlane, s.Registry, s.Dir
		return nil
	})
}

// installed builds the two programs as a user would, and returns their directory.
var installed = sync.OnceValue(func() string {
	dir := filepath.Join(workDir, "bin")
	fixture.Check(harness.Build(dir, "-ldflags=-s -w", "./cmd/..."))
	return dir
})

var debianImage = sync.OnceValue(func() string {
	return registry.Push("debian", fixture.Debian().Image(fixture.Debian().Kernel))
})

// labelled pushes an image that has a label for the boot, and no files.
func labelled(boot fixture.Boot) string {
	return registry.Push("labelled", fixture.Labelled(fixture.Image(), boot.Label("events")))
}

var goodBoot = fixture.MadeUpBoot("a", "a")
