//go:build bench

package bench

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// idleSamples is how many nodes enrol one at a time, on top of the large fleet.
const idleSamples = 20

// others is how many come after those, to be revoked. They are spread over the further images, and all the rest boot the first.
const others = manyImages - 1 + 100

var keys = sync.OnceValue(func() []*fixture.SoftTPM { return fixture.ManySoftTPMs(*largeSize+idleSamples+others, nil) })

// node runs tec-agent's code, and signs with a key in memory.
type node struct {
	id  string
	tpm *fixture.SoftTPM
	// key is the first that it was given.
	key []byte
}

// each does the work for n nodes, and fails if any one does.
func (s *site) each(n int, work func(i int) error) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range n {
		group.Go(func() error { return work(i) })
	}
	check(s.b, group.Wait())
}

// grow takes n more nodes from enrolment to their first key.
func (s *site) grow(n int) (spent cost, took time.Duration) {
	first, stock := len(s.nodes), fixture.Debian().Boot(fixture.Debian().Kernel)
	for i := first; i < first+n; i++ {
		tpm := keys()[i].Booted(stock)
		if other := i - *largeSize - idleSamples; other >= 0 {
			tpm = tpm.Logged(s.log.With(madeUp(1 + other%(manyImages-1))))
		} else if s.log != nil {
			tpm = tpm.Logged(s.log)
		}
		s.nodes = append(s.nodes, node{tpm: tpm})
	}
	before, start := cpu(s.processes()...), time.Now()
	s.each(n, func(i int) error { return s.enrol(&s.nodes[first+i]) })
	took = time.Since(start)
	settle(s.processes()...)
	return cost{cpu(s.processes()...) - before, n}, took
}

func (s *site) ignite() (harness.Enrolment, error) {
	if s.stub != nil {
		return harness.EnrolWith(s.b.Context(), &http.Client{Transport: s.stub}, s.register.URL)
	}
	c := must(agent.NewClient(s.register.Server))
	defer c.Close()
	return harness.EnrolWith(s.b.Context(), c.HTTP, s.register.URL)
}

func (s *site) enrol(n *node) error {
	c := must(agent.NewClient(s.akRegister.Server))
	defer c.Close()
	enrolment, err := s.ignite()
	if err != nil {
		return err
	}
	n.id = enrolment.ID
	if err := harness.Register(s.b.Context(), c, n.tpm.PEM(), n.id); err != nil || s.cluster.Spec.UsesTrustee() {
		return err
	}
	return s.persist(n)
}

// persist unlocks as the agent does: it tries ten times, five seconds apart.
func (s *site) persist(n *node) (err error) {
	for range 10 {
		if err = s.unlock(n); err == nil {
			break
		}
		if s.failedTries.Add(1) <= 3 {
			fmt.Println("  A try has failed:", err)
		}
		time.Sleep(5 * time.Second)
	}
	return err
}

func (s *site) attest(n *node, c *agent.Client) (*agent.Session, error) {
	session, err := c.Auth(s.b.Context())
	if err != nil {
		return nil, err
	}
	return session, session.Attest(s.b.Context(), must(session.Answer(n.tpm)))
}

// unlock makes the three requests, once each, on a new connection.
func (s *site) unlock(n *node) error {
	c := must(agent.NewClient(s.broker.Server))
	defer c.Close()
	session, err := s.attest(n, c)
	if err != nil {
		return err
	}
	key, err := session.Key(s.b.Context(), kbs.ResourcePath(n.id))
	switch {
	case err != nil:
		return err
	case n.key == nil:
		n.key = key.Bytes()
	case !bytes.Equal(n.key, key.Bytes()):
		return errors.New("a node got another key than before")
	}
	return nil
}

// checkKeys compares what the nodes decrypted with their Secrets.
func (s *site) checkKeys() {
	var secrets corev1.SecretList
	check(s.b, cp.Client.List(s.b.Context(), &secrets, client.InNamespace(s.namespace), client.MatchingLabels{v1alpha1.RoleLabel: string(v1alpha1.RoleDiskKey)}))
	stored := map[string][]byte{}
	for _, secret := range secrets.Items {
		stored[secret.Name] = secret.Data["root"]
	}
	for _, n := range s.nodes {
		if len(n.key) == 0 || !bytes.Contains(stored[n.id], n.key) {
			s.b.Fatalf("the key of %s is not the stored one", n.id)
		}
	}
}

// reboot unlocks as many nodes as a small fleet has, twice over. It takes the nodes in turn.
func (s *site) reboot() cost {
	n := 2 * *smallSize
	before := cpu(s.broker.Process)
	s.each(n, func(i int) error { return s.unlock(new(s.nodes[(s.reboots+i)%len(s.nodes)])) }) // a copy, since a node may come up twice
	s.reboots += n
	settle(s.broker.Process)
	return cost{cpu(s.broker.Process) - before, n}
}
