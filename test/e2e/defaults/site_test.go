package defaults_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/audit"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// site is a namespace that "tec init" has set up, with Debian's image approved.
type site struct {
	*e2e.Desk
	ports []int32
	stub  harness.Stub
}

func newSite(t *testing.T, initArgs string) *site {
	e := e2e.NewEnv(t)
	s := &site{Desk: e.NewDesk(e2e.Plane), ports: fixture.Must(harness.FreePorts(e.Host, 3))}
	s.Shell(fmt.Sprintf("tec init --embedded --address %s --ports %d,%d,%d %s", e.Host, s.ports[0], s.ports[1], s.ports[2], initArgs))
	e.Cluster = e2e.Get(e, e.NewCluster())
	stream := fixture.Must(os.Create(s.File("audit.log")))
	e.StartOperator(func(o *controller.Options) {
		o.Target.Config, o.Embedded, o.ListenHost = e2e.Plane.Config, true, e.Host
		o.Audit = audit.NewStream(stream, e.Logger())
	})
	e.Approve("debian", e2e.DebianImage())
	s.stub = e.Stub()
	return s
}

// installed is a real node that has enrolled with the stub, and encrypted its disk.
func (s *site) installed(log fixture.Log, env ...string) (*harness.Node, *v1alpha1.Machine) {
	s.Helper()
	n := s.PoweredOffNode()
	n.Env = append(n.Env, env...)
	s.Must(n.BootLogged(s.Context(), log))
	var enrolment harness.Enrolment
	s.Await(func() (err error) { enrolment, err = s.stub.Enrol(s.Context()); return err })
	s.Await(func() error { return n.Provision(s.Context(), enrolment.RawConfig) })
	return n, s.Machine(enrolment.ID)
}

func (s *site) opens(n *harness.Node) {
	s.Helper()
	s.Await(func() error { return n.Unlock(s.Context(), n.Disk) })
}

func (s *site) staysShut(n *harness.Node, words ...string) {
	s.Helper()
	s.Await(func() error {
		said := e2e.ErrorText(n.Unlock(s.Context(), n.Disk))
		return e2e.Unless(e2e.Missing(said, words...) == "", said)
	})
}

func (s *site) servesHTTP() bool {
	_, err := harness.Get(s.Context(), "http://"+s.Cluster.Spec.PublicTrusteeAddr+"/healthz")
	return err == nil
}
