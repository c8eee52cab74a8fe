# Written by 'make generate'. Do not edit.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-cluster.trusted-execution-clusters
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
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-cluster.trusted-execution-clusters
spec:
  policyName: tec-guard-cluster.trusted-execution-clusters
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-secrets.trusted-execution-clusters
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
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-secrets.trusted-execution-clusters
spec:
  policyName: tec-guard-secrets.trusted-execution-clusters
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-namespace.trusted-execution-clusters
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
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-namespace.trusted-execution-clusters
spec:
  paramRef:
    namespace: trusted-execution-clusters
    parameterNotFoundAction: Allow
    selector:
      matchLabels:
        trusted-execution-clusters.io/holds-keys: "true"
  policyName: tec-guard-namespace.trusted-execution-clusters
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-approver.trusted-execution-clusters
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
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard-approver.trusted-execution-clusters
spec:
  policyName: tec-guard-approver.trusted-execution-clusters
  validationActions:
  - Deny
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard.trusted-execution-clusters
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - tec-guard-cluster.trusted-execution-clusters
  - tec-guard-secrets.trusted-execution-clusters
  - tec-guard-namespace.trusted-execution-clusters
  - tec-guard-approver.trusted-execution-clusters
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-guard.trusted-execution-clusters
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tec-guard.trusted-execution-clusters
subjects:
- kind: ServiceAccount
  name: trusted-cluster-operator
  namespace: trusted-execution-clusters
