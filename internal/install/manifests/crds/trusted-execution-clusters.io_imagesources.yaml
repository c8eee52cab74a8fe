---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: imagesources.trusted-execution-clusters.io
spec:
  group: trusted-execution-clusters.io
  names:
    categories:
    - tec
    kind: ImageSource
    listKind: ImageSourceList
    plural: imagesources
    shortNames:
    - isrc
    singular: imagesource
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.newest.tag
      name: Newest
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.repository
      name: Repository
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ImageSource follows a repository, and approves each new image there that meets the signature policy. It owns
          those ApprovedImages, so deleting it withdraws them, unless --cascade=orphan is given.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: ImageSourceSpec says what to follow.
            properties:
              imagePullSecrets:
                description: Secrets in this namespace with credentials for the registry.
                items:
                  description: SecretReference names a Secret in the same namespace.
                  properties:
                    name:
                      description: Its name.
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              intervalSeconds:
                description: How often the registry is asked, give or take a tenth.
                  Defaults to 300.
                format: int32
                minimum: 1
                type: integer
              keep:
                description: How many of the newest images stay approved, beside those
                  that Machines need. Defaults to 3.
                format: int32
                maximum: 100
                minimum: 1
                type: integer
              repository:
                description: The repository, as registry/name, with no tag. The cluster
                  object's spec.signatures must name it.
                maxLength: 300
                pattern: ^[^\s/@*]+(/[a-z0-9._-]+)+$
                type: string
              semver:
                description: Or a range of versions, such as ">=1.2.0 <2.0.0" or "1.x",
                  whose highest is followed. A tag may begin with v.
                maxLength: 256
                minLength: 1
                type: string
              tag:
                description: A tag that moves, such as stable.
                pattern: ^[A-Za-z0-9_][A-Za-z0-9._-]{0,127}$
                type: string
            required:
            - repository
            type: object
            x-kubernetes-validations:
            - message: Give either tag or semver
              rule: has(self.tag) != has(self.semver)
          status:
            description: ImageSourceStatus is written by the operator.
            properties:
              approved:
                description: The last 256 images that it approved, the newest last.
                  It approves none a second time.
                items:
                  description: Digest is a SHA-256 in lower-case hex.
                  pattern: ^[0-9a-f]{64}$
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              conditions:
                description: Ready is true while what it saw last is approved. Otherwise
                  it says why not.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              following:
                description: What it was following then. After you change that, it
                  may go back.
                type: string
              lastSeen:
                description: What the tag, or the highest version, named at the last
                  poll that was answered.
                properties:
                  built:
                    description: When it was built, by its own config.
                    format: date-time
                    type: string
                  digest:
                    description: The image's digest.
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  tag:
                    description: The tag.
                    type: string
                required:
                - digest
                - tag
                type: object
                x-kubernetes-map-type: atomic
              newest:
                description: The last image that it approved. It approves no older
                  one.
                properties:
                  built:
                    description: When it was built, by its own config.
                    format: date-time
                    type: string
                  digest:
                    description: The image's digest.
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  tag:
                    description: The tag.
                    type: string
                required:
                - digest
                - tag
                type: object
                x-kubernetes-map-type: atomic
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: The name may have 50 characters
          rule: size(self.metadata.name) <= 50
    served: true
    storage: true
    subresources:
      status: {}
