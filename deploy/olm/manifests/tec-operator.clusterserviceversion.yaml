# Written by 'make generate'. Do not edit.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: tec-operator.v0.2.0
  annotations:
    capabilities: Basic Install
    categories: Security
    containerImage: ghcr.io/tecoperator/tec-operator:0.2.0
    olm.skipRange: "<0.2.0"
    description: Releases a node's disk key only on a TPM quote of an approved boot
    repository: https://github.com/tecoperator/tec-operator
    operatorframework.io/suggested-namespace: trusted-execution-clusters
    alm-examples: |-
      [
        {
          "apiVersion": "trusted-execution-clusters.io/v1alpha1",
          "kind": "TrustedExecutionCluster",
          "metadata": {"name": "trusted-execution-cluster"},
          "spec": {
            "publicTrusteeAddr": "kbs.example.com:8080",
            "publicAttestationKeyRegisterAddr": "register-ak.example.com:8001",
            "recovery": {"recipients": ["age1yourpublickey"]}
          }
        },
        {
          "apiVersion": "trusted-execution-clusters.io/v1alpha1",
          "kind": "ApprovedImage",
          "metadata": {"name": "my-os"},
          "spec": {"image": "registry.example.com/my-os@sha256:DIGEST"}
        },
        {
          "apiVersion": "trusted-execution-clusters.io/v1alpha1",
          "kind": "ImageSource",
          "metadata": {"name": "my-os"},
          "spec": {"repository": "registry.example.com/my-os", "tag": "stable"}
        },
        {
          "apiVersion": "trusted-execution-clusters.io/v1alpha1",
          "kind": "Machine",
          "metadata": {"name": "machine-0b9d3c5e-6f1a-4c27-9a48-2d7e5b8c1f03"},
          "spec": {"id": "0b9d3c5e-6f1a-4c27-9a48-2d7e5b8c1f03"}
        },
        {
          "apiVersion": "trusted-execution-clusters.io/v1alpha1",
          "kind": "AttestationKey",
          "metadata": {"name": "my-node"},
          "spec": {"uuid": "0b9d3c5e-6f1a-4c27-9a48-2d7e5b8c1f03", "publicKey": "PEM"}
        }
      ]
  labels:
    operatorframework.io/arch.amd64: supported
    operatorframework.io/arch.arm64: supported
    operatorframework.io/os.linux: supported
