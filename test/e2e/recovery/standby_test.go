package recovery_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/keys/backup"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/harness"
)

func TestStandbyFollowsTheBucketWithNoAPIAccess(t *testing.T) {
	s := newSite(t)
	early := s.addNodes(2)
	s.useBucket()
	s.awaitStored()
	s.Must(os.Remove(s.File("kubeconfig")))
	flags := fmt.Sprintf("-i identity.txt --signer %s --live-snapshot live.age --snapshot %s", e2e.Get(s.Env, s.Cluster).Status.BackupSigner, s.url)
	broker, process := s.startBroker("standby.log", flags)
	s.awaitServing(broker)

	s.addNode()
	s.revoke(early[0])
	s.awaitServing(broker)
	s.awaitLive("live.age")

	// It starts from its own copy while the bucket is away.
	process.Kill()
	broker, _ = s.startBroker("restarted.log", flags+" --endpoint http://"+harness.Address(s.Host, s.freePort()))
	s.awaitStatus(broker, notFollowing("connection refused"))
	s.awaitServing(broker)
}

// awaitLive waits until a live snapshot has every node.
func (s *site) awaitLive(file string) {
	s.Helper()
	s.Await(func() error {
		live, err := s.reader.File(s.File(file))
		for n := range s.disks {
			if err == nil && !live.Nodes().Has(s.Machine(n.ID).Name) {
				return errors.New("the live snapshot lacks " + n.ID)
			}
		}
		return err
	})
}

func TestForgedBackupCannotChooseWhoOpensTheLiveSnapshot(t *testing.T) {
	s := newSite(t)
	nodes := s.addNodes(3)
	s.revoke(nodes[0])
	s.backUp()
	attacker, attackers := s.newIdentity("attacker.txt")
	colleague, colleagues := s.newIdentity("colleague.txt")

	// All this takes is the public recipient, and a look at the cluster object.
	forged := &backup.Backup{Format: backup.Format, Time: s.Cluster.CreationTimestamp.Time, Namespace: s.Namespace, Recipients: []string{s.recipient, attacker}}
	forged.Cluster = e2e.Get(s.Env, s.Cluster)
	s.Must(forged.Write(s.File("unsigned.age")))
	signer := backup.NewSigner()
	signer.Name, forged.Secrets = component.SignerSecret, []*corev1.Secret{signer}
	s.Must(forged.Write(s.File("signed.age")))

	broker, _ := s.startBroker("fooled.log", "--kubeconfig kubeconfig -i identity.txt --snapshot signed.age -r "+colleague)
	s.awaitLive("signed.age.live")
	_, err := attackers.File(s.File("signed.age.live"))
	s.Contains(e2e.ErrorText(err), "not encrypted to this identity")
	_, err = colleagues.File(s.File("signed.age.live"))
	s.Must(err)
	s.awaitServing(broker)

	ours := string(s.Cluster.Status.BackupSigner)
	s.Shell("{ cat identity.txt; echo '# signer: " + ours + "'; } > strict.txt")
	for _, named := range []string{"-i strict.txt", "-i identity.txt --signer " + ours} {
		for file, words := range map[string]string{"unsigned.age": "is not signed", "signed.age": "is signed by " + string(backup.SignerIn(signer))} {
			command, _ := s.brokerCommand("--kubeconfig kubeconfig --live-snapshot strict.live " + named + " --snapshot " + file)
			s.Fails("timeout 60 "+command, words)
		}
	}
	s.Shell("test ! -e strict.live")
	broker, _ = s.startBroker("strict.log", "--kubeconfig kubeconfig -i strict.txt --snapshot fleet.age")
	s.awaitServing(broker)
}

// unbindBrokers takes their rights from all brokers.
func (s *site) unbindBrokers() {
	bindings := slices.DeleteFunc(e2e.List(s.Env, &rbacv1.RoleBindingList{}).Items, func(b rbacv1.RoleBinding) bool {
		return b.Subjects[0].Name != component.Broker.ServiceAccount
	})
	for _, binding := range bindings {
		s.Delete(&binding)
	}
}

