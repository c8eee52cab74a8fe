//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// certificateLife is node.sh's.
const certificateLife = 40 * time.Second

func TestJoin(t *testing.T) {
	if os.Getenv("TEC_NODE_DIR") == "" {
		t.Skip("this starts a kubelet, so it needs the suite's own cluster")
	}
	s, nodes, debian := newInstall(t), newNodes(t, 2), fixture.Debian()
	worker, other := nodes[0], nodes[1]
	broker, register, akRegister := s.balance(component.Broker), s.balance(component.Register), s.balance(component.AKRegister)
	machines, stop := map[*harness.Node]string{}, func() {}
	t.Cleanup(func() { stop() })
	up := func(n *harness.Node, kernel []byte, volume fixture.Digest) {
		s.boot(n, kernel)
		s.must(n.LeaveInitramfs(s.Context(), volume))
	}
	agent := func(n *harness.Node, args ...string) error {
		_, err := harness.Run(s.Context(), n.Env, nil, n.Agent(), args...)
		return err
	}
	refused := func(n *harness.Node, name, words string) {
		s.Helper()
		s.await(func() error {
			err := agent(n, "kubelet-credential", "--node", name)
			if err == nil {
				s.Fatal("it got a certificate")
			} else if strings.Contains(err.Error(), words) {
				return nil
			}
			return err
		})
	}
	start := func() {
		kubelet := s.startWorker(worker.Dir, worker.Env[1:], "--hostname-override=worker", "--kubeconfig="+filepath.Join(worker.Dir, "kubelet.conf"))
		beating := must(harness.StartProcess(filepath.Join(worker.Dir, "heartbeat.log"), worker.Env, worker.Agent(), "heartbeat"))
		stop = func() { kubelet.Kill(); beating.Kill() }
	}

	s.step("install", func() {
		s.shell("kubectl label node localhost node-role.kubernetes.io/control-plane=\n" + kubeadmBindings)
		s.write("values.yaml", fmt.Appendf(nil, `
cluster:
  create: true
  spec:
    serviceType: NodePort
    publicTrusteeAddr: %q
    publicRegisterServerAddr: %q
    publicAttestationKeyRegisterAddr: %q
    recovery: {recipients: [%s]}
    nodes: {heartbeatSeconds: 5, apiServer: "https://127.0.0.1:6443", addressRanges: [10.244.0.0/24]}
operator: {args: [--measure=job]}
`, broker, register, akRegister, must(age.GenerateX25519Identity()).Recipient()))
		s.follow("install.md", "With Helm")
		s.follow("joining.md", "Turn it on")
		s.follow("joining.md", "Enforce it")
		s.shell(`kubectl -n "$NAMESPACE" wait tecluster --all --for=condition=NodesAttested --timeout=4m
			kubectl -n "$NAMESPACE" wait tecluster --all --for=condition=Installed --timeout=4m
			kubectl -n "$NAMESPACE" wait deployment/trustee-deployment deployment/trusted-cluster-operator --for=jsonpath={.spec.template.spec.affinity} --timeout=4m`)
		s.awaitRollout()
		for _, address := range []string{broker, register, akRegister} {
			s.awaitAnswer(address)
		}
	})
	image := push("os:joining", debian.Image(debian.Kernel))
	s.step("enrol", func() {
		s.shell(`tec approve -n "$NAMESPACE" --name os ` + image)
		for _, n := range nodes {
			s.boot(n, debian.Kernel)
			enrolment := s.enrol()
			s.must(retrying(n).Provision(s.Context(), enrolment.RawConfig))
			s.await(func() error { return n.ReportVolume(s.Context()) })
			machines[n] = enrolment.ID
			up(n, debian.Kernel, n.Volume())
		}
	})
	s.step("a join token is not enough", func() {
		refused(worker, "worker", "Nobody vouches")
		for _, id := range machines {
			s.shell(`tec approve -n "$NAMESPACE" --yes --join ` + id)
		}
	})
	s.step("a kubelet joins with no token, and runs a pod that selects attested nodes", func() {
		s.await(func() error { return agent(worker, "kubeconfig", "--node", "worker", worker.Dir) })
		start()
		s.awaitWorker("Ready and untainted", func(n *corev1.Node) bool { return isReady(n) && len(n.Spec.Taints) == 0 })
		s.runAttestedPod("first")
		s.await(func() error {
			_, err := s.try(`kubectl get csr | grep 'kubelet-serving .*system:node:worker .*Approved,Issued'`)
			return err
		})
	})
	s.check("a kubelet cannot label itself, or lift a taint", func() {
		s.asWorkerFails(worker, "label node worker --overwrite "+v1alpha1.NodeStateLabel+"=unlocked", "not allowed to modify labels")
		s.asWorkerFails(worker, "taint node worker a=b:NoSchedule", "not allowed to modify taints")
	})
	s.check("a valid bootstrap token gets no certificate", s.tryBootstrapToken)
	s.check("nor does another Machine's name, another volume, or another kernel", func() {
		refused(other, "worker", "another Machine's")
		up(other, debian.Kernel, fixture.Sum("a stranger's volume"))
		refused(other, "other", "PCR 15")
		up(other, debian.OtherKernel, other.Volume())
		refused(other, "other", "in no approved image")
	})
	s.step("a withdrawn image taints, and approving it again clears that", func() {
		began := time.Now()
		s.shell(`tec revoke -n "$NAMESPACE" --yes os`)
		s.awaitWorker("tainted", func(n *corev1.Node) bool { return len(n.Spec.Taints) > 0 && n.Labels[v1alpha1.AttestedLabel] == "" })
		s.Logf("from the command to the taint: %s", time.Since(began))
		s.shell(`tec approve -n "$NAMESPACE" --name os ` + image)
		s.awaitWorker("cleared", func(n *corev1.Node) bool {
			return len(n.Spec.Taints) == 0 && n.Labels[v1alpha1.AttestedLabel] == "true"
		})
	})
	s.step("a cold start with every certificate expired", func() {
		stop()
		s.shell(`kubectl -n workloads delete pod first --force
			kubectl -n "$NAMESPACE" scale deployment --all --replicas=0; kubectl -n "$NAMESPACE" wait pod -l app --for=delete --timeout=4m`)
		time.Sleep(certificateLife)
		s.asWorkerFails(worker, "get node worker", "the kubelet has no certificate")
		start()
		s.shell(`kubectl -n "$NAMESPACE" scale deployment --all --replicas=1`)
		s.runAttestedPod("second")
	})
	s.check("a kubelet cannot register again untainted", func() {
		stop()
		s.shell(`kubectl delete node worker; kubectl delete pods -A --field-selector spec.nodeName=worker --force`)
		s.asWorkerFails(worker, `create -f - <<<'{"apiVersion":"v1","kind":"Node","metadata":{"name":"worker"}}'`, "must start with the taint")
	})
	s.step("full uninstall", func() {
		s.uninstall()
		if left := s.shell(`kubectl get nodes,validatingadmissionpolicies,clusterroles -o yaml | grep 'tec-nodes\|tec\.node-restriction\|/unattested' || true`); left != "" {
			s.Errorf("left behind: %s", left)
		}
	})
}

