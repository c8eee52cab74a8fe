---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: approvedimages.trusted-execution-clusters.io
spec:
  group: trusted-execution-clusters.io
  names:
    categories:
    - tec
    kind: ApprovedImage
    listKind: ApprovedImageList
    plural: approvedimages
    shortNames:
    - aimg
    singular: approvedimage
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.approvedBy
      name: Approved by
      priority: 1
      type: string
    - jsonPath: .status.signature.signer
      name: Signed by
      priority: 1
      type: string
    - jsonPath: .status.source
      name: Source
      priority: 1
      type: string
    - jsonPath: .spec.image
      name: Image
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
          ApprovedImage lets nodes that boot one OS image have their disk keys.
          Deleting it withdraws that approval at once.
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
            description: ApprovedImageSpec names the image.
            properties:
              approvedBy:
                description: Who approved it, as the API server names them. "tec approve"
                  sets it, and the guard refuses another's name.
                maxLength: 1024
                type: string
              image:
                description: 'The bootable container image, by digest: registry/name@sha256:HEX.'
                type: string
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf
                - message: Image must be provided with a digest
                  rule: self.contains('@sha256:')
              imagePullSecrets:
                description: Secrets in this namespace with credentials for its registry.
                  Each must exist.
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
              trustLabel:
                description: |-
                  Approve the image although it cannot vouch for its initramfs, as when it has only a label.
                  Whoever writes the boot partition of a node that boots it can then have that node's key.
                type: boolean
            required:
            - image
            type: object
            x-kubernetes-validations:
            - message: approvedBy is set only at creation
              rule: '!has(self.approvedBy) || (has(oldSelf.approvedBy) && self.approvedBy
                == oldSelf.approvedBy)'
            - message: approvedBy cannot be removed
              rule: has(self.approvedBy) || !has(oldSelf.approvedBy)
          status:
            description: ApprovedImageStatus is written by the operator.
            properties:
              conditions:
                description: Committed is true once nodes may boot this image.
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
              firstSeen:
                description: When the image was first measured.
                format: date-time
                type: string
              layers:
                description: |-
                  Whether the layers have been read: Reading, Unreachable or Read. A label
                  commits the image before they are.
                type: string
              measurements:
                description: |-
                  Measurements are the parts of an image that a boot measures into the TPM.
                  Any approved image's loaders may start any approved image's kernel.
                properties:
                  kernels:
                    description: Each kernel that GRUB may start.
                    items:
                      description: Kernel is one Linux kernel.
                      properties:
                        digest:
                          description: Its Authenticode digest, as PCR 4 records it.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        file:
                          description: |-
                            The SHA-256 of its file, as GRUB records it in PCR 9. A label does not give it.
                            A gzip file is listed twice, unpacked and as it is stored.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        initramfs:
                          description: The SHA-256 of its own initramfs. A label does
                            not give it.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        version:
                          description: Its version, as its path in the image gives
                            it.
                          type: string
                      required:
                      - digest
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  loaders:
                    description: Each set of boot loaders that run together.
                    items:
                      description: |-
                        Loaders are the programs that run between the firmware and the kernel, by
                        their Authenticode digests. A set with GRUB starts a kernel, and any other a UKI.
                      properties:
                        grub:
                          description: GRUB, as PCR 4 records it.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        mok:
                          description: |-
                            What shim measures into PCR 14: its machine owner key lists. If a label
                            leaves them out, PCR 14 is not checked.
                          items:
                            description: Digest is a SHA-256 in lower-case hex.
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        sbatLevels:
                          description: What shim may measure into PCR 7 as its revocation
                            level, the usual one first.
                          items:
                            description: Digest is a SHA-256 in lower-case hex.
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        shim:
                          description: shim, as PCR 4 records it.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        signers:
                          description: The SHA-256 of each certificate that the loaders
                            are signed with, or that is built into shim.
                          items:
                            description: Digest is a SHA-256 in lower-case hex.
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        systemdBoot:
                          description: systemd-boot, as PCR 4 records it.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        vendorKeys:
                          description: What shim measures into PCR 7 when each of
                            its built-in keys vouches for a program.
                          items:
                            description: Digest is a SHA-256 in lower-case hex.
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  ukis:
                    description: Each unified kernel image.
                    items:
                      description: |-
                        UKI is a unified kernel image: a kernel, its initramfs and its command line in
                        one program. It is listed once for each way in which it boots: with each profile,
                        with each .dtbauto and .efifw section or none, and with or without its add-ons.
                      properties:
                        addOns:
                          description: The image's own add-ons, if the stub has loaded
                            them.
                          properties:
                            loadOptions:
                              description: Their arguments together, in each form
                                that PCR 12 may hold.
                              items:
                                description: Digest is a SHA-256 in lower-case hex.
                                pattern: ^[0-9a-f]{64}$
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            programs:
                              description: Their Authenticode digests, as PCR 4 records
                                them after the UKI.
                              items:
                                description: Digest is a SHA-256 in lower-case hex.
                                pattern: ^[0-9a-f]{64}$
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            sections:
                              description: Their device trees, microcode and initramfs
                                archives, as PCR 12 records them next.
                              items:
                                description: Digest is a SHA-256 in lower-case hex.
                                pattern: ^[0-9a-f]{64}$
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - programs
                          type: object
                        digest:
                          description: Its Authenticode digest, as PCR 4 records it.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        kernel:
                          description: That of the kernel inside, which PCR 4 holds
                            too if the firmware loads it.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        loadOptions:
                          description: |-
                            Its own command line, in each form that PCR 12 may hold when systemd-boot
                            passes it on.
                          items:
                            description: Digest is a SHA-256 in lower-case hex.
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        name:
                          description: Its file name, and what sets this way apart.
                          type: string
                        profile:
                          description: |-
                            The number of the profile. Any but the first boots only if spec.bootPolicy.ukiExtensions
                            has the digest of its .profile section.
                          format: int32
                          type: integer
                        sections:
                          description: What the stub measures into PCR 11, in that
                            order.
                          items:
                            description: UKISection is one measured part of a UKI.
                            properties:
                              digest:
                                description: The SHA-256 of its content.
                                pattern: ^[0-9a-f]{64}$
                                type: string
                              name:
                                description: Its name, such as .initrd.
                                type: string
                            required:
                            - digest
                            - name
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        signers:
                          description: The SHA-256 of each certificate that it, or
                            one of its add-ons, is signed with.
                          items:
                            description: Digest is a SHA-256 in lower-case hex.
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        stub:
                          description: The major version of its systemd-stub.
                          format: int32
                          type: integer
                        verifiedRoot:
                          description: What its command line holds the root to, if
                            anything.
                          type: string
                      required:
                      - digest
                      - sections
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  verbatim:
                    description: |-
                      Boots that a label describes in no shape that we know. Each is accepted
                      exactly as it stands, and never mixed with another image's parts.
                    items:
                      description: VerbatimBoot is a set of registers that must all
                        match.
                      properties:
                        pcrs:
                          description: The registers.
                          items:
                            description: PCREvents are the digests that one register
                              is extended with, in order.
                            properties:
                              events:
                                description: The digests.
                                items:
                                  description: Digest is a SHA-256 in lower-case hex.
                                  pattern: ^[0-9a-f]{64}$
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                              pcr:
                                description: The register's number.
                                format: int32
                                maximum: 23
                                minimum: 0
                                type: integer
                            required:
                            - events
                            - pcr
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - pcrs
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              progress:
                description: How far the download has come, while one is under way.
                properties:
                  readBytes:
                    description: How many have been read.
                    format: int64
                    type: integer
                  totalBytes:
                    description: How many there are.
                    format: int64
                    type: integer
                required:
                - readBytes
                - totalBytes
                type: object
              signature:
                description: Who has signed it, if the cluster object has a signature
                  policy.
                properties:
                  form:
                    description: Tag or Bundle.
                    type: string
                  issuer:
                    description: A keyless signer's issuer.
                    type: string
                  problem:
                    description: With no signer, what was found instead.
                    type: string
                  signer:
                    description: The key's fingerprint, or a keyless signer's subject.
                      Without one, the image is not committed.
                    type: string
                  trustedRoot:
                    description: The SHA-256 of the trusted root that vouched for
                      a keyless signer.
                    pattern: ^[0-9a-f]{64}$
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              source:
                description: 'Where the measurements came from: Label, Layers, LabelAndLayers
                  or Inherited.'
                type: string
              standing:
                description: |-
                  For an image that cannot vouch for its initramfs: Withheld while it needs spec.trustLabel,
                  and Provisional while it is approved only for that, or for want of a cluster object.
                  Inherited while one that an earlier operator approved is measured again.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
