package images_test

import (
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/controller/approvedimage"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// The Job controller here is real, and there is no kubelet: a test runs the pod's
// command itself, and reports as a kubelet would. make test-cluster runs real pods.

func measuring(mode approvedimage.Mode) func(*controller.Options) {
	return func(o *controller.Options) { o.Measure = mode }
}

func awaitPod(e *e2e.Env) (pod *corev1.Pod) {
	e.Helper()
	e.Await(func() error {
		for _, p := range e2e.List(e, &corev1.PodList{}).Items {
			if p.DeletionTimestamp == nil && p.Status.Phase == corev1.PodPending {
				pod = &p
				return nil
			}
		}
		return errors.New("there is no new pod")
	})
	return pod
}

func reportPod(e *e2e.Env, pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) {
	e.Helper()
	e.Await(func() error {
		e2e.Get(e, pod).Status.Phase = phase
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: state}}
		return e2e.Plane.Client.Status().Update(e.Context(), pod)
	})
}

// runPod runs the pod's command on a directory with these files in it. The closed paths are not its to read.
func runPod(e *e2e.Env, pod *corev1.Pod, files map[string][]byte, closed ...string) {
	e.Helper()
	dir := e.TempDir()
	for name, content := range files {
		e.Must(errors.Join(os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o700), os.WriteFile(filepath.Join(dir, name), content, 0o600)))
	}
	for _, name := range closed {
		e.Must(os.Chmod(filepath.Join(dir, name), 0))
		e.Cleanup(func() { e.Must(os.Chmod(filepath.Join(dir, name), 0o700)) })
	}
	result := filepath.Join(e.TempDir(), "termination-log")
	command := slices.Concat([]string{filepath.Join(e2e.Installed(), "tec")}, pod.Spec.Containers[0].Args, []string{"--rootfs", dir, "--result", result})
	if os.Geteuid() == 0 {
		command = append([]string{"setpriv", "--bounding-set=-all", "--inh-caps=-all"}, command...) // as the pod drops them
	}
	_, err := harness.Run(e.Context(), nil, nil, command[0], command[1:]...)
	end, phase := &corev1.ContainerStateTerminated{Message: string(fixture.Must(os.ReadFile(result)))}, corev1.PodSucceeded
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		end.ExitCode, phase = int32(failed.ExitCode()), corev1.PodFailed
	}
	reportPod(e, pod, phase, corev1.ContainerState{Terminated: end})
}

func awaitNoJob(e *e2e.Env) {
	e.Helper()
	e.Await(func() error {
		return e2e.Unless(len(e2e.List(e, &batchv1.JobList{}).Items)+len(e2e.List(e, &corev1.PodList{}).Items) == 0, "a Job or its pod is left")
	})
}

func debianFiles() map[string][]byte {
	d := fixture.Debian()
	return map[string][]byte{fixture.ShimPath: d.Shim, fixture.GRUBPath: d.GRUB, fixture.KernelPath: d.Kernel, fixture.InitramfsPath: fixture.Initramfs(d.Kernel)}
}

func TestJobMeasuresWhatTheOperatorCannotReach(t *testing.T) {
	e := e2e.NewInstall(t, measuring(approvedimage.Auto))
	e.Approve("reachable", e2e.Labelled(e2e.GoodBoot))
	awaitNoJob(e)
	image := e.Image("far", harness.Address(e.Host, 1)+"/os@sha256:"+e2e.GoodBoot.PCR(4).String())
	e.Create(image)
	pod := awaitPod(e)
	if s := pod.Spec; *s.AutomountServiceAccountToken || len(s.Volumes) != 1 || s.Volumes[0].Image.Reference != image.Spec.Image {
		t.Fatalf("%+v", s)
	}
	e.AwaitControlled(image, e2e.Get(e, &batchv1.Job{ObjectMeta: e.Meta(pod.OwnerReferences[0].Name)}))
	reportPod(e, pod, corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "the kubelet's words"}})
	e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonPodPending, "ErrImagePull: the kubelet's words")
	reportPod(e, pod, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
	e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonComputing, pod.Name)
	runPod(e, pod, debianFiles())
	e.AwaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.Unlocks(e.Enrol().Logged(e2e.DebianLog()))
	awaitNoJob(e)
	e.Settle()
}

func TestIsolatedOperatorTouchesNoRegistryAndShowsItsPodsFailures(t *testing.T) {
	e := e2e.NewEnv(t)
	watched := fixture.StartRegistry()
	t.Cleanup(watched.Close)
	var requests atomic.Int32
	watched.Intercept(func(http.ResponseWriter, *http.Request) bool { requests.Add(1); return false })
	e.StartOperator(measuring(approvedimage.InJob))
	reference := watched.Host() + "/os@sha256:" + e2e.GoodBoot.PCR(4).String()

	empty := e.Image("empty", reference)
	e.Create(empty)
	runPod(e, awaitPod(e), nil)
	e.AwaitReason(empty, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "cannot be approved", "no kernel at")
	awaitNoJob(e)

	killed := e.Image("killed", reference)
	e.Create(killed)
	reportPod(e, awaitPod(e), corev1.PodFailed, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}})
	e.AwaitReason(killed, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "trying again", "137: OOMKilled")
	if awaitNoJob(e); requests.Load() > 0 {
		t.Error("the operator asked the registry")
	}
}

func TestJobOfADeletedImageApprovesNothing(t *testing.T) {
	e := e2e.NewEnv(t)
	e.StartOperator(measuring(approvedimage.InJob))
	first := e.Image("os", e2e.Registry.Host()+"/os@sha256:"+e2e.GoodBoot.PCR(4).String())
	e.Create(first)
	pod := awaitPod(e)
	e.Patch(&batchv1.Job{ObjectMeta: e.Meta(pod.OwnerReferences[0].Name)}, `{"metadata":{"finalizers":["example.org/runs-on"]}}`)
	e.Delete(first)
	e.AwaitGone(first)
	second := e.Image("os", e2e.Registry.Host()+"/os@sha256:"+e2e.GoodBoot.PCR(14).String())
	e.Create(second)
	runPod(e, pod, debianFiles())
	e.AwaitReason(second, v1alpha1.Committed, v1alpha1.ReasonPodPending)
	if e.Settle(); e2e.Get(e, second).Status.Measurements != nil {
		t.Fatal("another image's result was taken")
	}
}
