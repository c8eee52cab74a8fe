// These tests are about never losing a key: expiry, retention, rotation, backup, recovery and the guard.
package keys_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
