// These tests are about which boots and confidential VMs the broker gives a key to, and its limits.
package broker_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
