package approvedimage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	batchv1ac "k8s.io/client-go/applyconfigurations/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/kube"
)

// jobRetry is the pause after a Job that failed for a reason that may pass.
const jobRetry = time.Minute

// jobs measures images in pods, which pull them as the nodes do.
type jobs struct {
	Options

	mu sync.Mutex
	// failures holds each image's last failed Job, by the image's name.
	failures map[string]jobFailure
}

type jobFailure struct {
	job, inputs string
	at          time.Time
	result      *result
}

// jobState is what one look at an image's Job found.
type jobState struct {
	// result is nil while the Job has nothing to say.
	*result
	// job is set if it exists, and spent if it is of no more use.
	job   *batchv1.Job
	spent bool
	again time.Duration
}

func (j *jobs) forget(name string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.failures, name)
}

// look reads the image's Job, and starts one if there is none and one is wanted.
func (j *jobs) look(ctx context.Context, p *kube.Pass, img *v1alpha1.ApprovedImage, wanted bool) (jobState, error) {
	if j.Mode == InOperator {
		return jobState{}, nil
	}
	j.mu.Lock()
	last := j.failures[img.Name]
	j.mu.Unlock()
	if last.job != jobName(img) || last.inputs != j.inputs(img) {
		last = jobFailure{}
	}

	job := &batchv1.Job{}
	found, err := p.Get(ctx, jobName(img), job)
	switch wait := jobRetry - time.Since(last.at); {
	case err != nil || (!found && !wanted):
		return jobState{}, err
	case found && job.DeletionTimestamp != nil:
		return jobState{result: last.result}, nil
	case !found && last.result != nil && errors.Is(last.result.err, image.ErrUnusable):
		return jobState{result: last.result}, nil
	case !found && wait > 0:
		return jobState{result: last.result, again: wait}, nil
	case !found:
		// A kubelet may read each Secret that its pods name, so an approver must not get a disk key named there.
		if live, err := p.Live(); err != nil {
			return jobState{}, err
		} else if _, err := (fleet.Registry{}).WithCredentials(ctx, live, img.Spec.ImagePullSecrets); err != nil {
			return jobState{result: jobFailed("%w", err), again: jobRetry}, nil
		}
		return jobState{result: last.result}, kube.Apply(ctx, p, img, job, j.spec(img), batchv1ac.ExtractJob)
	case !metav1.IsControlledBy(job, img) || job.Annotations[inputsAnnotation] != j.inputs(img):
		return jobState{job: job, spent: true}, nil
	}

	var pods corev1.PodList
	if err := p.ListCached(ctx, &pods, client.MatchingLabels{batchv1.JobNameLabel: job.Name}); err != nil {
		return jobState{}, err
	}
	state := jobState{job: job, result: readJob(job, pods.Items)}
	if state.result == nil {
		state.result = last.result
	} else if state.spent = state.waiting == ""; state.spent && state.err != nil {
		j.mu.Lock()
		j.failures[img.Name] = jobFailure{job.Name, j.inputs(img), time.Now(), state.result}
		j.mu.Unlock()
	}
	return state, nil
}

// removeJob deletes a Job with its pod. Call it once the status has its result.
func removeJob(ctx context.Context, p *kube.Pass, job *batchv1.Job) error {
	return p.Delete(ctx, job, client.PropagationPolicy(metav1.DeletePropagationBackground))
}

func jobFailed(format string, args ...any) *result {
	return &result{layers: v1alpha1.LayersUnreachable, err: fmt.Errorf(format, args...)}
}

// readJob gives what the Job's pod says, or nil if it has none yet.
func readJob(job *batchv1.Job, pods []corev1.Pod) *result {
	if volumes := job.Spec.Template.Spec.Volumes; len(volumes) == 0 || volumes[0].Image == nil {
		return jobFailed("this cluster has no image volumes, which a measurement Job needs; turn on the ImageVolume feature gate")
	}
	for i := range pods {
		if metav1.IsControlledBy(&pods[i], job) {
			return readPod(&pods[i])
		}
	}
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobFailed || c.Type == batchv1.JobComplete) {
			return jobFailed("the Job ended and its pod is gone: %s", joined(c.Reason, c.Message))
		}
	}
	return nil
}

func readPod(pod *corev1.Pod) *result {
	var state corev1.ContainerState
	if len(pod.Status.ContainerStatuses) > 0 {
		state = pod.Status.ContainerStatuses[0].State
	}
	switch end := state.Terminated; {
	case end != nil && end.ExitCode == 0:
		m, err := image.DecodeHandoff(end.Message)
		if err != nil {
			return jobFailed("the pod %s ended, and %w", pod.Name, err)
		}
		return &result{Measured: &image.Measured{Measurements: m, Source: v1alpha1.SourceLayers}, layers: v1alpha1.LayersRead, partial: true}
	case end != nil && end.ExitCode == image.ExitUnusable:
		return jobFailed("%w", image.Unusable(errors.New(strings.TrimSpace(end.Message))))
	case end != nil:
		return jobFailed("the pod %s ended with status %d: %s", pod.Name, end.ExitCode, joined(end.Reason, end.Message))
	case pod.Status.Phase == corev1.PodFailed:
		return jobFailed("the pod %s failed: %s", pod.Name, joined(pod.Status.Reason, pod.Status.Message))
	case state.Running != nil:
		return &result{waiting: v1alpha1.ReasonComputing, note: "The pod " + pod.Name + " is measuring the image."}
	}
	why := joined(pod.Status.Reason, pod.Status.Message)
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			why = joined(c.Reason, c.Message)
		}
	}
	if state.Waiting != nil {
		why = joined(state.Waiting.Reason, state.Waiting.Message)
	}
	return &result{waiting: v1alpha1.ReasonPodPending, note: "The pod " + pod.Name + " is pending: " + cmp.Or(why, "it has not started yet") + "."}
}

func joined(reason, message string) string {
	return strings.Trim(reason+": "+strings.TrimSpace(message), ": .")
}
