// These tests lose a control plane, a namespace or the latest part of etcd. Each ends with every
// node getting its key, and every revoked node refused.
package recovery_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// s3 is the package's S3 server. Each test has a bucket.
var s3 *harness.S3

func TestMain(m *testing.M) {
	dir := fixture.Must(os.MkdirTemp("", "tec-s3"))
	var err error
	if s3, err = harness.StartS3(dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
		fixture.Check(os.RemoveAll(dir))
		os.Exit(1)
	}
	defer os.RemoveAll(dir)
	defer s3.Stop()
	e2e.Main(m)
}
