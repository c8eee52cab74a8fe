package recovery_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// The tests in this file disturb the package's control plane, so they are not parallel with the others.

func TestOldEtcd(t *testing.T) {
	for name, test := range map[string]func(*site, *harness.Rewind){
		"is noticed by running programs":            noticedByRunningPrograms,
		"is noticed after passing its old revision": noticedAfterPassingItsOldRevision,
		"lets no key in use expire":                 letsNoKeyInUseExpire,
		"gets forgotten nodes back from the bucket": getsForgottenNodesBack,
	} {
		t.Run(name, func(t *testing.T) {
			e := e2e.NewEnv(t)
			rewind := e2e.Plane.JoinRewind(t)
			e.StartOperator()
			test(siteAt(e).install(), rewind)
		})
	}
}

// churn takes etcd's revision n forward, and each watch of Machines with it.
func (s *site) churn(node e2e.Node, n int) {
	s.inParallel(n, func(ctx context.Context, _ int) error {
		return harness.Await(ctx, func() error { return e2e.Plane.Client.Create(ctx, s.ConfigMap(string(uuid.NewUUID()))) })
	})
	s.Patch(s.Machine(node.ID), fmt.Sprintf(`{"metadata":{"annotations":{"churn":%q}}}`, uuid.NewUUID()))
}

func (s *site) revision() int {
	return fixture.Must(strconv.Atoi(e2e.List(s.Env, &v1alpha1.MachineList{}).ResourceVersion))
}

// delayRequests has new requests wait, as behind a load balancer with no server ready. An API server
// that is starting turns some down, and after that any client lists again.
func delayRequests(links ...*harness.Link) (release func()) {
	released := make(chan struct{})
	for _, link := range links {
		link.SetHook(func(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
			select {
			case <-released:
				return send()
			case <-req.Context().Done():
				return nil, req.Context().Err()
			}
		})
	}
	return func() { close(released) }
}

func noticedByRunningPrograms(s *site, rewind *harness.Rewind) {
	nodes, link := s.addNodes(3), harness.NewLink()
	s.backUp()
	delayed := s.StartServer(component.Broker, 0, link)
	standby, _ := s.startStandby(link, "", index.DefaultMaxStale)
	s.awaitStatus(standby, following)
	rewind.Snapshot(s.T)
	// Far enough that the other tests do not take the revision past it again.
	s.churn(nodes[0], 800)
	release := delayRequests(link, s.Operator.Link)
	rewind.Rollback(s.T)
	release()

	back := time.Now()
	s.revoke(nodes[1])
	for _, broker := range []string{s.BrokerURL, delayed} {
		s.Await(func() error { return s.refuses(broker, nodes[1]) })
	}
	s.Logf("the brokers refused %s after the API was back", time.Since(back).Round(time.Millisecond))
	s.AwaitGone(s.Machine(nodes[1].ID))
	s.addNode()
	s.awaitServing(s.BrokerURL)
	s.awaitServing(delayed)
	s.awaitServing(standby)
}

// A watch that went on from where it was would get no error here, and would miss the deletion.
func noticedAfterPassingItsOldRevision(s *site, rewind *harness.Rewind) {
	nodes, link := s.addNodes(3), harness.NewLink()
	s.BrokerURL = s.StartServer(component.Broker, 0, link)
	rewind.Snapshot(s.T)
	s.churn(nodes[0], 100)
	seen, release := s.revision(), delayRequests(link, s.Operator.Link)
	rewind.Rollback(s.T)

	s.revoke(nodes[1])
	for s.revision() <= seen {
		s.churn(nodes[0], 20)
	}
	s.Must(s.opens(s.BrokerURL, nodes[0]))
	release()
	back := time.Now()
	s.Await(func() error { return s.refuses(s.BrokerURL, nodes[1]) })
	s.Logf("the broker refused %s after its link was back", time.Since(back).Round(time.Millisecond))
	s.AwaitGone(s.Machine(nodes[1].ID))
	s.addNode()
	s.awaitServing(s.BrokerURL)
}

func letsNoKeyInUseExpire(s *site, rewind *harness.Rewind) {
	s.revoke(s.addNode())
	n := s.Enrol()
	m := s.Machine(n.ID)
	s.Until(m, "bound, with a key", func() bool { return m.Status.Binding != nil && m.Status.Key != nil })
	rewind.Snapshot(s.T)
	s.disks[n] = s.Unlocks(n)
	rewind.Rollback(s.T)

	s.Operator.Kill()
	s.StartOperator(e2e.ExpireAtOnce)
	s.AwaitGone(m, s.Secret(n.ID))
	s.Await(func() error { return s.refuses(s.BrokerURL, n) })
	s.Shell("tec restore --machine " + m.Name)
	s.Settle() // or it would expire again
	s.awaitServing(s.BrokerURL)
}

func getsForgottenNodesBack(s *site, rewind *harness.Rewind) {
	old := s.addNodes(3)
	unbound := e2e.Node{ID: s.Ignite().ID, TPM: fixture.NewSoftTPM(e2e.GoodBoot)}
	s.useBucket()
	s.awaitStored()
	s.AwaitReason(s.Cluster, v1alpha1.BackedUp, v1alpha1.ReasonBackupStored)
	follower, _ := s.startBroker("follower.log", "-i identity.txt --snapshot "+s.url)
	rewind.Snapshot(s.T)
	s.Must(s.Register(unbound))
	s.disks[unbound] = s.Unlocks(unbound)
	forgotten := s.addNodes(3)
	s.revoke(forgotten[0])
	s.awaitStored()
	rewind.Rollback(s.T)

	// Nothing in this etcd says that the unbound Machine's key was ever used, so it expires for good.
	s.Operator.Kill()
	s.StartOperator(e2e.ExpireAtOnce)
	s.AwaitGone(s.Machine(unbound.ID), s.Secret(unbound.ID))
	s.Operator.Kill()
	s.StartOperator()
	s.revoke(old[0])
	s.addNode()
	s.awaitStored()
	s.Must(s.refuses(s.BrokerURL, forgotten[1]))

	cold, _ := s.startBroker("cold.log", "-i identity.txt --snapshot "+s.url)
	s.awaitServing(cold)
	s.awaitServing(follower)
	s.Shell("tec restore -i identity.txt " + s.url)
	s.awaitServing(s.BrokerURL)
}

func TestAPIThatHangsCountsTowardsMaxStale(t *testing.T) {
	// With etcd frozen, the API server still opens watches, from its cache.
	for name, frozen := range map[string]*harness.Daemon{"etcd": e2e.Plane.Etcd, "the API server": e2e.Plane.APIServer} {
		t.Run(name, func(t *testing.T) {
			t.Run("is frozen", func(t *testing.T) {
				s := newSite(t)
				nodes := s.addNodes(2)
				broker := s.StartServer(component.Broker, 0, nil, func(o *server.Options) { o.MaxStale = index.MinMaxStale })
				s.awaitServing(broker)

				defer func() { s.Must(frozen.Thaw()) }()
				s.Must(frozen.Freeze())
				s.awaitStale(broker, nodes[0], "has not heard from the Kubernetes API")
				s.Must(frozen.Thaw())
				s.revoke(nodes[0])
				s.awaitServing(broker)
			})
		})
	}
}
