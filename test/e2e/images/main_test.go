// These tests are about measuring an approved image, in the operator or in a Job.
package images_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
