//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/trusteetest"
)

// trusteeReboots gives a small fleet whose broker is Trustee, as the operator deploys it:
// on Memory storage. It gives nil if PEER_BIN has none.
func trusteeReboots(b *testing.B) *reboots {
	dir := os.Getenv("PEER_BIN")
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(fixture.Root(), dir)
	}
	kbs, err := exec.LookPath(filepath.Join(dir, "kbs"))
	if err != nil {
		fmt.Println("Trustee is left out: PEER_BIN has no kbs")
		return nil
	}
	s := newSite(b, "trustee").install(1, v1alpha1.TrusteeBroker)
	pod := trusteetest.NewPod(b, cp.Client, s.namespace, host, s.cluster.Spec.TrusteeKbsPort)
	var args, env []string
	for _, arg := range pod.Container().Args {
		args = append(args, pod.Local(arg))
	}
	for _, variable := range pod.Container().Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	s.broker = server{s.launch(env, kbs, args...), pin.Server{URL: "http://" + pod.Address}}
	s.grow(*smallSize)
	for i := range s.nodes {
		patience.Await(b, func() error { return s.unlock(&s.nodes[i], s.broker, true) })
	}
	s.checkKeys()
	return &reboots{site: s, at: s.broker, keepAlive: true}
}
