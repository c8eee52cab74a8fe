//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/trusteetest"
)

// withTrustee gives an empty site whose broker is Trustee, as the operator deploys it: on Memory storage.
// It gives nil if PEER_BIN has none.
func withTrustee(b *testing.B, secure bool) *site {
	dir := os.Getenv("PEER_BIN")
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(fixture.Root(), dir)
	}
	kbs, err := exec.LookPath(filepath.Join(dir, "kbs"))
	if err != nil {
		fmt.Println("Trustee is left out: PEER_BIN has no kbs")
		return nil
	}
	s := newSite(b, "trustee")
	s.cluster.Spec.KeyBroker, s.cluster.Spec.ManagedTLS = v1alpha1.TrusteeBroker, &secure
	pod := trusteetest.NewPod(b, cp.Client, s.install(1).namespace, host, s.cluster.Spec.TrusteeKbsPort)
	var args, env []string
	for _, arg := range pod.Container().Args {
		args = append(args, pod.Local(arg))
	}
	for _, variable := range pod.Container().Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	s.broker.Process = s.launch(env, kbs, args...)
	s.broker.Server, _ = s.reach(component.Broker, pod.Address)
	return s
}

// fill grows the fleet, and waits until Trustee serves its last node.
func (s *site) fill(n int) cost {
	before := cpu(s.processes()...)
	s.grow(n)
	for i := len(s.nodes) - n; i < len(s.nodes); i++ {
		patience.Await(s.b, func() error { return s.unlock(&s.nodes[i]) })
	}
	settle(s.processes()...)
	return cost{cpu(s.processes()...) - before, n}
}

// BenchmarkTrustee compares a large fleet with a small one, where Trustee is the broker.
func BenchmarkTrustee(b *testing.B) {
	large := withTrustee(b, false)
	if large == nil {
		return
	}
	small := withTrustee(b, false)
	for len(large.nodes)+*smallSize < *largeSize {
		large.fill(*smallSize)
	}
	var first, last, few, many cost
	for range turns {
		first.add(small.fill(*smallSize / turns))
		last.add(large.fill(*smallSize / turns))
	}
	large.checkKeys()
	for range turns {
		few.add(small.reboot())
		many.add(large.reboot())
	}
	fmt.Println("With Trustee as the broker")
	show("CPU for an enrolment, in our programs and Trustee, small fleet", first.ms(), "ms")
	atMost("The large fleet's last nodes, against that", last.ms()/first.ms(), "x", 1.2)
	atMost("An unlock in the large fleet, against one in the small", many.ms()/few.ms(), "x", 1.2)
	show("The operator's peak memory", peakMiB(large.operator), "MiB")
}
