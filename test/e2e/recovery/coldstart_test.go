package recovery_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestFleetOutlivesItsControlPlaneWithNoCommandRun(t *testing.T) {
	s := siteAt(e2e.NewEnv(t))
	api, destroy := s.StartPlane("doomed")
	cluster := s.NewCluster()
	spec, credentials := s.makeBucket()
	cluster.Spec.Recovery = spec
	s.Must(api.Create(s.Context(), credentials))
	s.Must(api.Create(s.Context(), cluster))
	s.Must(api.Create(s.Context(), s.Image("a", e2e.Labelled(e2e.GoodBoot))))
	at := func(port int32) string { return "http://" + harness.Address(s.Host, port) }
	s.BrokerURL, s.IgnitionURL = at(cluster.Spec.TrusteeKbsPort), at(cluster.Spec.RegisterServerPort)
	s.AKURL = at(cluster.Spec.AttestationKeyRegisterPort) + "/register-ak"

	revoked := s.addNodes(201)[0]
	s.Must(api.Delete(s.Context(), s.Machine(revoked.ID)))
	s.noteRevoked(revoked)
	// This one has a real disk, and never stores a recovery copy on it.
	node, enrolment := s.RealNode(e2e.GoodBoot), s.Ignite()
	s.Await(func() error { return node.Provision(s.Context(), enrolment.RawConfig) })
	s.awaitStored(enrolment.ID)

	destroy()
	s.Must(os.Remove(s.File("kubeconfig")))
	if node.Unlock(s.Context(), node.Disk) == nil {
		t.Fatal("something still serves keys")
	}
	s.Set("DEVICE", node.Disk)
	s.Fails(`tec rescue -i identity.txt --device "$DEVICE"`, "recovery copy")
	s.Shell(`tec rescue -i identity.txt --device "$DEVICE" ` + s.url + ` | cryptsetup open --test-passphrase --key-file - "$DEVICE"`)

	allBoot := func() {
		t.Helper()
		s.awaitServing(s.BrokerURL)
		s.Await(func() error { return node.Unlock(s.Context(), node.Disk) })
	}
	_, broker := s.startBroker("cold.log", fmt.Sprint("-i identity.txt --snapshot ", s.url, " --port ", cluster.Spec.TrusteeKbsPort))
	allBoot()
	broker.Kill()

	s.Connect(e2e.Plane)
	s.Shell("tec restore -i identity.txt " + s.url)
	s.StartOperator()
	s.Cluster = e2e.Get(s.Env, cluster)
	s.AwaitReason(s.Cluster, v1alpha1.Installed, v1alpha1.ReasonInstallationCompleted)
	s.StartServers(s.Cluster)
	allBoot()
}

func TestDirectoryHoldsBackupsAsABucketDoes(t *testing.T) {
	s := newSite(t)
	s.url = "file://" + s.File("backups")
	s.Must(os.Mkdir(s.File("backups"), 0o700))
	s.setRecovery(v1alpha1.Recovery{Recipients: []string{s.recipient}, URL: s.url})
	nodes := s.addNodes(3)
	s.awaitStored()
	s.revoke(nodes[0])
	s.awaitStored()
	s.Operator.Kill()
	broker, _ := s.startBroker("cold.log", "-i identity.txt --snapshot "+s.url)
	s.awaitServing(broker)
}
