package images_test

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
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

func TestTheBrokersPodsGetTheOperatorsProxyFromASecret(t *testing.T) {
	e := e2e.NewEnv(t)
	e.Create(e.NewCluster())
	// variables runs an operator with those until the broker's template has changed, and gives what its pods would get.
	template := corev1.PodTemplateSpec{}
	variables := func(env ...string) (got []string) {
		operator := fixture.Must(harness.StartProcess(filepath.Join(t.TempDir(), "log"), env,
			filepath.Join(e2e.Installed(), "tec"), "operator", "--leader-elect=false", "--kubeconfig", e2e.Plane.Kubeconfig, "-n", e.Namespace))
		defer operator.Kill()
		broker := e.Deployment(component.Broker.Deployment)
		e.Await(func() error {
			broker = e.Deployment(broker.Name)
			return cmp.Or(e.Read(broker), e2e.Unless(!reflect.DeepEqual(broker.Spec.Template, template), "the pods are not rolled"))
		})
		if template = broker.Spec.Template; strings.Contains(fmt.Sprint(e2e.List(e, &appsv1.DeploymentList{})), "hunter") {
			t.Fatal("a Deployment shows the password")
		}
		for _, server := range component.Servers {
			d := e.Deployment(server.Deployment)
			e.Await(func() error { return e.Read(d) })
			if from := d.Spec.Template.Spec.Containers[0].EnvFrom; from != nil && server != component.Broker {
				t.Errorf("%s has %v", server.Command, from)
			}
		}
		for _, from := range template.Spec.Containers[0].EnvFrom {
			for name, value := range e2e.Get(e, e.Secret(from.SecretRef.Name)).Data {
				got = append(got, name+"="+string(value))
			}
		}
		return slices.Sorted(slices.Values(got))
	}
	proxy := func(password string) string {
		return "HTTPS_PROXY=http://me:" + password + "@" + harness.Address(e.Host, 1)
	}
	for _, want := range [][]string{{proxy("hunter$(2)"), "no_proxy=.svc,127.0.0.0/8"}, {proxy("hunter3")}, nil} {
		if got := variables(want...); !slices.Equal(got, want) {
			t.Fatalf("the broker gets %q, not %q", got, want)
		}
	}
	e.AwaitGone(e.Secret(component.ProxySecret))
}
