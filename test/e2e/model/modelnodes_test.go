package model_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/admin"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/keys"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/tokens"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// record is what a Machine must be held to.
type record struct {
	proven  proof
	revoked bool
}

// proof is how much a boot proves.
type proof int

const (
	registersOnly proof = iota
	withLog
	withInitramfs
)

// booted is the node after an approved boot that proves so much.
func (p proof) booted(n e2e.Node) e2e.Node {
	switch p {
	case withLog:
		return n.Logged(debianLog().With(e2e.GoodBoot))
	case withInitramfs:
		return n.Logged(debianLog())
	default:
		return n
	}
}

var debianLog = sync.OnceValue(e2e.DebianLog)

// token is the last join token that was made. It admits one node.
type token struct {
	id    v1alpha1.TokenID
	whole string
	spent bool
}

func (t token) RoundTrip(r *http.Request) (*http.Response, error) {
	if r = r.Clone(r.Context()); t.whole != "" {
		r.Header.Set("Authorization", "Bearer "+t.whole)
	}
	return http.DefaultTransport.RoundTrip(r)
}

func (m *model) clusters() []kube.Cluster {
	return e2e.List(m.Env, &v1alpha1.TrustedExecutionClusterList{}).Items
}

func (m *model) makeToken() {
	if c := fleet.Active(m.clusters()); fleet.TakesMachines(c) {
		id, whole, err := tokens.Create(m.Context(), m.admin, c, time.Now().Add(time.Hour), 1, nil)
		m.note("make a token")
		m.Must(err)
		m.token = token{id: id, whole: whole}
	}
}

func (m *model) revokeToken() {
	m.note("revoke the token")
	m.Must(tokens.Revoke(m.Context(), m.admin, m.token.id))
	m.token.spent = true
}

// enrolNode is a first boot. Any part may be refused, and then the Machine expires.
func (m *model) enrolNode() {
	n, racing := e2e.Node{TPM: pick(m, m.tpms[:]...)}, m.uninstalling()
	if m.rand.IntN(2) == 0 {
		m.makeToken()
	}
	needsToken := !slices.ContainsFunc(m.clusters(), func(c kube.Cluster) bool { return c.Spec.EnrollmentMode() != v1alpha1.EnrollToken })
	enrolment, err := harness.EnrolWith(m.Context(), &http.Client{Transport: m.token}, m.IgnitionURL)
	if m.note("enrol %s: %v", enrolment.ID, err); err != nil {
		return
	}
	n.ID = enrolment.ID
	m.nodes = append(m.nodes, n)
	if m.Register(n) != nil || m.unlock(pick(m, m.brokers[:]...), n, registersOnly) != nil {
		return
	} else if needsToken && (m.token.whole == "" || m.token.spent) {
		m.Fatal("a node has got a key with no valid token")
	}
	m.token.spent = m.token.spent || needsToken
	released.Add(1)
	machine := m.Machine(n.ID)
	if err := m.Read(machine); !racing {
		m.Must(err)
		m.expect[machine.UID], m.keys[machine.UID] = expectation{e2e.NameOf(machine), stays}, m.disks[n.ID]
	}
}

// unlock asks once, and ends the test if the answer is another key than the disk's.
func (m *model) unlock(broker string, n e2e.Node, p proof) error {
	machine := m.Machine(n.ID)
	existed := m.Read(machine) == nil
	key, err := m.UnlockAt(broker, p.booted(n))
	if err != nil {
		return err
	} else if disk := m.disks[n.ID]; disk != "" && disk != string(key.Resource()) {
		m.Fatalf("%s has got another key than its disk's", n.ID)
	}
	m.disks[n.ID] = string(key.Resource())
	if existed { // or else the broker lags behind its deletion
		m.inUse[m.disks[n.ID]] = machine.Name
		if m.rolledBack { // the broker may not have noticed yet, and then has stored nothing
			p = min(p, m.storedProof(n.ID))
		}
		m.records[machine.UID] = record{max(m.records[machine.UID].proven, p), m.records[machine.UID].revoked}
	}
	return nil
}

func (m *model) storedProof(id string) proof {
	machine := m.Machine(id)
	m.Must(client.IgnoreNotFound(m.Read(machine)))
	if state := machine.State(); state.Proven != nil && state.Proven.Initramfs {
		return withInitramfs
	} else if state.EventLogSince != nil {
		return withLog
	}
	return registersOnly
}

// anyNode is false if there is none. It draws as much either way, so that a seed fixes the later steps.
func (m *model) anyNode() (n e2e.Node, ok bool) {
	if at := m.rand.IntN(60); len(m.nodes) > 0 {
		return m.nodes[at%len(m.nodes)], true
	}
	return n, false
}

