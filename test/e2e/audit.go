package e2e

import (
	"fmt"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// Audit starts to record the API requests in this namespace.
func (e *Env) Audit() *harness.Audit { return fixture.Must(Plane.Audit(e.Namespace)) }

// requests returns the recorded ones that count, apart from those of leader election.
func requests(a *harness.Audit, counts func(harness.Request) bool) []harness.Request {
	return slices.DeleteFunc(fixture.Must(a.Requests()), func(r harness.Request) bool { return !counts(r) || r.Resource == "leases" })
}

// Writes returns the recorded writes, apart from those of leader election.
func Writes(a *harness.Audit) []harness.Request { return requests(a, harness.Request.Write) }

// Settle waits until the components have asked nothing for a while. Reads count, since on a busy machine a pass may read
// for longer than that before it writes.
func (e *Env) Settle() {
	e.Helper()
	e.awaitNo(func(r harness.Request) bool { return r.Verb != "watch" })
}

// SettleWrites is Settle for a test that holds a watch. A pass that finds its cache behind may read again for as long as that lasts.
func (e *Env) SettleWrites() {
	e.Helper()
	e.awaitNo(harness.Request.Write)
}

func (e *Env) awaitNo(counts func(harness.Request) bool) {
	e.Helper()
	e.Await(func() error {
		a := e.Audit()
		time.Sleep(time.Second)
		asked := requests(a, counts)
		return Unless(len(asked) == 0, fmt.Sprint("still asking: ", asked))
	})
}

// IdleAcrossRestart ends the test unless a restart comes to write nothing. restart kills the operator, starts
// another, lets it finish, and gives what that wrote. No wait can show that the first had nothing queued, so the
// second may write that, and even the third. A fault that writes at every start fails all the same.
func (e *Env) IdleAcrossRestart(restart func() []harness.Request) {
	e.Helper()
	var wrote []harness.Request
	for range 3 {
		if wrote = restart(); len(wrote) == 0 {
			return
		}
	}
	e.Fatal("a restart with nothing to do wrote:", wrote)
}
