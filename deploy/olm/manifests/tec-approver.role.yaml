# Written by 'make generate'. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-approver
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
