package report

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/atomicfile"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/version"
)

const (
	bundleLogLines = 20000
	leftOut        = "(left out)"
)

// bundle collects files. What cannot be read is noted in it, and stops nothing.
type bundle struct {
	archive  *tar.Writer
	err      error
	problems []string
}

func (b *bundle) add(name string, content []byte, err error) {
	if err != nil {
		b.problems = append(b.problems, name+": "+err.Error())
		return
	}
	header := &tar.Header{Name: "tec-bundle/" + name, Mode: 0o644, Size: int64(len(content)), ModTime: time.Now()}
	if b.err = errors.Join(b.err, b.archive.WriteHeader(header)); b.err == nil {
		_, b.err = b.archive.Write(content)
	}
}

// WriteBundle writes objects, events and logs, with no secret in them, to a tar.gz file. It gives
// the number of parts that could not be read.
func WriteBundle(ctx context.Context, c *kube.Client, file string, s Status) (int, error) {
	logs, err := corev1client.NewForConfig(c.Config)
	if err != nil {
		return 0, err
	}
	b := &bundle{}
	err = atomicfile.Write(file, func(w io.Writer) error {
		compressed := gzip.NewWriter(w)
		b.archive = tar.NewWriter(compressed)
		summary, err := yaml.Marshal(s)
		b.add("status.yaml", summary, err)
		b.add("version.txt", []byte("tec "+version.Version+"\n"), nil)
		b.addLogs(ctx, logs.Pods(c.Namespace), b.addObjects(ctx, c))
		b.add("not-collected.txt", []byte(strings.Join(append(b.problems, ""), "\n")), nil)
		return errors.Join(b.err, b.archive.Close(), compressed.Close())
	})
	return len(b.problems), err
}

// addObjects returns the pods. Of Secrets and ConfigMaps it asks for the metadata alone.
func (b *bundle) addObjects(ctx context.Context, c *kube.Client) []corev1.Pod {
	names := func(kind string) client.ObjectList {
		return &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind + "List"}}
	}
	pods := &corev1.PodList{}
	for name, list := range map[string]client.ObjectList{
		"clusters": &v1alpha1.TrustedExecutionClusterList{}, "approvedimages": &v1alpha1.ApprovedImageList{},
		"imagesources": &v1alpha1.ImageSourceList{}, "machines": &v1alpha1.MachineList{}, "attestationkeys": &v1alpha1.AttestationKeyList{},
		"deployments": &appsv1.DeploymentList{}, "jobs": &batchv1.JobList{}, "pods": pods, "services": &corev1.ServiceList{},
		"events": &corev1.EventList{}, "secret-names": names("Secret"), "configmap-names": names("ConfigMap"),
	} {
		var content []byte
		err := c.ListHere(ctx, list)
		if err == nil {
			err = redact(list)
		}
		if err == nil {
			content, err = yaml.Marshal(list)
		}
		b.add(name+".yaml", content, err)
	}
	return pods.Items
}

// redact drops other programs' workloads, and the places where a secret can hide:
// the environment, probes' headers, and annotations, in which kubectl keeps a whole copy of a Secret.
func redact(list client.ObjectList) error {
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	return meta.SetList(list, slices.DeleteFunc(items, func(item runtime.Object) bool {
		var pod *corev1.PodSpec
		switch o := item.(type) {
		case *corev1.Pod:
			pod = &o.Spec
		case *appsv1.Deployment:
			pod = &o.Spec.Template.Spec
		case *batchv1.Job:
			pod = &o.Spec.Template.Spec
		}
		if pod != nil && !redactPod(pod) {
			return true
		}
		if o, ok := item.(client.Object); ok {
			o.SetManagedFields(nil)
			maps.DeleteFunc(o.GetAnnotations(), func(key, _ string) bool { return !strings.HasPrefix(key, v1alpha1.Group+"/") })
		}
		return false
	}))
}

// redactPod reports whether the pod is one of ours.
func redactPod(pod *corev1.PodSpec) (ours bool) {
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		ours = ours || runsTec(c) || c.Name == component.Broker.Container
		for i, variable := range c.Env {
			if variable.Value != "" && !strings.HasPrefix(variable.Name, "RELATED_IMAGE_") {
				c.Env[i].Value = leftOut
			}
		}
		for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
			if probe != nil && probe.HTTPGet != nil {
				for i := range probe.HTTPGet.HTTPHeaders {
					probe.HTTPGet.HTTPHeaders[i].Value = leftOut
				}
			}
		}
	}
	return ours
}

func runsTec(c corev1.Container) bool { return slices.Contains(c.Command, component.Binary) }

// addLogs takes only tec's own, which never hold a key.
func (b *bundle) addLogs(ctx context.Context, api corev1client.PodInterface, pods []corev1.Pod) {
	for _, pod := range pods {
		for _, c := range pod.Spec.Containers {
			restarted := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name && s.RestartCount > 0 })
			for suffix, previous := range map[string]bool{"": false, ".previous": true} {
				if !runsTec(c) || (previous && !restarted) {
					continue
				}
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				content, err := api.GetLogs(pod.Name, &corev1.PodLogOptions{Container: c.Name, Previous: previous, TailLines: new(int64(bundleLogLines))}).DoRaw(ctx)
				cancel()
				b.add(fmt.Sprintf("logs/%s%s.log", pod.Name, suffix), content, err)
			}
		}
	}
}
