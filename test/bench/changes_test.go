//go:build bench

package bench

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/report"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// overdue reads when each Machine's success was last written. What it gives counts those
// that are ten minutes old by then, which the broker may write again.
func (s *site) overdue() func() int {
	var machines v1alpha1.MachineList
	check(s.b, cp.Client.List(s.b.Context(), &machines, client.InNamespace(s.namespace)))
	var written []time.Time
	for _, m := range machines.Items {
		written = append(written, m.Status.LastAttestationTime.Time)
	}
	return func() (n int) {
		for _, at := range written {
			if time.Since(at) >= 10*time.Minute {
				n++
			}
		}
		return n
	}
}

// restart stops every program, and starts each again.
func restart(s *site) {
	brokerPeak, operatorPeak := peakMiB(s.broker.Process), peakMiB(s.operator)
	enrolPeak := max(peakMiB(s.register.Process), peakMiB(s.akRegister.Process))
	for _, p := range s.processes() {
		p.Stop()
	}
	counted, start := s.audit(), time.Now()
	s.broker = s.serve(component.Broker)
	check(s.b, s.unlock(&s.nodes[len(s.nodes)-1]))
	serving := time.Since(start)
	s.startOperator()
	s.serveEnrolment()
	settle(s.processes()...)
	made := counted()

	fmt.Println("Restart of the large fleet's programs")
	atMost("From the broker's start to its first key", serving.Seconds(), "s", 5)
	countAtMost(s.b, "API writes", float64(made.writes), 0)
	countAtMost(s.b, "Lists and watches of all Secrets", float64(made.allSecrets), 0)
	fmt.Println("Peak memory with the large fleet, before or after the restart")
	atMost("The broker", max(brokerPeak, peakMiB(s.broker.Process)), "MiB", 128)
	atMost("The operator, with automatic backups", max(operatorPeak, peakMiB(s.operator)), "MiB", 256)
	show("A registration server", max(enrolPeak, peakMiB(s.register.Process), peakMiB(s.akRegister.Process)), "MiB")
}

func refused(err error) bool {
	answer, ok := errors.AsType[*agent.RefusedError](err)
	return ok && answer.Status == http.StatusUnauthorized
}

func (s *site) machine(n *node) *v1alpha1.Machine {
	return &v1alpha1.Machine{ObjectMeta: s.meta(v1alpha1.MachineName(n.id))}
}

func changedOutcome(s *site) {
	var times []time.Duration
	for _, n := range s.nodes[len(s.nodes)-idleSamples:] {
		if err := s.unlock(&node{id: n.id, tpm: n.tpm.Logged(s.log.With(fixture.MadeUpBoot("unknown", "unknown")))}); !refused(err) {
			s.b.Fatal("want a refusal; got:", err)
		}
		start, m := time.Now(), s.machine(&n)
		patience.Await(s.b, func() error {
			if err := s.read(m); err != nil || report.StateOfMachine(m) != report.Refused {
				return errors.Join(err, errors.New("the refusal is not on the Machine"))
			}
			return nil
		})
		times = append(times, time.Since(start))
		check(s.b, s.unlock(&n))
	}
	fmt.Println("A changed outcome")
	show("From the refusal to the Machine's status, median", percentile(times, 50), "ms")
}

// revocation deletes Machines and then images, one at a time, while a session that has
// attested keeps asking each of two replicas for its key. Another node is enrolling all the while.
func revocation(s *site) {
	s.grow(others)
	nodes := s.nodes[len(s.nodes)-others:]
	must(s.ignite())
	replicas := []server{s.broker, s.serve(component.Broker)}
	revoke := func(n *node, obj client.Object) []time.Duration {
		var asks []func() error
		for _, replica := range replicas {
			c := must(agent.NewClient(replica.Server))
			defer c.Close()
			session, err := s.attest(n, c)
			check(s.b, err)
			ask := func() error { _, err := session.Key(s.b.Context(), kbs.ResourcePath(n.id)); return err }
			check(s.b, ask())
			asks = append(asks, ask)
		}
		settle(s.processes()...)
		times, start := make([]time.Duration, len(asks)), time.Now()
		check(s.b, cp.Client.Delete(s.b.Context(), obj))
		s.each(len(asks), func(i int) error {
			for ; time.Since(start) < time.Duration(patience); time.Sleep(time.Millisecond) {
				if err := asks[i](); refused(err) {
					times[i] = time.Since(start)
					return nil
				} else if err != nil {
					return err
				}
			}
			return errors.New("a revoked node still gets its key")
		})
		return times
	}

	var machines, images, next []time.Duration
	for i := manyImages - 1; i < others; i++ {
		machines = append(machines, revoke(&nodes[i], s.machine(&nodes[i]))...)
	}
	for i := range manyImages - 1 {
		images = append(images, revoke(&nodes[i], s.image(i+1))...)
		start := time.Now()
		if err := s.unlock(&nodes[i]); !refused(err) {
			s.b.Fatal("want a refusal; got:", err)
		}
		next = append(next, time.Since(start))
	}
	fmt.Println("From sending a delete to the refusal, on each of two replicas")
	atMost(fmt.Sprintf("A Machine, 99th percentile of %d", len(machines)), percentile(machines, 99), "ms", 100)
	atMost(fmt.Sprintf("An image, 99th percentile of %d", len(images)), percentile(images, 99), "ms", 100)
	atMost("The next attestation, which builds the new policy, at its slowest", percentile(next, 100), "ms", 50)
	show("Its median", percentile(next, 50), "ms")
	replicas[1].Stop()
	s.nodes = s.nodes[:len(s.nodes)-others]
	s.approveFurther(manyImages)
}
