package main

import (
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/version"
)

func kustomize(t *tree) error {
	p, err := manifests.For(v1alpha1.DefaultNamespace, version.Image())
	if err != nil {
		return err
	}
	t.files["crds.yaml"] = header + t.text(manifests.CRDs())
	t.files["namespace.yaml"] = header + t.yaml(manifests.Namespace(v1alpha1.DefaultNamespace))
	t.files["rbac.yaml"] = header + t.yaml(slices.Concat(p.OperatorAccess, p.ServerAccess, p.People)...)
	t.files["network-policies.yaml"] = header + t.yaml(p.NetworkPolicies...)
	t.files["disruption-budget.yaml"] = header + t.yaml(p.Budget)
	t.files["guard.yaml"] = header + t.yaml(p.Guard...)
	t.files["guard-namespace.yaml"] = header + `# Makes an overlay's "namespace" reach the guard too.
namespace:
- kind: ValidatingAdmissionPolicyBinding
  path: spec/paramRef/namespace
`
	t.files["operator.yaml"] = header + t.yaml(p.Operator)
	t.files["related-images.yaml"] = header + `# Makes an overlay's "images" change the RELATED_IMAGE_* variables too.
images:
- kind: Deployment
  path: spec/template/spec/containers[]/env[]/value
`
	t.files["kustomization.yaml"] = header + `apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- crds.yaml
- namespace.yaml
- rbac.yaml
- network-policies.yaml
- disruption-budget.yaml
- operator.yaml
- guard.yaml
configurations:
- guard-namespace.yaml
- related-images.yaml
`
	return nil
}
