//go:build bench

package bench

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/harness"
)

// policyChange strands every node but one, which keeps unlocking, and then lets them back.
func policyChange(s *site) {
	spared := s.nodes[0]
	spared.tpm = spared.tpm.Logged(s.log.WithArguments(""))
	check(s.b, s.unlock(&spared))
	settle(s.processes()...)

	fmt.Println("A policy change over the large fleet")
	start := time.Now()
	// It exits 1, since the servers are processes, and their Deployments have no pods.
	status, _ := s.command("status")
	atMost(`"tec status"`, time.Since(start).Seconds(), "s", 3)
	if !strings.Contains(string(status), fmt.Sprint(len(s.nodes), " attested, 0 refused")) {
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
		start, ours := time.Now(), cpu(s.processes()...)
		check(s.b, s.patch(s.cluster, `{"spec":{"bootPolicy":{"omitDefaultKernelArguments":%t}}}`, stranded > 0))
		want := fmt.Sprintf("tec_machines_stranded{namespace=%q} %d\n", s.namespace, stranded)
		for !strings.Contains(string(must(harness.Get(ctx, s.operatorMetrics))), want) {
			if time.Sleep(time.Second); time.Since(start) > 10*time.Minute {
				s.b.Fatal("the operator never says", want)
			}
		}
		atMost(fmt.Sprintf("Until %d Machines say that they are stranded", stranded), time.Since(start).Seconds(), "s", 60)
		show("Our programs' CPU meanwhile", (cpu(s.processes()...) - ours).Seconds(), "s")
	}
	stop()
	check(s.b, unlocking.Wait())
	settle(s.processes()...)
	made := counted()
	countAtMost(s.b, "API writes for each Machine and change", float64(made.writes-made.shared)/float64(2*len(s.nodes)), 1)
	show(fmt.Sprintf("The slowest of %d unlocks meanwhile, of which none failed", len(times)), percentile(times, 100), "ms")
}
