//go:build cluster

package cluster

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/internal/install/component"
)

const template = "helm template tec deploy/helm/tec-operator "

func TestChartRefusesBadValues(t *testing.T) {
	s := newSite(t)
	s.shell("helm lint --strict deploy/helm/tec-operator")
	for value, named := range map[string]string{
		"clutser.create=true":                    "clutser",
		"image.digest=latest":                    "digest",
		"image.repository=example.com/tec:1":     "repository",
		"operator.args={measure}":                "args",
		"registry.caBundle=/etc/ssl/private.pem": "caBundle",
	} {
		if _, err := s.try(template + "--set '" + value + "'"); err == nil || !strings.Contains(err.Error(), named) {
			t.Errorf("--set %s: got %v", value, err)
		}
	}
}

func TestChartPassesValuesOn(t *testing.T) {
	s := newSite(t)
	digest := "sha256:" + strings.Repeat("a", 64)
	s.write("values.yaml", []byte(`
image: {repository: "example.com:5000/tec", digest: "`+digest+`"}
imagePullSecrets: [{name: for-pods}]
registry: {pullSecrets: [for-os]}
operator:
  env: [{name: RELATED_IMAGE_BROKER, value: example.com/other}]
  resources: {limits: {memory: 3Gi}}
`))
	var operator appsv1.Deployment
	s.must(yaml.Unmarshal([]byte(s.shell(template+"-f values.yaml -s templates/operator.yaml")), &operator))
	c := operator.Spec.Template.Spec.Containers[0]
	images := map[string][]string{}
	for _, variable := range c.Env {
		images[variable.Name] = append(images[variable.Name], variable.Value)
	}
	if c.Image != "example.com:5000/tec@"+digest || !slices.Equal(images[component.MeasureImageVariable], []string{c.Image}) ||
		!slices.Equal(images[component.Broker.ImageVariable], []string{"example.com/other"}) {
		t.Errorf("the images are %s and %v", c.Image, images)
	}
	if !slices.Contains(c.Args, "--pull-secret=for-os") || c.Resources.Limits.Memory().String() != "3Gi" {
		t.Errorf("the arguments are %q, and the limits %v", c.Args, c.Resources.Limits)
	}
	var pulling []string
	for document := range strings.SplitSeq(s.shell(template+"-f values.yaml -s templates/generated/rbac.yaml"), "\n---\n") {
		var account corev1.ServiceAccount
		if s.must(yaml.Unmarshal([]byte(document), &account)); slices.Contains(account.ImagePullSecrets, corev1.LocalObjectReference{Name: "for-pods"}) {
			pulling = append(pulling, account.Name)
		}
	}
	for _, account := range []string{component.Broker.ServiceAccount, component.Register.ServiceAccount, component.AKRegister.ServiceAccount, component.Measure} {
		if !slices.Contains(pulling, account) {
			t.Errorf("%s lacks the pull secret", account)
		}
	}
}

// Helm deletes a hook before it makes it again, which here would destroy every key.
func TestClusterObjectIsNoHookOnceItCanExist(t *testing.T) {
	s := newSite(t)
	const cluster = template + "--set cluster.create=true -s templates/cluster.yaml "
	for flags, want := range map[string]bool{"": true, "--api-versions trusted-execution-clusters.io/v1alpha1": false, "--set crds.install=false": false} {
		if got := strings.Contains(s.shell(cluster+flags), "helm.sh/hook:"); got != want {
			t.Errorf("with %q, it is a hook: %t", flags, got)
		}
	}
}
