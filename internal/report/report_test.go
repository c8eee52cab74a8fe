package report

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestABundleLeavesOutWhereASecretCanHide(t *testing.T) {
	const secret = "hunter2"
	env := func() []corev1.EnvVar { return []corev1.EnvVar{{Name: "HTTPS_PROXY", Value: secret}} }
	pods := &corev1.PodList{Items: []corev1.Pod{
		{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "another program", Args: []string{secret}}}}},
		{ObjectMeta: metav1.ObjectMeta{Name: "ours", Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: secret}}, Spec: corev1.PodSpec{
			InitContainers: []corev1.Container{{Env: env()}},
			Containers: []corev1.Container{{Command: []string{component.Binary}, Env: env(), LivenessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{
				HTTPGet: &corev1.HTTPGetAction{HTTPHeaders: []corev1.HTTPHeader{{Name: "Authorization", Value: secret}}},
			}}}},
		}},
	}}
	fixture.Check(redact(pods))
	if got := string(fixture.Must(json.Marshal(pods))); strings.Contains(got, secret) || !strings.Contains(got, "HTTPS_PROXY") {
		t.Error(got)
	}
}

func TestAPolicyFileIsReadStrictly(t *testing.T) {
	const head = "\ufeffkind: TrustedExecutionCluster\r\nspec:\r\n  bootPolicy:\r\n    "
	for cause, content := range map[string]string{
		"":                 head + "requireUKI: true\r\n",
		"unknown field":    head + "requireUki2: true\r\n",
		"xyz":              head + "platforms: [{name: a, pcr7: [xyz]}]\r\n",
		"it has 0 objects": "kind: Secret",
		"it has 2 objects": head + "requireUKI: true\r\n---\r\nkind: List\r\nitems: [{kind: TrustedExecutionCluster}]",
		"requireUki3":      "---\nkind: Namespace\n---\n" + head[len("\ufeff"):] + "requireUki3: true",
	} {
		path := filepath.Join(t.TempDir(), "cluster.yaml")
		fixture.Check(os.WriteFile(path, []byte(content), 0o600))
		if got, err := ReadCluster(path); (got != nil && got.Spec.BootPolicy.RequireUKI) != (cause == "") || (err == nil) != (cause == "") || (err != nil && !strings.Contains(err.Error(), cause)) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}
