package defaults_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestAFleetGainsTLSAtARotation(t *testing.T) {
	s := newSite(t, "--stock")
	old, m := s.installed(e2e.DebianLog())
	s.SetSpec(`"profile":null`)
	s.AwaitReason(s.Cluster, v1alpha1.Hardened, v1alpha1.ReasonProtectionsOff, m.Name+", reach the broker without TLS")
	s.stub = s.Stub()
	young, _ := s.installed(e2e.DebianLog())
	s.opens(old)
	s.opens(young)

	s.Shell("tec rotate " + m.Name)
	s.Await(func() error {
		_, err := harness.Run(s.Context(), old.Env, nil, filepath.Join(e2e.Installed(), "tec-agent"), "rotate", old.Disk)
		return errors.Join(err, e2e.Unless(e2e.Get(s.Env, m).State().Scheme == v1alpha1.HTTPS, "it has not moved"))
	})
	s.Await(func() error { return e2e.Unless(!s.servesHTTP(), "HTTP is served, though no Machine uses it") })
	s.Must(s.ClevisUnlock(old))

	// Whatever the profile says, and under another cluster object too.
	s.Delete(e2e.Get(s.Env, s.confirmed()), e2e.Orphan)
	s.AwaitGone(s.Cluster)
	s.Shell(fmt.Sprintf("tec init --stock --embedded --address %s --ports %d,%d,%d", s.Host, s.ports[0], s.ports[1], s.ports[2]))
	s.Await(func() error { return e2e.Unless(s.servesHTTP(), "HTTP is not served") })
	s.opens(young)
}

func (s *site) confirmed() *kube.Cluster {
	s.Patch(s.Cluster, e2e.ConfirmDelete)
	return s.Cluster
}
