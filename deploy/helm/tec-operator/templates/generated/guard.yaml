{{/* Written by 'make generate'. Do not edit. */}}
{{- if .Values.guard.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-cluster.{{ .Release.Namespace }}
spec:
  matchConstraints:
    objectSelector:
      matchLabels:
        trusted-execution-clusters.io/holds-keys: "true"
    resourceRules:
    - apiGroups:
      - trusted-execution-clusters.io
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - trustedexecutionclusters
  validations:
  - expression: request.userInfo.username in ["system:kube-controller-manager", "system:serviceaccount:kube-system:generic-garbage-collector",
      "system:serviceaccount:kube-system:namespace-controller"] || (has(oldObject.metadata.annotations)
      && "trusted-execution-clusters.io/confirm-delete" in oldObject.metadata.annotations
      && oldObject.metadata.annotations["trusted-execution-clusters.io/confirm-delete"]
      == "true")
    messageExpression: '"This cluster object has released or retained disk keys. Deleting
      it destroys them, and no node boots again. Back up first: tec backup --recipient
      AGE_KEY FILE. To confirm: kubectl annotate tecluster " + oldObject.metadata.name
      + " -n " + oldObject.metadata.namespace + " trusted-execution-clusters.io/confirm-delete=true"'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-cluster.{{ .Release.Namespace }}
spec:
  policyName: tec-guard-cluster.{{ .Release.Namespace }}
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-secrets.{{ .Release.Namespace }}
spec:
  matchConstraints:
    objectSelector:
      matchExpressions:
      - key: trusted-execution-clusters.io/role
        operator: In
        values:
        - disk-key
        - ca
        - backup-signer
        - retained-key
        - retained
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - secrets
  validations:
  - expression: request.userInfo.username in ["system:kube-controller-manager", "system:serviceaccount:kube-system:generic-garbage-collector",
      "system:serviceaccount:kube-system:namespace-controller"] || (has(oldObject.metadata.annotations)
      && "trusted-execution-clusters.io/confirm-delete" in oldObject.metadata.annotations
      && oldObject.metadata.annotations["trusted-execution-clusters.io/confirm-delete"]
      == "true")
    messageExpression: '"This Secret is a disk key, the CA or the backups'' signer,
      and nodes cannot boot or recover without it. To retire a node, delete its Machine,
      or use tec erase. Back up first: tec backup --recipient AGE_KEY FILE. To confirm:
      kubectl annotate secret " + oldObject.metadata.name + " -n " + oldObject.metadata.namespace
      + " trusted-execution-clusters.io/confirm-delete=true"'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-secrets.{{ .Release.Namespace }}
spec:
  policyName: tec-guard-secrets.{{ .Release.Namespace }}
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-namespace.{{ .Release.Namespace }}
spec:
  failurePolicy: Ignore
  matchConditions:
  - expression: 'request.resource.resource == "namespaces" ? oldObject.metadata.name
      == params.metadata.namespace : oldObject.metadata.name.endsWith(".trusted-execution-clusters.io")'
    name: holds-the-keys
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - namespaces
    - apiGroups:
      - apiextensions.k8s.io
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - customresourcedefinitions
  paramKind:
    apiVersion: trusted-execution-clusters.io/v1alpha1
    kind: TrustedExecutionCluster
  validations:
  - expression: request.userInfo.username in ["system:kube-controller-manager", "system:serviceaccount:kube-system:generic-garbage-collector",
      "system:serviceaccount:kube-system:namespace-controller"] || (has(params.metadata.annotations)
      && "trusted-execution-clusters.io/confirm-delete" in params.metadata.annotations
      && params.metadata.annotations["trusted-execution-clusters.io/confirm-delete"]
      == "true")
    messageExpression: '"Released disk keys would go with this, and no node would
      boot again. Back up first: tec backup --recipient AGE_KEY FILE. To confirm:
      kubectl annotate tecluster " + params.metadata.name + " -n " + params.metadata.namespace
      + " trusted-execution-clusters.io/confirm-delete=true"'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-namespace.{{ .Release.Namespace }}
spec:
  paramRef:
    namespace: {{ .Release.Namespace | quote }}
    parameterNotFoundAction: Allow
    selector:
      matchLabels:
        trusted-execution-clusters.io/holds-keys: "true"
  policyName: tec-guard-namespace.{{ .Release.Namespace }}
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-approver.{{ .Release.Namespace }}
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - trusted-execution-clusters.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - approvedimages
  validations:
  - expression: oldObject != null || !has(object.spec.approvedBy) || object.spec.approvedBy
      == request.userInfo.username || authorizer.group("").resource("secrets").namespace(request.namespace).check("get").allowed()
    messageExpression: '"spec.approvedBy must be your own name: " + request.userInfo.username'
    reason: Forbidden
  - expression: oldObject == null || oldObject.spec.?trustLabel.orValue(false) ||
      !object.spec.?trustLabel.orValue(false) || !has(object.spec.approvedBy) || object.spec.approvedBy
      == request.userInfo.username || authorizer.group("").resource("secrets").namespace(request.namespace).check("get").allowed()
    messageExpression: object.spec.approvedBy + " approved this image without trustLabel;
      approve it in your own name, with another --name"
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-approver.{{ .Release.Namespace }}
spec:
  policyName: tec-guard-approver.{{ .Release.Namespace }}
  validationActions:
  - Deny
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard.{{ .Release.Namespace }}
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - tec-guard-cluster.{{ .Release.Namespace }}
  - tec-guard-secrets.{{ .Release.Namespace }}
  - tec-guard-namespace.{{ .Release.Namespace }}
  - tec-guard-approver.{{ .Release.Namespace }}
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard.{{ .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tec-guard.{{ .Release.Namespace }}
subjects:
- kind: ServiceAccount
  name: trusted-cluster-operator
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
