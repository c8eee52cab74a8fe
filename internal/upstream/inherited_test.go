package upstream_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/upstream"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestOnlyUpstreamsEntryForThatVeryImageIsInherited(t *testing.T) {
	booted := fixture.MadeUpBoot("a", "a")
	entries := `{"os":{"reference":"example.org/os@sha256:1","first_seen":"2026-03-04T12:00:00.5Z",` + booted.Label("events")[1:] + "}"
	for name, change := range map[string]func(*corev1.ConfigMap, *v1alpha1.ApprovedImage){
		"": func(*corev1.ConfigMap, *v1alpha1.ApprovedImage) {},
		"our own output": func(cm *corev1.ConfigMap, _ *v1alpha1.ApprovedImage) {
			cm.Labels = kube.RoleLabels(v1alpha1.RoleProjection)
		},
		"cut short":         func(cm *corev1.ConfigMap, _ *v1alpha1.ApprovedImage) { cm.Data[upstream.ImagePCRsKey] = entries[:200] },
		"another name":      func(_ *corev1.ConfigMap, img *v1alpha1.ApprovedImage) { img.Name = "other" },
		"another reference": func(_ *corev1.ConfigMap, img *v1alpha1.ApprovedImage) { img.Spec.Image += "0" },
		"never committed": func(_ *corev1.ConfigMap, img *v1alpha1.ApprovedImage) {
			img.Status.Conditions = []metav1.Condition{{Type: string(v1alpha1.Committed), Status: metav1.ConditionFalse}}
		},
	} {
		cm := &corev1.ConfigMap{Data: map[string]string{upstream.ImagePCRsKey: entries}}
		img := &v1alpha1.ApprovedImage{ObjectMeta: metav1.ObjectMeta{Name: "os"}, Spec: v1alpha1.ApprovedImageSpec{Image: "example.org/os@sha256:1"}}
		change(cm, img)
		m, seen := upstream.Inherited(cm).Of(img)
		if (m != nil) != (name == "") || (m != nil && (string(m.Kernels[0].Digest) != booted[4][4].String() || seen.Year() != 2026)) {
			t.Errorf("%q: %+v, first seen %v", name, m, seen)
		}
	}
}
