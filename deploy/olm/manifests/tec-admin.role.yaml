# Written by 'make generate'. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-admin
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
