package e2e

import (
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/controller"
	"github.com/tecoperator/tec-operator/internal/controller/approvedimage"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// The Job controller here is real, and there is no kubelet: a test runs the pod's
// command itself, and reports as a kubelet would. make test-cluster runs real pods.

func measuring(mode approvedimage.Mode) func(*controller.Options) {
	return func(o *controller.Options) { o.Measure = mode }
}

func (e *env) awaitPod() (pod *corev1.Pod) {
	e.Helper()
	e.await(func() error {
		for _, p := range list(e, &corev1.PodList{}).Items {
			if p.DeletionTimestamp == nil && p.Status.Phase == corev1.PodPending {
				pod = &p
				return nil
			}
		}
		return errors.New("there is no new pod")
	})
	return pod
}

func (e *env) reportPod(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) {
	e.Helper()
	e.await(func() error {
		get(e, pod).Status.Phase = phase
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: state}}
		return cp.Client.Status().Update(e.ctx, pod)
	})
}

// runPod runs the pod's command on a directory with these files in it.
func (e *env) runPod(pod *corev1.Pod, files map[string][]byte) {
	e.Helper()
	dir := e.TempDir()
	for name, content := range files {
		e.must(errors.Join(os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o700), os.WriteFile(filepath.Join(dir, name), content, 0o600)))
	}
	result := filepath.Join(e.TempDir(), "termination-log")
	_, err := harness.Run(e.ctx, nil, nil, filepath.Join(installed(), "tec"), append(pod.Spec.Containers[0].Args, "--rootfs", dir, "--result", result)...)
	end, phase := &corev1.ContainerStateTerminated{Message: string(must(os.ReadFile(result)))}, corev1.PodSucceeded
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		end.ExitCode, phase = int32(failed.ExitCode()), corev1.PodFailed
	}
	e.reportPod(pod, phase, corev1.ContainerState{Terminated: end})
}

func (e *env) awaitNoJob() {
	e.Helper()
	e.await(func() error {
		return unless(len(list(e, &batchv1.JobList{}).Items)+len(list(e, &corev1.PodList{}).Items) == 0, "a Job or its pod is left")
	})
}

func debianFiles() map[string][]byte {
	d := fixture.Debian()
	return map[string][]byte{fixture.ShimPath: d.Shim, fixture.GRUBPath: d.GRUB, fixture.KernelPath: d.Kernel, fixture.InitramfsPath: fixture.Initramfs(d.Kernel)}
}

func TestJobMeasuresWhatTheOperatorCannotReach(t *testing.T) {
	e := newInstall(t, measuring(approvedimage.Auto))
	e.approve("reachable", labelled(goodBoot))
	e.awaitNoJob()
	image := e.image("far", harness.Address(e.host, 1)+"/os@sha256:"+goodBoot.PCR(4).String())
	e.create(image)
	pod := e.awaitPod()
	if s := pod.Spec; *s.AutomountServiceAccountToken || len(s.Volumes) != 1 || s.Volumes[0].Image.Reference != image.Spec.Image {
		t.Fatalf("%+v", s)
	}
	e.awaitControlled(image, get(e, &batchv1.Job{ObjectMeta: e.meta(pod.OwnerReferences[0].Name)}))
	e.reportPod(pod, corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "the kubelet's words"}})
	e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonPodPending, "ErrImagePull: the kubelet's words")
	e.reportPod(pod, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
	e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonComputing, pod.Name)
	e.runPod(pod, debianFiles())
	e.awaitReason(image, v1alpha1.Committed, v1alpha1.ReasonImageCommitted)
	e.unlocks(e.enrol().logged(debianLog()))
	e.awaitNoJob()
	e.settle()
}

func TestIsolatedOperatorTouchesNoRegistryAndShowsItsPodsFailures(t *testing.T) {
	e := newEnv(t)
	watched := fixture.StartRegistry()
	t.Cleanup(watched.Close)
	var requests atomic.Int32
	watched.Intercept(func(http.ResponseWriter, *http.Request) bool { requests.Add(1); return false })
	e.startOperator(measuring(approvedimage.InJob))
	reference := watched.Host() + "/os@sha256:" + goodBoot.PCR(4).String()

	empty := e.image("empty", reference)
	e.create(empty)
	e.runPod(e.awaitPod(), nil)
	e.awaitReason(empty, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "cannot be approved", "no kernel at")
	e.awaitNoJob()

	killed := e.image("killed", reference)
	e.create(killed)
	e.reportPod(e.awaitPod(), corev1.PodFailed, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}})
	e.awaitReason(killed, v1alpha1.Committed, v1alpha1.ReasonComputationFailed, "trying again", "137: OOMKilled")
	if e.awaitNoJob(); requests.Load() > 0 {
		t.Error("the operator asked the registry")
	}
}

func TestJobOfADeletedImageApprovesNothing(t *testing.T) {
	e := newEnv(t)
	e.startOperator(measuring(approvedimage.InJob))
	first := e.image("os", registry.Host()+"/os@sha256:"+goodBoot.PCR(4).String())
	e.create(first)
	pod := e.awaitPod()
	e.patch(&batchv1.Job{ObjectMeta: e.meta(pod.OwnerReferences[0].Name)}, `{"metadata":{"finalizers":["example.org/runs-on"]}}`)
	e.delete(first)
	e.awaitGone(first)
	second := e.image("os", registry.Host()+"/os@sha256:"+goodBoot.PCR(14).String())
	e.create(second)
	e.runPod(pod, debianFiles())
	e.awaitReason(second, v1alpha1.Committed, v1alpha1.ReasonPodPending)
	if e.settle(); get(e, second).Status.Measurements != nil {
		t.Fatal("another image's result was taken")
	}
}
