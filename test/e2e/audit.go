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

// Settle waits until the components have tried no write for a while.
func (e *Env) Settle() {
	e.Helper()
	// The cluster object's status follows a Machine's first unlock only after a pause of two seconds.
	time.Sleep(time.Until(time.Unix(0, e.unlocked.Load()).Add(2500 * time.Millisecond)))
	e.Await(func() error {
		a := e.Audit()
		time.Sleep(time.Second)
		if w := Writes(a); len(w) > 0 {
			return fmt.Errorf("still writing: %v", w)
		}
		return nil
	})
}
