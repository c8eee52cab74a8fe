// These tests are about how a node gets its Machine and binds its TPM.
package defaults_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
