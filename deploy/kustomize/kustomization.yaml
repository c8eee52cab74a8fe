# Written by 'make generate'. Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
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
