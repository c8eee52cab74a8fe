//go:build cluster

package cluster

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/tecoperator/tec-operator/internal/install/component"
)

func TestManifests(t *testing.T) { installPlainly(newInstall(t), "With tec manifests") }
func TestInit(t *testing.T)      { installPlainly(newInstall(t), "With tec init") }
func TestKustomize(t *testing.T) { installPlainly(newInstall(t), "With kustomize") }

func installPlainly(s *site, heading string) {
	s.step("install", func() {
		if s.follow("install.md", heading); heading != "With tec init" {
			s.follow("install.md", "Create the cluster object")
		}
		s.awaitRollout()
		var operator appsv1.Deployment
		s.must(api.Get(s.Context(), s.key(component.OperatorName), &operator))
		for _, variable := range operator.Spec.Template.Spec.Containers[0].Env {
			if strings.Contains(variable.Value, "/tec-operator") && variable.Value != s.image() {
				s.Errorf("%s is %s, not %s", variable.Name, variable.Value, s.image())
			}
		}
	})
	s.step("full uninstall", s.uninstall)
}
