//go:build bench

package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// policyChange strands every node but one, which keeps unlocking, and then lets them back. They must have sent logs.
func policyChange(s *site) {
	debian, spared := fixture.Debian(), s.nodes[0]
	spared.tpm = spared.tpm.Logged(debian.Log(debian.Kernel, fixture.Initramfs(debian.Kernel)).WithArguments(""))
	check(s.b, s.unlock(&spared, s.broker, true))
	settle(s.processes()...)

	fmt.Println("A policy change over the large fleet")
	start := time.Now()
	status := must(harness.Run(s.b.Context(), nil, nil, filepath.Join(workDir, "tec"), "status", "--kubeconfig", cp.Kubeconfig, "-n", s.namespace))
	atMost(`"tec status"`, time.Since(start).Seconds(), "s", 3)
	if !strings.Contains(string(status), ": healthy") {
		s.b.Fatalf("%s", status)
	}

	ctx, stop := context.WithCancel(s.b.Context())
	defer stop()
	var unlocking errgroup.Group
	var times []time.Duration
	unlocking.Go(func() error {
		c := must(agent.NewClient(s.broker.Server))
		defer c.Close()
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			start := time.Now()
			if _, err := c.Unlock(s.b.Context(), spared.tpm, pin.Settings{Path: kbs.ResourcePath(spared.id)}); err != nil {
				return err
			}
			times = append(times, time.Since(start))
		}
		return nil
	})
	counted := s.audit()
	for _, stranded := range []int{len(s.nodes) - 1, 0} {
		start, patch := time.Now(), fmt.Appendf(nil, `{"spec":{"bootPolicy":{"omitDefaultKernelArguments":%t}}}`, stranded > 0)
		check(s.b, cp.Client.Patch(ctx, s.cluster, client.RawPatch(types.MergePatchType, patch)))
		want := fmt.Sprintf("tec_machines_stranded{namespace=%q} %d\n", s.namespace, stranded)
		for !strings.Contains(string(must(harness.Get(ctx, s.operatorMetrics))), want) {
			if time.Sleep(time.Second); time.Since(start) > 10*time.Minute {
				s.b.Fatal("the operator never says", want)
			}
		}
		atMost(fmt.Sprintf("Until %d Machines say that they are stranded", stranded), time.Since(start).Seconds(), "s", 60)
	}
	stop()
	check(s.b, unlocking.Wait())
	settle(s.processes()...)
	made := counted()
	countAtMost(s.b, "API writes for each Machine and change", float64(made.writes-made.shared)/float64(2*len(s.nodes)), 1)
	show(fmt.Sprintf("The slowest of %d unlocks meanwhile, of which none failed", len(times)), percentile(times, 100), "ms")
}
