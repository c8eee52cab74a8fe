// These tests are about feeding Trustee, and taking over from the upstream operator.
package trustee_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
