package model_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/harness"
)

var (
	sequences = flag.Uint64("sequences", 12, "how many sequences the model test runs")
	rollbacks = flag.Uint64("rollbacks", 4, "how many more it runs in which etcd is put back")
	joining   = flag.Bool("joining", true, "give one sequence at a time the steps of joining")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first of each")

	passed, released, certified atomic.Uint64
)

const stepsPerSequence = 25

// TestModel runs random sequences of steps, and then checks that no key was lost or wrongly
// released, that no node steps back, and that the namespace has converged. A seed fixes the steps, not the timing.
func TestModel(t *testing.T) {
	t.Parallel()
	var taken atomic.Uint64
	t.Cleanup(func() {
		t.Logf("in all, %d sequences have passed, with %d new keys and %d certificates given out", passed.Load(), released.Load(), certified.Load())
		if *joining && *sequences >= 100 && certified.Load() == 0 {
			t.Error("no node has joined, so the checks of joining have had nothing to check")
		}
	})
	for worker := range min(*sequences, 6) {
		t.Run(fmt.Sprint(worker), func(t *testing.T) {
			shared := newWorld(e2e.NewEnv(t))
			for n := taken.Add(1); n <= *sequences && !t.Failed(); n = taken.Add(1) {
				shared.run(*firstSeed+n-1, nil)
			}
		})
	}
}

// TestModelWithRollback has two more steps in each sequence: a snapshot of etcd, and its return.
// The sequences that run at once share those, so no other test may run beside them.
func TestModelWithRollback(t *testing.T) {
	for n := range *rollbacks {
		t.Run(fmt.Sprint(*firstSeed+n), func(t *testing.T) {
			e := e2e.NewEnv(t)
			rewind := e2e.Plane.JoinRewind(t)
			newWorld(e).run(*firstSeed+n, rewind)
		})
	}
}

// fate is what must become of an object.
type fate int

const (
	stays fate = iota
	goes
	// either is for an object that raced with an uninstall, or that may expire.
	either
)

type expectation struct {
	name string
	fate fate
}

// model is one sequence, and what must be true after it.
type model struct {
	*world
	rand  *rand.Rand
	seed  uint64
	steps []string
	nodes []e2e.Node
	// disks holds the key of each node that has one.
	disks map[string]string
	saved *saved
	// joins is true if it has the cluster's Nodes. vouched has each node that an administrator has ever let join.
	joins   bool
	vouched map[string]bool
	history

	up, rolledBack bool
	releases       []func()
	faults         faults
}

// history is what the model knows of etcd, and so goes back with it.
type history struct {
	expect map[types.UID]expectation
	// keys holds the first key that was seen for each Machine.
	keys map[types.UID]string
	// inUse names the Machine of each key that a disk may have. No step erases one.
	inUse map[string]string
	// sweeps holds the cluster objects whose deletion may take new objects too.
	sweeps map[types.UID]bool
	// orphaned holds what a person's orphaning delete may leave behind.
	orphaned map[string]bool
	// traceLost is set when the cluster object's first child was deleted by hand.
	traceLost bool
	records   map[types.UID]record
	token     token
}

func (h history) clone() history {
	return history{maps.Clone(h.expect), maps.Clone(h.keys), maps.Clone(h.inUse), maps.Clone(h.sweeps), maps.Clone(h.orphaned), h.traceLost, maps.Clone(h.records), h.token}
}

// faults disturb the operator's writes.
type faults struct {
	mu      sync.Mutex
	rand    *rand.Rand
	percent int
	writes  int
}

func (f *faults) set(percent int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.percent = percent
}

func (f *faults) count() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.writes
}

func (f *faults) hook(req *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
	if req.Method == http.MethodGet {
		return send()
	}
	f.mu.Lock()
	f.writes++
	fail, how := f.rand.IntN(100) < f.percent, f.rand.IntN(3)
	f.mu.Unlock()
	switch {
	case !fail:
		return send()
	case how == 0:
		return harness.Failure(req, http.StatusInternalServerError, "InternalError"), nil
	case how == 1:
		return harness.Failure(req, http.StatusConflict, "Conflict"), nil
	}
	if resp, err := send(); err == nil {
		resp.Body.Close()
	}
	return nil, errors.New("the write arrived, and its answer was lost")
}

