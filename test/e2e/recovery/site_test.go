package recovery_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"filippo.io/age"
	"golang.org/x/sync/errgroup"

	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// site is an administrator with an identity.txt, and what their nodes must get from any broker.
type site struct {
	*e2e.Desk
	recipient string
	reader    backup.Reader
	// url is where the automatic backups go.
	url string

	// disks has the key that each node's disk is encrypted with.
	disks   map[e2e.Node]kbs.DiskKey
	revoked []e2e.Node
}

// newSite has a running fleet with no node.
func newSite(t *testing.T) *site {
	t.Helper()
	return siteAt(e2e.NewFleet(t))
}

func siteAt(e *e2e.Env) *site {
	s := &site{Desk: e.NewDesk(e2e.Plane), disks: map[e2e.Node]kbs.DiskKey{}}
	s.recipient, s.reader = s.newIdentity("identity.txt")
	return s
}

// install does the rest of newSite, for a test that has started its own operator.
func (s *site) install() *site {
	s.Helper()
	s.Install()
	s.StartServers(s.Cluster)
	s.Approve("a", e2e.Labelled(e2e.GoodBoot))
	return s
}

func (s *site) newIdentity(file string) (recipient string, _ backup.Reader) {
	identity := fixture.Must(age.GenerateX25519Identity())
	s.Must(os.WriteFile(s.File(file), []byte(identity.String()+"\n"), 0o600))
	return identity.Recipient().String(), fixture.Must(backup.NewReader(s.File(file)))
}

// inParallel calls do for 0 to n-1, a few at a time.
func (s *site) inParallel(n int, do func(ctx context.Context, i int) error) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), 5*time.Minute)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	s.Must(group.Wait())
}

// addNodes takes new nodes through their first boot.
func (s *site) addNodes(n int) []e2e.Node {
	s.Helper()
	nodes, keys, tpms := make([]e2e.Node, n), make([]kbs.DiskKey, n), fixture.ManySoftTPMs(n, e2e.GoodBoot)
	s.inParallel(n, func(ctx context.Context, i int) error {
		node := &nodes[i]
		return harness.Await(ctx, func() (err error) {
			if node.ID == "" {
				enrolment, err := harness.Enrol(ctx, s.IgnitionURL)
				if err != nil {
					return err
				}
				*node = e2e.Node{ID: enrolment.ID, TPM: tpms[i]}
			}
			if err = s.Register(*node); err == nil {
				keys[i], err = s.Unlock(*node)
			}
			return err
		})
	})
	for i, node := range nodes {
		s.disks[node] = keys[i]
	}
	return nodes
}

func (s *site) addNode() e2e.Node {
	s.Helper()
	return s.addNodes(1)[0]
}

// revoke deletes the node's Machine.
func (s *site) revoke(n e2e.Node) {
	s.Helper()
	s.Delete(s.Machine(n.ID))
	s.noteRevoked(n)
}

func (s *site) noteRevoked(n e2e.Node) {
	delete(s.disks, n)
	s.revoked = append(s.revoked, n)
}

func (s *site) opens(broker string, n e2e.Node) error {
	key, err := s.UnlockAt(broker, n)
	if err != nil {
		return fmt.Errorf("%s: %w", n.ID, err)
	} else if !bytes.Equal(key.Bytes(), s.disks[n].Bytes()) {
		s.Fatalf("%s gets another key than its disk has", n.ID)
	}
	return nil
}

func (s *site) refuses(broker string, n e2e.Node) error {
	_, err := s.UnlockAt(broker, n)
	return e2e.Refusal(err, http.StatusUnauthorized)
}

// awaitServing waits until the broker refuses every revoked node, and gives every other its key.
func (s *site) awaitServing(broker string) {
	s.Helper()
	for _, n := range s.revoked {
		s.Await(func() error { return s.refuses(broker, n) })
	}
	for n := range s.disks {
		s.Await(func() error { return s.opens(broker, n) })
	}
	// One that has yet to learn of a node refuses it too.
	for _, n := range s.revoked {
		s.Await(func() error { return s.refuses(broker, n) })
	}
}

// awaitStale waits until the broker will not judge the node.
func (s *site) awaitStale(broker string, n e2e.Node, words ...string) {
	s.Helper()
	s.Await(func() error {
		_, err := s.UnlockAt(broker, n)
		return e2e.Refusal(err, http.StatusServiceUnavailable, words...)
	})
}

func (s *site) freePort() int32 { return fixture.Must(harness.FreePorts(s.Host, 1))[0] }
