// These tests start from what an earlier release stored, and check that no node is the worse for
// an upgrade. The fixtures are in test/testdata/format-1.
package upgrade_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