// thief asks for the node's key with another TPM.
func (m *model) thief(n e2e.Node) e2e.Node {
	return e2e.Node{ID: n.ID, TPM: m.tpms[1-slices.Index(m.tpms[:], n.TPM)]}
}

// reboot has a node boot, after two that must never get its key.
func (m *model) reboot() {
	broker, p := pick(m, m.brokers[:]...), pick(m, registersOnly, withLog)
	n, ok := m.anyNode()
	if !ok {
		return
	}
	for _, wrong := range []e2e.Node{p.booted(m.thief(n)), n.Booted(fixture.MadeUpBoot("a", "unapproved"))} {
		if _, err := m.UnlockAt(broker, wrong); err == nil {
			m.Fatalf("a wrong release of %s's key", n.ID)
		}
	}
	m.note("reboot %s at %s, with proof %d: %v", n.ID, broker, p, m.unlock(broker, n, p))
}

func (m *model) revokeNode() {
	n, ok := m.anyNode()
	if machine := m.Machine(n.ID); ok && m.Read(machine) == nil {
		err := admin.RevokeMachine(m.admin, machine).Apply(m.Context())
		if m.note("revoke %s: %v", n.ID, err); err == nil {
			m.records[machine.UID] = record{m.records[machine.UID].proven, true}
		}
	}
}

func (m *model) jumpClock() {
	to := pick(m, -24*time.Hour, -time.Minute, 0, time.Hour, 400*24*time.Hour)
	m.note("set the second broker's clock off by %s", to)
	m.skew.Store(int64(to))
}

// saved is a backup, and what the model knew then.
type saved struct {
	*backup.Backup
	history
}

func (m *model) backUp() {
	b, err := backup.Collect(m.Context(), m.admin)
	m.note("back up")
	m.Must(err)
	m.saved = &saved{b, m.clone()}
}

// restore waits until no deletion is under way, as the command does.
func (m *model) restore() {
	if m.saved == nil {
		return
	}
	m.converge()
	steps, err := m.saved.Plan(m.Context(), m.admin)
	m.Must(err)
	m.note("restore: %v", backup.Run(m.Context(), steps))
	maps.Copy(m.orphaned, m.saved.orphaned)
	for _, secret := range m.saved.Secrets { // an uninstall that comes before their adoption spares them
		m.orphaned[e2e.NameOf(secret)] = !keys.IsRetained(secret)
	}
	for _, old := range m.saved.Machines {
		now := m.Machine(old.Spec.ID)
		did := func(action backup.Action) bool {
			return slices.ContainsFunc(steps, func(s backup.Step) bool { return s.Action == action && s.Name == old.Name }) && m.Read(now) == nil
		}
		if saved := m.saved.records[old.UID]; did(backup.Create) {
			m.records[now.UID] = saved
		} else if did(backup.Complete) { // as after a rollback
			have := m.records[now.UID]
			m.records[now.UID] = record{max(have.proven, min(saved.proven, m.storedProof(old.Spec.ID))), have.revoked || saved.revoked}
		}
	}
}

// serves reports whether a node that is in order must get its key for such a boot.
func (m *model) serves(p proof) bool {
	return fleet.TakesMachines(fleet.Active(m.clusters())) && slices.ContainsFunc(e2e.List(m.Env, &v1alpha1.ApprovedImageList{}).Items, func(i v1alpha1.ApprovedImage) bool {
		return i.Approves() && (i.Name == debian) == (p == withInitramfs)
	})
}

// checkNodes says which broker does not yet answer some node as it must.
func (m *model) checkNodes() (errs error) {
	for _, n := range m.nodes {
		machine := m.Machine(n.ID)
		m.Must(client.IgnoreNotFound(m.Read(machine)))
		held := m.records[machine.UID]
		due := m.disks[n.ID] != "" && len(m.KeysOf(n.ID)) > 0 && m.serves(held.proven)
		for _, broker := range m.brokers {
			var err error
			if machine.UID == "" || held.revoked {
				_, refused := m.UnlockAt(broker, max(held.proven, withLog).booted(n))
				err = e2e.Unless(refused != nil, "it is deleted or revoked, and gets a key")
			} else if held.proven > registersOnly && m.unlock(broker, n, held.proven-1) == nil {
				err = errors.New("it steps back to a boot that proves less")
			} else if due {
				err = m.unlock(broker, n, held.proven)
			}
			if err != nil {
				errs = errors.Join(errs, fmt.Errorf("%s at %s: %w", n.ID, broker, err))
			}
		}
	}
	return errs
}
