{{/* Written by 'make generate'. Do not edit. */}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: trusted-cluster-operator
  namespace: {{ .Release.Namespace | quote }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: trusted-cluster-operator
  namespace: {{ .Release.Namespace | quote }}
rules:
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - approvedimages
  - machines
  - attestationkeys
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - imagesources
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters/status
  - approvedimages/status
  - imagesources/status
  - machines/status
  - attestationkeys/status
  verbs:
  - patch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters/finalizers
  - approvedimages/finalizers
  - imagesources/finalizers
  - machines/finalizers
  - attestationkeys/finalizers
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - secrets
  - configmaps
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: trusted-cluster-operator
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trusted-cluster-operator
subjects:
- kind: ServiceAccount
  name: trusted-cluster-operator
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-viewer
  namespace: {{ .Release.Namespace | quote }}
rules:
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters
  - approvedimages
  - imagesources
  - machines
  - attestationkeys
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - configmaps
  - events
  - pods
  - services
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-approver
  namespace: {{ .Release.Namespace | quote }}
rules:
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters
  - machines
  - attestationkeys
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - approvedimages
  - imagesources
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-admin
  namespace: {{ .Release.Namespace | quote }}
rules:
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters
  - approvedimages
  - imagesources
  - machines
  - attestationkeys
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - configmaps
  - events
  - pods
  - services
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters
  - approvedimages
  - imagesources
  - machines
  - attestationkeys
  verbs:
  - create
  - update
  - patch
  - delete
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters/status
  - approvedimages/status
  - imagesources/status
  - machines/status
  - attestationkeys/status
  verbs:
  - update
  - patch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters/finalizers
  - approvedimages/finalizers
  - imagesources/finalizers
  - machines/finalizers
  - attestationkeys/finalizers
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  - configmaps
  verbs:
  - create
  - update
  - patch
  - delete
---
apiVersion: v1
automountServiceAccountToken: false
kind: ServiceAccount
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-measure
  namespace: {{ .Release.Namespace | quote }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-broker
  namespace: {{ .Release.Namespace | quote }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-broker
  namespace: {{ .Release.Namespace | quote }}
rules:
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters
  - approvedimages
  - machines
  - attestationkeys
  verbs:
  - list
  - watch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - machines
  - machines/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - tec-join-tokens
  resources:
  - configmaps
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-broker
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tec-broker
subjects:
- kind: ServiceAccount
  name: tec-broker
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-register-server
  namespace: {{ .Release.Namespace | quote }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-register-server
  namespace: {{ .Release.Namespace | quote }}
rules:
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters/finalizers
  verbs:
  - update
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - approvedimages
  verbs:
  - list
  - watch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - machines
  verbs:
  - create
  - list
  - watch
- apiGroups:
  - ""
  resourceNames:
  - tec-join-tokens
  resources:
  - configmaps
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-register-server
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tec-register-server
subjects:
- kind: ServiceAccount
  name: tec-register-server
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-attestation-key-register
  namespace: {{ .Release.Namespace | quote }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-attestation-key-register
  namespace: {{ .Release.Namespace | quote }}
rules:
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - trustedexecutionclusters/finalizers
  - machines/finalizers
  verbs:
  - update
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - machines
  verbs:
  - get
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - machines/status
  verbs:
  - patch
- apiGroups:
  - trusted-execution-clusters.io
  resources:
  - attestationkeys
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - ""
  resourceNames:
  - tec-challenge-key
  resources:
  - secrets
  verbs:
  - get
- apiGroups:
  - ""
  resourceNames:
  - tec-join-tokens
  resources:
  - configmaps
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-attestation-key-register
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tec-attestation-key-register
subjects:
- kind: ServiceAccount
  name: tec-attestation-key-register
  namespace: {{ .Release.Namespace | quote }}
