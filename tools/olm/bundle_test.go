// Package olm checks the bundle with operator-framework's validators. It is a
// module of its own, so that the product does not depend on them.
package olm

import (
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/manifests"
	"github.com/operator-framework/api/pkg/validation"
)

func load(t *testing.T) *manifests.Bundle {
	t.Helper()
	bundle, err := manifests.GetBundleFromDir("../../deploy/olm")
	if err != nil {
		t.Fatal(err)
	}
	return bundle
}

// findings are the errors and the warnings.
func findings(bundle *manifests.Bundle) (found []string) {
	validators := validation.DefaultBundleValidators.WithValidators(
		validation.ObjectValidator, validation.OperatorHubV2Validator, validation.StandardCapabilitiesValidator,
		validation.StandardCategoriesValidator, validation.AlphaDeprecatedAPIsValidator, validation.GoodPracticesValidator)
	for _, result := range validators.Validate(bundle.ObjectsToValidate()...) {
		for _, finding := range append(result.Errors, result.Warnings...) {
			found = append(found, finding.Error())
		}
	}
	return found
}

func TestTheBundleIsValid(t *testing.T) {
	for _, finding := range findings(load(t)) {
		t.Error(finding)
	}
}

func TestABundleThatLacksACRDIsNot(t *testing.T) {
	bundle := load(t)
	missing := bundle.V1CRDs[0].Spec.Names.Kind
	bundle.V1CRDs = bundle.V1CRDs[1:]
	if found := strings.Join(findings(bundle), "\n"); !strings.Contains(found, missing) {
		t.Errorf("the validators did not miss %s; they said: %s", missing, found)
	}
}

// A mirror for a disconnected cluster copies only what relatedImages lists.
func TestEveryImageIsRelated(t *testing.T) {
	spec := load(t).CSV.Spec
	related := map[string]bool{}
	for _, image := range spec.RelatedImages {
		related[image.Image] = true
	}
	container := spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec.Containers[0]
	used := []string{container.Image}
	for _, variable := range container.Env {
		if strings.HasPrefix(variable.Name, "RELATED_IMAGE_") {
			used = append(used, variable.Value)
		}
	}
	for _, image := range used {
		if !related[image] {
			t.Errorf("relatedImages lacks %s", image)
		}
	}
}
