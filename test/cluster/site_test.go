//go:build cluster

package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// patience ends a step that hangs. It is far more than any needs.
const patience = 5 * time.Minute

// site is one installation, and the shell of the person who makes it.
type site struct {
	*testing.T
	namespace string
	// dir is the working directory. It has the archive's deploy/ in it.
	dir string
	// tag is that of the image to install.
	tag string
}

func newSite(t *testing.T) *site {
	s := &site{T: t, namespace: "tec-test-" + strings.ToLower(rand.Text()[:5]), dir: t.TempDir()}
	fixture.Check(os.CopyFS(filepath.Join(s.dir, "deploy"), os.DirFS(filepath.Join(release, "deploy"))))
	return s
}

// newInstall is a site that is about to install, on a cluster that has no installation.
func newInstall(t *testing.T) *site {
	if found := must(definitions(t.Context())); len(found) > 0 {
		t.Fatalf("the cluster has %s already. This test would delete it, and every disk key with it", found[0])
	}
	s := newSite(t)
	s.publish("first")
	s.follow("install.md", "Make the namespace")
	return s
}

// publish pushes the release's image under a tag, for the next install or upgrade.
func (s *site) publish(tag string) { s.tag = tag; push("tec-operator:"+tag, releaseImage) }

func (s *site) image() string { return registry + "/tec-operator:" + s.tag }

// step is a subtest that the later ones depend on.
func (s *site) step(name string, do func()) {
	if !s.check(name, do) {
		s.FailNow()
	}
}

// check is a subtest that they do not.
func (s *site) check(name string, do func()) bool {
	parent := s.T
	defer func() { s.T = parent }()
	return parent.Run(name, func(t *testing.T) {
		s.T = t
		defer func() {
			if t.Failed() {
				out, _ := s.try(`kubectl -n "$NAMESPACE" get pods,jobs,services,events; tec status -n "$NAMESPACE" || true
					kubectl -n "$NAMESPACE" logs -l app --prefix --tail=8`)
				t.Log(out)
			}
		}()
		do()
	})
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) await(check func() error) {
	s.Helper()
	harness.Patience(patience).Await(s.T, check)
}

// try runs commands with the variables that the docs have the reader set.
func (s *site) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	env := []string{"NAMESPACE=" + s.namespace, "REPOSITORY=" + registry + "/tec-operator", "TAG=" + s.tag}
	out, err := harness.Run(ctx, env, nil, "bash", "-euo", "pipefail", "-c", "cd \"$0\"\n"+script, s.dir)
	return string(out), err
}

func (s *site) shell(script string) string {
	s.Helper()
	out, err := s.try(script)
	if err != nil {
		s.Fatalf("%s\n%s%v", script, out, err)
	}
	return out
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// follow runs the first block of commands under a heading of the archive's docs.
func (s *site) follow(page, heading string) {
	s.Helper()
	_, section, _ := strings.Cut(string(must(os.ReadFile(filepath.Join(release, "docs", page)))), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	block := shellBlock.FindStringSubmatch(section)
	if block == nil {
		s.Fatalf("%s has no commands under %q", page, heading)
	}
	s.shell(block[1])
}

func (s *site) write(name string, content []byte) {
	s.must(os.WriteFile(filepath.Join(s.dir, name), content, 0o600))
}

func (s *site) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: s.namespace, Name: name}
}

func (s *site) list(into client.ObjectList, options ...client.ListOption) {
	s.Helper()
	s.must(api.List(s.Context(), into, append(options, client.InNamespace(s.namespace))...))
}

func (s *site) pods(options ...client.ListOption) []corev1.Pod {
	var pods corev1.PodList
	s.list(&pods, options...)
	return pods.Items
}

// awaitRollout waits until the operator and the servers have only ready pods of the current image.
func (s *site) awaitRollout() {
	s.Helper()
	replicas := map[string]int32{component.OperatorName: 1}
	for _, server := range component.Servers {
		replicas[server.Deployment] = server.Replicas
	}
	for name, want := range replicas {
		s.await(func() error {
			var d appsv1.Deployment
			if err := api.Get(s.Context(), s.key(name), &d); err != nil {
				return err
			}
			pods := s.pods(client.MatchingLabels(d.Spec.Selector.MatchLabels))
			for _, pod := range pods {
				if pod.Spec.Containers[0].Image != s.image() || pod.DeletionTimestamp != nil || !ready(pod) {
					return fmt.Errorf("%s, of %s, is not a ready pod of %s", pod.Name, pod.Spec.Containers[0].Image, s.image())
				}
			}
			if len(pods) != int(want) {
				return fmt.Errorf("%s has %d pods, not %d", name, len(pods), want)
			}
			return nil
		})
	}
}

// crash sends SIGKILL to a pod's process, and waits for the kubelet to start another.
// Unlike a deletion, that leaves the Service sending to it for a while.
func (s *site) crash(pod corev1.Pod) {
	before := pod.Status.ContainerStatuses[0]
	id := strings.TrimPrefix(before.ContainerID, "containerd://")
	pid := must(os.ReadFile(filepath.Join("/run/containerd/io.containerd.runtime.v2.task/k8s.io", id, "init.pid")))
	s.must(syscall.Kill(must(strconv.Atoi(string(pid))), syscall.SIGKILL))
	s.await(func() error {
		s.must(api.Get(s.Context(), s.key(pod.Name), &pod))
		if pod.Status.ContainerStatuses[0].RestartCount == before.RestartCount {
			return fmt.Errorf("%s has not restarted", pod.Name)
		}
		return nil
	})
}

func ready(pod corev1.Pod) bool {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c.Status == corev1.ConditionTrue
		}
	}
	return false
}

// uninstall follows the docs, and looks for what is left before the namespace takes it away.
func (s *site) uninstall() {
	s.follow("uninstall.md", "Remove everything")
	if left := must(definitions(s.Context())); len(left) > 0 {
		s.Errorf("left behind: %s", left)
	}
	kinds := strings.Fields(s.shell(`kubectl api-resources --namespaced --verbs=list -o name | grep -v '^events\b\|metrics.k8s.io'`))
	s.await(func() error {
		var left []string
		for name := range strings.FieldsSeq(s.shell(`kubectl -n "$NAMESPACE" get -o name ` + strings.Join(kinds, ","))) {
			// Kubernetes puts these in every namespace.
			if name != "serviceaccount/default" && name != "configmap/kube-root-ca.crt" {
				left = append(left, name)
			}
		}
		if len(left) > 0 {
			time.Sleep(2 * time.Second)
			return fmt.Errorf("left behind: %s", left)
		}
		return nil
	})
	s.shell(`kubectl delete namespace "$NAMESPACE"`)
}
