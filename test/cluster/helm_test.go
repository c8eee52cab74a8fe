//go:build cluster

package cluster

import (
	"bytes"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestHelm(t *testing.T) {
	s, nodes, debian := newInstall(t), newNodes(t, 3), fixture.Debian()
	broker, register, akRegister := s.balance(component.Broker), s.balance(component.Register), s.balance(component.AKRegister)
	awaitServers := func() {
		s.awaitRollout()
		for _, address := range []string{broker, register, akRegister} {
			s.awaitAnswer(address)
		}
	}
	recipient := must(age.GenerateX25519Identity()).Recipient()
	values := func(measure string, requireLog bool) []byte {
		return fmt.Appendf(nil, `
cluster:
  create: true
  spec:
    serviceType: NodePort
    publicTrusteeAddr: %q
    publicRegisterServerAddr: %q
    publicAttestationKeyRegisterAddr: %q
    bootPolicy: {requireEventLog: %t}
    recovery: {recipients: [%s], url: "file:///backups"}
backups: {volume: {emptyDir: {}}}
operator: {args: [--measure=%s]}
registry: {caBundle: %q}
`, broker, register, akRegister, requireLog, recipient, measure, typedCertificate())
	}

	// The first release's CRDs differ from the second's, by this short name.
	definitions := filepath.Join("deploy", "helm", "tec-operator", "templates", "generated", "crds.yaml")
	current := must(os.ReadFile(filepath.Join(s.dir, definitions)))
	shortName := func() string {
		return s.shell(`kubectl get crd trustedexecutionclusters.trusted-execution-clusters.io -o 'jsonpath={.spec.names.shortNames[0]}'`)
	}

	s.step("install", func() {
		s.write(definitions, bytes.Replace(current, []byte("- tecluster\n"), []byte("- earlier\n"), 1))
		s.write("values.yaml", values("job", false))
		s.follow("install.md", "With Helm")
		awaitServers()
	})
	s.check("the namespace admits only restricted pods", s.checkPodSecurity)
	s.check("roles", s.checkRoles)
	s.check("policies fit the pods", s.checkPolicies)
	s.step("a Job measures an image", func() {
		if pod := s.approve("os-1", debian.Kernel); pod == nil {
			s.Fatal("no pod mounted the image")
		} else {
			s.checkIsolated(pod)
		}
	})
	s.step("nodes enrol and unlock through the Services", func() {
		for _, node := range nodes {
			s.boot(node, debian.Kernel)
			s.must(retrying(node).Provision(s.Context(), s.enrol().RawConfig))
			s.boot(node, debian.Kernel)
		}
		s.unlockAll(nodes)
	})
	keys := s.diskKeys()
	sameKeys := func() {
		if now := s.diskKeys(); len(now) != len(nodes) || !maps.Equal(now, keys) {
			s.Fatalf("the %d nodes' keys were %v, and are now %v", len(nodes), keys, now)
		}
	}
	s.step("another kernel is refused", func() {
		s.boot(nodes[0], debian.OtherKernel)
		s.awaitRefusal(nodes[0])
		s.boot(nodes[0], debian.Kernel)
	})
	s.check("backups go to the chart's volume", func() {
		s.shell(`kubectl -n "$NAMESPACE" wait trustedexecutionclusters --all --for=condition=BackedUp --timeout=2m`)
	})
	s.check("alerts and dashboard use metrics that are served", s.checkMetrics)
	s.check("IPv6", func() {
		hosts := slices.DeleteFunc(hostAddresses(s.Context()), netip.Addr.Is4)
		if len(hosts) == 0 {
			s.Skip("the cluster has no IPv6")
		}
		for _, server := range component.Servers {
			s.awaitAnswer(must(s.nodePort(s.Context(), hosts[0], server)))
		}
	})
	s.step("a broker crashes during unlocks", func() {
		if _, err := os.Stat("/run/tec-sandbox"); err != nil {
			s.Skip("only on a node of its own can the suite signal a pod's process")
		}
		s.unlockThroughout(nodes, func() {
			s.crash(s.pods(client.MatchingLabels{"app": component.Broker.App})[0])
			s.awaitRollout()
		})
	})
	s.step("a broker pod is deleted during unlocks", func() {
		s.unlockThroughout(nodes, func() {
			victim := s.pods(client.MatchingLabels{"app": component.Broker.App})[0]
			s.must(api.Delete(s.Context(), &victim, client.GracePeriodSeconds(0)))
			s.awaitRollout()
		})
	})
	s.step("upgrade during unlocks", func() {
		before := shortName()
		s.publish("second")
		s.write(definitions, current)
		s.write("values.yaml", values("auto", true))
		s.unlockThroughout(nodes[:1], func() {
			s.follow("install.md", "Upgrade")
			awaitServers()
		})
		if after := shortName(); after == before {
			s.Errorf("the CRD was not upgraded: its short name is still %s", after)
		}
		if got := s.shell(`kubectl -n "$NAMESPACE" get tecluster -o 'jsonpath={..spec.bootPolicy.requireEventLog}'`); got != "true" {
			s.Errorf("the cluster object was not upgraded: requireEventLog is %q", got)
		}
		sameKeys()
	})
	s.step("an update of the operating system", func() {
		s.Logf("measured by a Job: %t", s.approve("os-2", debian.OtherKernel) != nil)
		s.boot(nodes[0], debian.OtherKernel)
		s.await(func() error { return nodes[0].Unlock(s.Context(), nodes[0].Disk) })
	})
	s.step("helm uninstall strands no node", func() {
		s.follow("uninstall.md", "Remove the operator, and keep the keys")
		s.await(func() error {
			if pods := s.pods(client.MatchingLabels{"app": component.OperatorName}); len(pods) > 0 {
				return fmt.Errorf("%s still runs", pods[0].Name)
			}
			return nil
		})
		// New pods need the account and its role, where old ones could live off their cache.
		s.shell(`kubectl -n "$NAMESPACE" delete pods -l app=kbs
			kubectl -n "$NAMESPACE" wait pods -l app=kbs --for=condition=Ready --timeout=4m`)
		s.awaitAnswer(broker)
		s.unlockAll(nodes)
		sameKeys()
	})
	s.step("revoking needs no operator", func() {
		s.shell(`kubectl -n "$NAMESPACE" delete approvedimage os-2 --wait=false`)
		s.awaitRefusal(nodes[0])
		s.boot(nodes[0], debian.Kernel)
	})
	s.step("a new install takes it all up", func() {
		s.follow("install.md", "With Helm")
		awaitServers()
		s.shell(`kubectl -n "$NAMESPACE" wait --for=delete approvedimage/os-2 --timeout=4m`)
		s.unlockAll(nodes)
		sameKeys()
	})
	s.step("full uninstall", s.uninstall)
}

// typedCertificate is a CA bundle as Windows saves one.
func typedCertificate() string {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	plain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return "\ufeff" + strings.ReplaceAll(string(plain), "\n", "\r\n")
}

// approve has an administrator approve an image of the kernel. It returns the pod
// that mounted it, if there was one, once its Job has gone.
func (s *site) approve(name string, kernel []byte) *corev1.Pod {
	image := fixture.Debian().Image(kernel)
	watch := must(clientset.CoreV1().Pods(s.namespace).Watch(s.Context(), metav1.ListOptions{LabelSelector: "app=" + component.Measure}))
	found := make(chan *corev1.Pod)
	go func() {
		var mounted *corev1.Pod
		for event := range watch.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && pod.Status.Phase == corev1.PodSucceeded && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
				return v.Image != nil && strings.HasSuffix(v.Image.Reference, must(image.Digest()).String())
			}) {
				mounted = pod
			}
		}
		found <- mounted
	}()
	s.Log(s.shell("tec approve --name " + name + " " + s.as("tec-admin") + push("os:"+name, image)))
	s.await(func() error {
		var jobs batchv1.JobList
		s.list(&jobs)
		if left := len(jobs.Items) + len(s.pods(client.MatchingLabels{"app": component.Measure})); left > 0 {
			return fmt.Errorf("%d Jobs and pods are left", left)
		}
		return nil
	})
	watch.Stop()
	return <-found
}

// diskKeys tells each key's Secret from any other, without showing the key.
func (s *site) diskKeys() map[string]string {
	var secrets corev1.SecretList
	s.list(&secrets, client.MatchingLabels{v1alpha1.RoleLabel: string(v1alpha1.RoleDiskKey)})
	keys := map[string]string{}
	for _, secret := range secrets.Items {
		keys[secret.Name] = fmt.Sprintf("%s %.6x", secret.UID, sha256.Sum256(secret.Data["root"]))
	}
	return keys
}