// kubeadmBindings have the controller manager approve a bootstrap token's request, and a kubelet's renewal.
const kubeadmBindings = `
kubectl create clusterrolebinding bootstrap --clusterrole=system:node-bootstrapper --group=system:bootstrappers
kubectl create clusterrolebinding approve --clusterrole=system:certificates.k8s.io:certificatesigningrequests:nodeclient --group=system:bootstrappers
kubectl create clusterrolebinding renew --clusterrole=system:certificates.k8s.io:certificatesigningrequests:selfnodeclient --group=system:nodes`

func (s *site) startWorker(dir string, env []string, flags ...string) *harness.Process {
	log := filepath.Join(os.Getenv("TEC_NODE_DIR"), "log", fmt.Sprint("worker-", time.Now().Unix(), ".log"))
	return must(harness.StartProcess(log, env, filepath.Join(fixture.Root(), "test/cluster/worker.sh"), append([]string{dir}, flags...)...))
}

func isReady(n *corev1.Node) bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func (s *site) awaitWorker(what string, ok func(*corev1.Node) bool) {
	s.Helper()
	s.await(func() error {
		var n corev1.Node
		if err := api.Get(s.Context(), client.ObjectKey{Name: "worker"}, &n); err != nil || !ok(&n) {
			return errors.Join(err, fmt.Errorf("the worker is not %s: %v %v %v", what, n.Labels, n.Spec.Taints, n.Status.Conditions))
		}
		return nil
	})
}

// runAttestedPod needs the host's network, since the two kubelets would share the pods' addresses.
func (s *site) runAttestedPod(name string) {
	s.Helper()
	s.shell(fmt.Sprintf(`kubectl create namespace workloads --dry-run=client -o yaml | kubectl apply -f -
		kubectl -n workloads wait serviceaccount/default --for=create --timeout=1m
		kubectl -n workloads run %[1]s --image=%[2]s/pause --overrides='{"spec":{"hostNetwork":true,"nodeSelector":{%[3]q:"true"}}}'
		kubectl -n workloads wait pod/%[1]s --for=condition=Ready --timeout=4m
		[ "$(kubectl -n workloads get pod %[1]s -o jsonpath={.spec.nodeName})" = worker ]`, name, registry, v1alpha1.AttestedLabel))
}

func (s *site) asWorkerFails(n *harness.Node, arguments, words string) {
	s.Helper()
	s.await(func() error {
		_, err := s.try(fmt.Sprintf("%s kubectl --kubeconfig %s/kubelet.conf %s", strings.Join(n.Env[1:], " "), n.Dir, arguments))
		if err == nil {
			s.Fatal("this succeeded:", arguments)
		} else if strings.Contains(err.Error(), words) {
			return nil
		}
		return err
	})
}

// tryBootstrapToken has a token ask as a kubelet does. One in the group for emergencies shows that only our policy is in the way.
func (s *site) tryBootstrapToken() {
	ask := func(id, group string) {
		s.shell(fmt.Sprintf(`kubectl -n kube-system create secret generic bootstrap-token-%[1]s --type=bootstrap.kubernetes.io/token --from-literal=token-id=%[1]s \
			--from-literal=token-secret=0123456789abcdef --from-literal=usage-bootstrap-authentication=true --from-literal=auth-extra-groups=%[2]s
			request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout %[1]s.key -subj /O=system:nodes/CN=system:node:%[1]s | base64 -w0)
			until kubectl --token=%[1]s.0123456789abcdef create --validate=false -f - <<<'{"apiVersion":"certificates.k8s.io/v1","kind":"CertificateSigningRequest","metadata":{"name":"%[1]s"},
				"spec":{"signerName":"kubernetes.io/kube-apiserver-client-kubelet","usages":["digital signature","client auth"],"request":"'$request'"}}'; do sleep 1; done`, id, group))
	}
	ask("common", "system:bootstrappers:kubeadm:default-node-token")
	ask("urgent", v1alpha1.ExemptGroup)
	s.shell(`kubectl wait csr/urgent --for=jsonpath={.status.certificate} --timeout=4m
		until grep -q 'common.*Only tec-operator approves' "$TEC_NODE_DIR/log/kube-controller-manager.log"; do sleep 1; done
		[ -z "$(kubectl get csr common -o jsonpath={.status.conditions})" ]`)
}
