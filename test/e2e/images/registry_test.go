package images_test

import (
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller/approvedimage"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// answering starts a registry that gives every request that status, and returns a reference to an image in it.
func answering(t *testing.T, status int, retryAfter string, requests *atomic.Int32) string {
	t.Helper()
	r := fixture.StartRegistry()
	t.Cleanup(r.Close)
	r.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		requests.Add(1)
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(status)
		return true
	})
	return r.Host() + "/os@sha256:" + e2e.GoodBoot.PCR(4).String()
}

func TestARegistryThatAsksForAWaitIsLeftAloneForEveryImage(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator(measuring(approvedimage.Auto))
	var requests atomic.Int32
	reference := answering(t, http.StatusTooManyRequests, "3600", &requests)
	for _, name := range []string{"first", "second"} {
		image := e.Image(name, reference)
		e.Create(image)
		e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "answered 429", "wait until")
	}
	if awaitNoJob(e); requests.Load() != 1 {
		t.Errorf("it was asked %d times", requests.Load())
	}
}

func TestJobMeasuresWhatOnlyTheNodesHaveCredentialsFor(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator(measuring(approvedimage.Auto))
	for name, status := range map[string]int{"unauthorized": http.StatusUnauthorized, "forbidden": http.StatusForbidden} {
		image := e.Image(name, answering(t, status, "", &atomic.Int32{}))
		e.Create(image)
		pod := awaitPod(e)
		e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonPodPending, pod.Name, http.StatusText(status))
		runPod(e, pod, map[string][]byte{fixture.UKIPath: fixture.UKI("257", fixture.Sections("linux", "initrd")...)})
		e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
		awaitNoJob(e)
	}
}

func TestJobThatMayNotReadABootFileSaysWhatToDo(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator(measuring(approvedimage.InJob))
	for name, closed := range map[string]string{"file": fixture.InitramfsPath, "folder": filepath.Dir(fixture.ShimPath)} {
		image := e.Image(name, e2e.Registry.Host()+"/os@sha256:"+e2e.GoodBoot.PCR(4).String())
		e.Create(image)
		d := fixture.Debian()
		runPod(e, awaitPod(e), map[string][]byte{fixture.ShimPath: d.Shim, fixture.GRUBPath: d.GRUB, fixture.KernelPath: d.Shim, fixture.InitramfsPath: nil}, closed)
		e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "only root may read /"+closed+",", "spec.imagePullSecrets", "chmod")
		awaitNoJob(e)
	}
}

func TestTheBrokersPodsGetTheOperatorsProxy(t *testing.T) {
	e := e2e.NewEnv(t)
	want := []corev1.EnvVar{{Name: "HTTPS_PROXY", Value: "http://" + harness.Address(e.Host, 1)}, {Name: "no_proxy", Value: ".svc,127.0.0.0/8"}}
	operator := fixture.Must(harness.StartProcess(filepath.Join(t.TempDir(), "log"), []string{want[0].Name + "=" + want[0].Value, want[1].Name + "=" + want[1].Value},
		filepath.Join(e2e.Installed(), "tec"), "operator", "--leader-elect=false", "--kubeconfig", e2e.Plane.Kubeconfig, "-n", e.Namespace))
	t.Cleanup(operator.Kill)
	e.Create(e.NewCluster())
	for _, server := range component.Servers {
		d := e.Deployment(server.Deployment)
		e.Await(func() error { return e.Read(d) })
		for _, variable := range want {
			if env := d.Spec.Template.Spec.Containers[0].Env; slices.Contains(env, variable) != (server == component.Broker) {
				t.Errorf("%s has %v", server.Command, env)
			}
		}
	}
}
