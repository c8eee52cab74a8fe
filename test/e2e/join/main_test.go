// These tests are about Nodes: joining, heartbeats and taints. The suite in test/cluster has a real kubelet.
package join_test

import (
	"testing"

	"github.com/tecoperator/tec-operator/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
