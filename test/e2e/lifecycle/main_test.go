// These tests are about the operator's objects, from install to uninstall: owners, writes and TLS.
package lifecycle_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
