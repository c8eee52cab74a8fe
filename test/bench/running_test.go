//go:build bench

package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/policy/membership"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// watched is how long heartbeats are counted, at the rate of a whole fleet.
const watched = time.Minute

func (s *site) patch(obj client.Object, format string, args ...any) error {
	return cp.Client.Patch(s.b.Context(), obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))
}

// beat is one heartbeat, on a new connection.
func (s *site) beat(n *node) error {
	c, volume := must(agent.NewClient(s.broker.Server)), fixture.Sum(n.id)
	defer c.Close()
	_, err := c.Running(s.b.Context(), n.tpm.Running(volume), kbs.NodeRequest{Machine: n.id, VolumeEvents: []string{volume.String()}})
	return err
}

// adopt makes each node a Node that passes. An administrator's one write stands for its volume's report and its join.
func (s *site) adopt() {
	for _, object := range must(manifests.For(s.namespace, "")).Nodes {
		check(s.b, cp.Client.Apply(s.b.Context(), client.ApplyConfigurationFromUnstructured(object), client.ForceOwnership))
	}
	s.each(len(s.nodes), func(i int) error {
		id := s.nodes[i].id
		return errors.Join(s.patch(s.machine(&s.nodes[i]), `{"spec":{"state":{"mayJoin":%q,"node":%q,"volume":%q}}}`, s.nodes[i].tpm.Fingerprint(), id, fixture.Sum(id)),
			cp.Client.Create(s.b.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: id}}))
	})
	s.operator.Stop() // or it would label each Node twice
	check(s.b, s.patch(s.cluster, `{"spec":{"nodes":{"mode":"Enforce"}}}`))
	patience.Await(s.b, func() error { return s.beat(&s.nodes[len(s.nodes)-1]) })
	s.each(len(s.nodes), func(i int) error { return s.beat(&s.nodes[i]) })
	s.startOperator()
	s.awaitNodes(v1alpha1.NodePassing)
}

func (s *site) awaitNodes(state v1alpha1.NodeState) {
	harness.Patience(10*time.Minute).Await(s.b, func() error {
		var others corev1.NodeList
		err := cp.Client.List(s.b.Context(), &others, client.Limit(1), client.MatchingLabelsSelector{Selector: must(labels.Parse(v1alpha1.NodeStateLabel + "!=" + string(state)))})
		if time.Sleep(2 * time.Second); err == nil && len(others.Items) > 0 {
			err = fmt.Errorf("not all are %s", state)
		}
		return err
	})
}

// beating sends heartbeats at the fleet's rate, until what it gives is called.
func (s *site) beating() (stop func() (sent, failed int)) {
	var beats sync.WaitGroup
	var sent, failed atomic.Int32
	ctx, cancel := context.WithCancel(s.b.Context())
	beats.Go(func() {
		for tick := time.Tick(v1alpha1.Nodes{}.Heartbeat() / time.Duration(len(s.nodes))); ctx.Err() == nil; <-tick {
			n := &s.nodes[int(sent.Add(1))%len(s.nodes)]
			beats.Go(func() {
				if err := s.beat(n); err != nil && failed.Add(1)%10 == 1 {
					fmt.Println("  A heartbeat has failed:", err)
				}
			})
		}
	})
	return func() (int, int) {
		cancel()
		beats.Wait()
		return int(sent.Load()), int(failed.Load())
	}
}

// powerCut has every node ask for its key at the same moment.
func powerCut(s *site) {
	var nodes errgroup.Group
	s.failedTries.Store(0)
	stop, start := s.beating(), time.Now()
	for i := range s.nodes {
		nodes.Go(func() error { return s.persist(&s.nodes[i]) })
	}
	check(s.b, nodes.Wait())
	fmt.Println("The whole fleet boots at once, with heartbeats running")
	show("Until the last key", time.Since(start).Seconds(), "s")
	sent, failed := stop()
	atMost("Tries that failed", float64(s.failedTries.Load()), "", 0)
	atMost(fmt.Sprintf("Heartbeats that failed, of %d", sent), float64(failed), "", 0)
	show("The broker's peak memory", peakMiB(s.broker.Process), "MiB")
	settle(s.processes()...)
}

func heartbeats(s *site) {
	s.adopt()
	s.awaitBackup()
	settle(s.processes()...)
	log, broker, operator, start := must(cp.Audit(s.namespace)), cpu(s.broker.Process), cpu(s.operator), time.Now()
	stop := s.beating()
	time.Sleep(watched)
	sent, failed := stop()
	if failed > 0 {
		s.b.Fatal(failed, "heartbeats have failed")
	}
	took := time.Since(start).Seconds()
	writes := slices.DeleteFunc(must(log.Requests()), func(r harness.Request) bool { return !r.Write() })
	others := slices.DeleteFunc(slices.Clone(writes), func(r harness.Request) bool { return r.Resource == "leases" })
	if len(writes) < sent {
		s.b.Fatal("the audit log does not show the heartbeats")
	}
	fmt.Printf("The large fleet's heartbeats, over TLS, at %.1f a second\n", float64(sent)/took)
	atMost("The broker's share of a core", 100*(cpu(s.broker.Process)-broker).Seconds()/took, "%", 5)
	show("The operator's", 100*(cpu(s.operator)-operator).Seconds()/took, "%")
	countAtMost(s.b, "API writes a second", float64(len(writes))/took, 20)
	countAtMost(s.b, "Writes of anything but a Lease", float64(len(others)), 0)
}

// withdrawal deletes the image that every node runs.
func withdrawal(s *site) {
	var now corev1.NodeList
	check(s.b, cp.Client.List(s.b.Context(), &now, client.Limit(1)))
	changes := must(cp.Client.Watch(s.b.Context(), &corev1.NodeList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: now.ResourceVersion}}))
	defer changes.Stop()
	start, limit, tainted := time.Now(), v1alpha1.Nodes{}.TaintLimit(len(s.nodes)), 0
	check(s.b, cp.Client.Delete(s.b.Context(), s.image(0)))
	fmt.Println("The image that all of them run is withdrawn")
	for labelled := 0; labelled < len(s.nodes); {
		node, ok := (<-changes.ResultChan()).Object.(*corev1.Node)
		if !ok {
			s.b.Fatal("the watch of Nodes has ended")
		} else if node.Labels[v1alpha1.NodeStateLabel] == string(v1alpha1.NodeFailing) {
			labelled++
		} else if slices.ContainsFunc(node.Spec.Taints, membership.IsOurs) {
			if tainted++; tainted == limit {
				atMost(fmt.Sprintf("Until %d Nodes are tainted", limit), time.Since(start).Seconds(), "s", 10)
			}
		}
	}
	show("Until each of them is labelled", time.Since(start).Seconds(), "s")
	countAtMost(s.b, "Nodes that are tainted", float64(tainted), float64(limit))
	show("The operator's peak memory", peakMiB(s.operator), "MiB")
}