spec:
  displayName: Trusted Execution Clusters
  description: |
    Each node's root disk is encrypted, and a node gets its key only by proving, with a TPM quote,
    that it booted an image that you approved.

    Create a TrustedExecutionCluster, and an ApprovedImage for each operating system image.
    Deleting the TrustedExecutionCluster destroys every disk key. Removing this operator keeps the
    keys, but no node unlocks until it is back.
  version: 0.2.0
  maturity: alpha
  minKubeVersion: 1.30.0
  keywords: [attestation, disk encryption, tpm]
  provider:
    name: The tec-operator project
    url: https://github.com/tecoperator/tec-operator
  links:
  - name: Source and documentation
    url: https://github.com/tecoperator/tec-operator
  icon:
  - mediatype: image/svg+xml
    base64data: PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciIHZpZXdCb3g9IjAgMCAxNiAxNiIgc3Ryb2tlPSIjMjQ2Ij48cGF0aCBkPSJNNSA3VjVhMyAzIDAgMCAxIDYgMHYyIiBmaWxsPSJub25lIi8+PHBhdGggZD0iTTMgN2gxMHY3SDN6IiBmaWxsPSIjMjQ2Ii8+PC9zdmc+
  installModes:
  - {type: OwnNamespace, supported: true}
  - {type: SingleNamespace, supported: false}
  - {type: MultiNamespace, supported: false}
  - {type: AllNamespaces, supported: false}
  customresourcedefinitions:
    owned:
    - description: ApprovedImage lets nodes that boot one OS image have their disk keys.
        Deleting it withdraws that approval at once.
      displayName: ApprovedImage
      kind: ApprovedImage
      name: approvedimages.trusted-execution-clusters.io
      version: v1alpha1
    - description: AttestationKey is the public half of the key that a node's TPM signs
        quotes with. Deleting it stops that node's attestations until an administrator
        approves it again; it does not free the Machine for another key.
      displayName: AttestationKey
      kind: AttestationKey
      name: attestationkeys.trusted-execution-clusters.io
      version: v1alpha1
    - description: ImageSource follows a repository, and approves each new image there
        that meets the signature policy. It owns those ApprovedImages, so deleting it
        withdraws them, unless --cascade=orphan is given.
      displayName: ImageSource
      kind: ImageSource
      name: imagesources.trusted-execution-clusters.io
      version: v1alpha1
    - description: Machine is one node's encrypted disk. It owns the Secret that holds
        the disk key. Once the Machine is deleted, the key is retained for a time and
        not served.
      displayName: Machine
      kind: Machine
      name: machines.trusted-execution-clusters.io
      version: v1alpha1
    - description: TrustedExecutionCluster installs the key broker and the two registration
        servers in its namespace. Only one is active there. Deleting it deletes every
        Machine, unless --cascade=orphan is given.
      displayName: TrustedExecutionCluster
      kind: TrustedExecutionCluster
      name: trustedexecutionclusters.trusted-execution-clusters.io
      version: v1alpha1
  relatedImages:
  - image: ghcr.io/tecoperator/tec-operator:0.2.0
    name: trusted-cluster-operator
  - image: ghcr.io/tecoperator/tec-operator:0.2.0
    name: broker
  - image: ghcr.io/tecoperator/tec-operator:0.2.0
    name: registration-server
  - image: ghcr.io/tecoperator/tec-operator:0.2.0
    name: attestation-key-register
  - image: ghcr.io/tecoperator/tec-operator:0.2.0
    name: compute-pcrs
  - image: ghcr.io/confidential-containers/key-broker-service:built-in-as-v0.21.0
    name: trustee
  install:
    strategy: deployment
    spec:
      deployments:
      - label:
          app: trusted-cluster-operator
          app.kubernetes.io/part-of: tec-operator
        name: trusted-cluster-operator
        spec:
          replicas: 1
          selector:
            matchLabels:
              app: trusted-cluster-operator
          template:
            metadata:
              labels:
                app: trusted-cluster-operator
            spec:
              containers:
              - args:
                - operator
                - --health-addr=:8081
                - --metrics-addr=:9090
                command:
                - /usr/bin/tec
                env:
                - name: RELATED_IMAGE_BROKER
                  value: ghcr.io/tecoperator/tec-operator:0.2.0
                - name: RELATED_IMAGE_REGISTRATION_SERVER
                  value: ghcr.io/tecoperator/tec-operator:0.2.0
                - name: RELATED_IMAGE_ATTESTATION_KEY_REGISTER
                  value: ghcr.io/tecoperator/tec-operator:0.2.0
                - name: RELATED_IMAGE_COMPUTE_PCRS
                  value: ghcr.io/tecoperator/tec-operator:0.2.0
                - name: RELATED_IMAGE_TRUSTEE
                  value: ghcr.io/confidential-containers/key-broker-service:built-in-as-v0.21.0
                image: ghcr.io/tecoperator/tec-operator:0.2.0
                livenessProbe:
                  httpGet:
                    path: /healthz
                    port: 8081
                    scheme: HTTP
                  periodSeconds: 20
                  timeoutSeconds: 5
                name: trusted-cluster-operator
                ports:
                - containerPort: 9090
                  name: metrics
                readinessProbe:
                  httpGet:
                    path: /readyz
                    port: 8081
                    scheme: HTTP
                  periodSeconds: 5
                  timeoutSeconds: 5
                resources:
                  limits:
                    memory: 1Gi
                  requests:
                    cpu: 50m
                    memory: 64Mi
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities:
                    drop:
                    - ALL
                  readOnlyRootFilesystem: true
                  runAsNonRoot: true
                  seccompProfile:
                    type: RuntimeDefault
              serviceAccountName: trusted-cluster-operator
      permissions:
      - rules:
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
        serviceAccountName: trusted-cluster-operator
      - rules:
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
        serviceAccountName: tec-broker
      - rules:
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
        serviceAccountName: tec-register-server
      - rules:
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
        serviceAccountName: tec-attestation-key-register