// run runs one sequence. rewind may be nil.
func (w *world) run(seed uint64, rewind *harness.Rewind) {
	m := &model{
		world: w, rand: rand.New(rand.NewPCG(seed, 0)), seed: seed, disks: map[string]string{}, vouched: map[string]bool{},
		history: history{
			expect: map[types.UID]expectation{}, keys: map[types.UID]string{}, inUse: map[string]string{},
			sweeps: map[types.UID]bool{}, orphaned: map[string]bool{}, records: map[types.UID]record{},
		},
	}
	m.faults.rand = rand.New(rand.NewPCG(seed, 1))
	defer func() {
		if w.Failed() {
			w.Logf("seed %d failed; run it again with: go test ./test/e2e/model -run '%s$' -sequences 1 -rollbacks 1 -seed %d -joining=%t\n%s", seed, path.Dir(w.Name()), seed, m.joins, strings.Join(m.steps, "\n"))
		}
	}()
	w.Logs.Reset()
	w.skew.Store(0)
	defer m.takeNodes()()
	m.start()
	switch start := m.rand.IntN(4); {
	case start == 0 && !m.joins: // with nothing
	case start == 1:
		m.beginUpgrade()
	default:
		m.createCluster()
		m.createImage()
		m.converge()
		m.makeToken()
		m.enrolNode()
		m.joinAs(true)
	}
	left := stepsPerSequence
	if rewind != nil {
		before, undone := m.rand.IntN(stepsPerSequence/3), 1+m.rand.IntN(stepsPerSequence/2)
		m.takeSteps(before)
		m.rollBack(rewind, undone)
		left -= before + undone
	}
	m.takeSteps(left)
	m.converge()
	m.checkIdleAcrossRestart()
	m.checkUninstall()
	m.kill()
	if n := passed.Add(1); n%100 == 0 {
		w.Logf("%d sequences have passed so far", n)
	}
}

func (m *model) note(format string, args ...any) {
	m.steps = append(m.steps, fmt.Sprintf(format, args...))
}

func (m *model) start() {
	if m.up {
		return
	}
	m.note("start the operator")
	link := harness.NewLink()
	link.SetHook(m.faults.hook)
	m.StartOperatorOn(link, func(o *controller.Options) { o.PendingTTL = 2 * time.Second })
	m.up = true
}

func (m *model) kill() {
	if m.up {
		m.note("kill the operator")
		m.Operator.Kill()
		m.up = false
	}
}

func (m *model) heal() {
	m.note("heal the faults and the watches")
	m.faults.set(0)
	for _, release := range m.releases {
		release()
	}
	m.releases = nil
}

// Await asks less often than other tests do, since each look at the namespace takes the CPU from the other sequences.
func (m *model) Await(check func() error) {
	m.Helper()
	m.Env.Await(func() error {
		err := check()
		if err != nil {
			time.Sleep(200 * time.Millisecond)
		}
		return err
	})
}

// converge lets the operator finish, and checks the namespace against the model.
func (m *model) converge() {
	m.Helper()
	m.heal()
	m.endUpgrade()
	m.start()
	m.note("converge")
	m.Await(m.check)
	m.Await(m.checkNodes)
	m.Await(m.checkMembers)
	m.traceLost = false
}

func (m *model) checkIdleAcrossRestart() {
	// A pass that was under way may still write once.
	m.Await(func() error {
		before := m.faults.count()
		if time.Sleep(200 * time.Millisecond); m.faults.count() != before {
			return errors.New("the operator does not stop writing")
		}
		return m.check()
	})
	m.IdleAcrossRestart(func() []harness.Request {
		m.kill()
		audit, started := m.Audit(), m.Logs.Count("Starting workers")
		m.start()
		m.AwaitControllers(started)
		time.Sleep(200 * time.Millisecond)
		return e2e.Writes(audit)
	})
}
