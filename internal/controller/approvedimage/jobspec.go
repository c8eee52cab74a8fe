package approvedimage

import (
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	batchv1ac "k8s.io/client-go/applyconfigurations/batch/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
)

const (
	// imageAnnotation is on a Job's pod, and names the ApprovedImage. A label could not hold every name.
	imageAnnotation = v1alpha1.Group + "/approved-image"
	// inputsAnnotation is on a Job, and changes with what its pod was made from.
	inputsAnnotation = v1alpha1.Group + "/inputs"

	mountPath = "/image"
)

// jobName has the UID, so that no result can pass to a later image of the same name.
func jobName(img *v1alpha1.ApprovedImage) string { return component.Measure + "-" + string(img.UID) }

func (j *jobs) inputs(img *v1alpha1.ApprovedImage) string {
	return strconv.FormatInt(img.Generation, 10) + " " + j.JobImage
}

func (j *jobs) spec(img *v1alpha1.ApprovedImage) *batchv1ac.JobApplyConfiguration {
	labels := map[string]string{"app": component.Measure}
	container := component.Container("compute-pcrs", j.JobImage, "measure-job", "--rootfs="+mountPath).
		WithTerminationMessagePolicy(corev1.TerminationMessageFallbackToLogsOnError).
		WithVolumeMounts(corev1ac.VolumeMount().WithName("image").WithMountPath(mountPath).WithReadOnly(true))
	pod := corev1ac.PodSpec().WithRestartPolicy(corev1.RestartPolicyNever).
		WithServiceAccountName(component.Measure).WithAutomountServiceAccountToken(false).WithEnableServiceLinks(false).
		WithContainers(container).
		WithVolumes(corev1ac.Volume().WithName("image").WithImage(corev1ac.ImageVolumeSource().WithReference(image.CleanReference(img.Spec.Image))))
	for _, name := range j.SecretNames(img.Spec.ImagePullSecrets) {
		pod.WithImagePullSecrets(corev1ac.LocalObjectReference().WithName(name))
	}
	return batchv1ac.Job(jobName(img), img.Namespace).WithLabels(labels).
		WithAnnotations(map[string]string{inputsAnnotation: j.inputs(img)}).
		WithOwnerReferences(kube.ApplyRef(kube.RefTo(img, &batchv1.Job{}))).
		// The operator retries, and shows each failure meanwhile.
		WithSpec(batchv1ac.JobSpec().WithBackoffLimit(0).WithTemplate(corev1ac.PodTemplateSpec().
			WithLabels(labels).WithAnnotations(map[string]string{imageAnnotation: img.Name}).WithSpec(pod)))
}