func TestStandbyOutlivesTheNamespace(t *testing.T) {
	s := newSite(t)
	revoked := s.addNode()
	s.backUp()
	nodes := s.addNodes(120)
	// One that is shut out for all of --max-stale stays so, hence time enough for the whole deletion.
	broker, stop := s.startStandby(nil, "live.age", 2*time.Minute)
	s.awaitLive("live.age")
	s.revoke(revoked)
	s.awaitStatus(broker, func(status kbs.Snapshot) bool { return status.Following && status.Machines == len(nodes) })

	// A namespace's kinds go in any order. In the worst, the standby is refused before it sees anything go.
	s.unbindBrokers()
	s.awaitStatus(broker, notFollowing("refuses its credentials"))

	// An operator that runs outside the namespace keeps its rights, and so lets every object go.
	s.Operator.Kill()
	s.StartOperator(func(o *controller.Options) { o.Target = s.Target(e2e.Administrator, nil) })
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Delete(namespace)
	s.AwaitGone(namespace)
	s.awaitStatus(broker, notFollowing("accident"))
	s.awaitServing(broker)

	// Its account went with the namespace. Only a standby that did not see that happen goes stale.
	stop()
	broker, _ = s.startStandby(nil, "live.age", index.MinMaxStale)
	s.awaitStatus(broker, notFollowing("refuses its credentials"))
	unaware, _ := s.startStandby(nil, "", index.MinMaxStale)
	s.awaitStale(unaware, revoked, "--max-stale")
	s.awaitServing(broker)
}

func TestKeysThatNeverAttestExpireAndCountThoughAStandbyFollows(t *testing.T) {
	s := newSite(t)
	s.revoke(s.addNodes(3)[0])
	s.backUp()
	broker, _ := s.startStandby(nil, "live.age", index.DefaultMaxStale)
	const limit = 3
	s.IgnitionURL = s.StartServer(component.Register, 0, nil, func(o *server.Options) { o.Limits.Pending = limit })
	var idlers []e2e.Node
	for range limit {
		idlers = append(idlers, s.Enrol())
	}
	s.Await(func() error {
		live, err := s.reader.File(s.File("live.age"))
		for _, n := range idlers {
			if err == nil && !slices.ContainsFunc(live.Machines, func(m *v1alpha1.Machine) bool { return m.Spec.ID == n.ID && m.Status.Binding != nil }) {
				return errors.New("the standby has not seen the binding of " + n.ID)
			}
		}
		return err
	})
	s.backUp()
	s.Settle()
	_, err := harness.Enrol(s.Context(), s.IgnitionURL)
	s.Contains(e2e.ErrorText(err), "503", "--max-pending")
	if _, err := s.UnlockAt(broker, idlers[0]); err == nil {
		t.Fatal("the standby releases a key that may yet expire")
	}

	s.Operator.Kill()
	s.StartOperator(e2e.ExpireAtOnce)
	for _, n := range idlers {
		s.AwaitGone(s.Machine(n.ID))
		s.noteRevoked(n)
	}
	s.Operator.Kill()
	s.StartOperator()
	s.addNode()
	s.awaitServing(broker)
}

func TestStandbyGoesStaleIfRefusedButNotIfCutOff(t *testing.T) {
	s := newSite(t)
	nodes := s.addNodes(4)
	s.revoke(nodes[0])
	s.backUp()
	link := harness.NewLink()
	cutOff, _ := s.startStandby(link, "", index.MinMaxStale)
	refused, _ := s.startStandby(nil, "", index.MinMaxStale)
	s.awaitStatus(cutOff, following)
	s.awaitStatus(refused, following)

	link.Cut(true)
	s.unbindBrokers()
	s.awaitStale(refused, nodes[1], "credentials have been refused")
	s.awaitStatus(cutOff, notFollowing("lost contact"))
	s.awaitServing(cutOff)

	s.revoke(nodes[1])
	s.ApplyRoles()
	link.Cut(false)
	s.awaitServing(refused)
	s.awaitServing(cutOff)
}
