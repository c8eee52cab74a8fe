{{/* Written by 'make generate'. Do not edit. */}}
{{- if .Values.nodes.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-operator
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - certificates.k8s.io
  resources:
  - certificatesigningrequests
  verbs:
  - list
  - watch
- apiGroups:
  - certificates.k8s.io
  resources:
  - certificatesigningrequests/approval
  verbs:
  - update
- apiGroups:
  - certificates.k8s.io
  resourceNames:
  - kubernetes.io/kube-apiserver-client-kubelet
  - kubernetes.io/kubelet-serving
  resources:
  - signers
  verbs:
  - approve
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - tec-nodes-approval
  - tec-nodes-taint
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
  name: tec-nodes-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tec-nodes-operator
subjects:
- kind: ServiceAccount
  name: trusted-cluster-operator
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-operator
  namespace: {{ .Release.Namespace | quote }}
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-operator
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tec-nodes-operator
subjects:
- kind: ServiceAccount
  name: trusted-cluster-operator
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-broker
rules:
- apiGroups:
  - certificates.k8s.io
  resources:
  - certificatesigningrequests
  verbs:
  - create
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-broker
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tec-nodes-broker
subjects:
- kind: ServiceAccount
  name: tec-broker
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-broker
  namespace: {{ .Release.Namespace | quote }}
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-broker
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tec-nodes-broker
subjects:
- kind: ServiceAccount
  name: tec-broker
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-approval
spec:
  matchConditions:
  - expression: params.spec.?nodes.?mode.orValue("") == "Enforce" && params.?status.?nodes.hasValue()
    name: enforced
  - expression: object.spec.signerName in ["kubernetes.io/kube-apiserver-client-kubelet",
      "kubernetes.io/kubelet-serving"] && object.?status.?conditions.orValue([]).exists(c,
      c.type == "Approved")
    name: applies
  matchConstraints:
    resourceRules:
    - apiGroups:
      - certificates.k8s.io
      apiVersions:
      - '*'
      operations:
      - UPDATE
      resources:
      - certificatesigningrequests/approval
  paramKind:
    apiVersion: trusted-execution-clusters.io/v1alpha1
    kind: TrustedExecutionCluster
  validations:
  - expression: request.userInfo.username == params.status.nodes.approver || "system:bootstrappers:tec-exempt"
      in request.userInfo.?groups.orValue([]) || "system:bootstrappers:tec-exempt"
      in object.spec.?groups.orValue([]) || (object.spec.username.startsWith("system:node:")
      && object.spec.username.substring(12) in params.status.nodes.?exempt.orValue([]))
    message: Only tec-operator approves a kubelet's certificate, once its node has
      attested. In an emergency, act as the group system:bootstrappers:tec-exempt.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-approval
spec:
  paramRef:
    namespace: {{ .Release.Namespace | quote }}
    parameterNotFoundAction: Allow
    selector: {}
  policyName: tec-nodes-approval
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
  name: tec-nodes-taint
spec:
  matchConditions:
  - expression: params.spec.?nodes.?mode.orValue("") == "Enforce" && params.?status.?nodes.hasValue()
    name: enforced
  - expression: '"system:nodes" in request.userInfo.?groups.orValue([])'
    name: applies
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - '*'
      operations:
      - CREATE
      resources:
      - nodes
  paramKind:
    apiVersion: trusted-execution-clusters.io/v1alpha1
    kind: TrustedExecutionCluster
  validations:
  - expression: object.?spec.?taints.orValue([]).exists(t, t.key == "trusted-execution-clusters.io/unattested"
      && t.effect == "NoSchedule" && t.?value.orValue("") == "")
    message: A new Node must start with the taint trusted-execution-clusters.io/unattested:NoSchedule.
      Add it to registerWithTaints in the kubelet's configuration.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-nodes-taint
spec:
  paramRef:
    namespace: {{ .Release.Namespace | quote }}
    parameterNotFoundAction: Allow
    selector: {}
  policyName: tec-nodes-taint
  validationActions:
  - Deny
{{- end }}
