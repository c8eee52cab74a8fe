// Package e2e is what the end-to-end tests in the directories below it share. They run
// the product against a real API server and garbage collector. Each package has a control
// plane, each test has a namespace, and each component runs under the role that we ship.
package e2e

import (
	"flag"
	"testing"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

var (
	// Plane is the package's control plane.
	Plane *harness.ControlPlane
	// Registry is the package's image registry.
	Registry *fixture.Registry

	workDir string
)

// Main is the body of each package's TestMain.
func Main(m *testing.M) {
	// These tests mostly wait, so run more at once than there are cores.
	_ = flag.Set("test.parallel", "6")
	useOwnResolver()
	harness.Main(m, func(s harness.Suite) error {
		Plane, Registry, workDir = s.ControlPlane, s.Registry, s.Dir
		return claimNetwork()
	})
}
