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

// Writes returns the recorded writes, apart from those of leader election.
func Writes(a *harness.Audit) []harness.Request {
	return slices.DeleteFunc(fixture.Must(a.Requests()), func(r harness.Request) bool { return !r.Write() || r.Resource == "leases" })
}

// Settle waits until the components have asked nothing for a while. Reads count, since on a busy machine a pass may read
// for longer than that before it writes.
func (e *Env) Settle() {
	e.Helper()
	e.Await(func() error {
		a := e.Audit()
		time.Sleep(time.Second)
		asked := slices.DeleteFunc(fixture.Must(a.Requests()), func(r harness.Request) bool { return r.Verb == "watch" || r.Resource == "leases" })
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
