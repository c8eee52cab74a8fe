---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: attestationkeys.trusted-execution-clusters.io
spec:
  group: trusted-execution-clusters.io
  names:
    categories:
    - tec
    kind: AttestationKey
    listKind: AttestationKeyList
    plural: attestationkeys
    shortNames:
    - ak
    singular: attestationkey
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.uuid
      name: Machine ID
      priority: 1
      type: string
    - jsonPath: .status.manufacturer
      name: Maker
      priority: 1
      type: string
    - jsonPath: .status.fingerprint
      name: Fingerprint
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          AttestationKey is the public half of the key that a node's TPM signs quotes with. Deleting it stops that
          node's attestations until an administrator approves it again; it does not free the Machine for another key.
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
            description: AttestationKeySpec holds the key and the Machine that it
              claims.
            properties:
              claim:
                description: |-
                  Vouched if you created the key, or it is bound. A key that a node filed is Early while it waits, Contested
                  once its Machine has turned it away, and Revoked if you had deleted it. The operator adds it if it is
                  missing.
                enum:
                - Vouched
                - Early
                - Contested
                - Revoked
                type: string
              diskShown:
                description: |-
                  When the node that filed this key showed the LUKS token of that Machine's disk, as after a new mainboard.
                  Only an administrator binds such a key.
                format: date-time
                type: string
              endorsement:
                description: What the registration server learned of the key's TPM.
                properties:
                  certificates:
                    description: |-
                      That key's certificate, and then any intermediates, each as DER. They are kept
                      only with a proof.
                    items:
                      format: byte
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  detail:
                    description: The same in words; or, with a proof, why a certificate
                      could not be used.
                    type: string
                  ek:
                    description: The endorsement key that the node presented.
                    pattern: ^sha256:[0-9a-f]{64}$
                    type: string
                  failure:
                    description: Why it did not.
                    type: string
                  proven:
                    description: |-
                      True if the node proved that the attestation key is a restricted signing key,
                      fixed in the TPM that has that endorsement key.
                    type: boolean
                required:
                - ek
                type: object
              publicKey:
                description: The RSA public key, as a PEM SubjectPublicKeyInfo.
                type: string
              uuid:
                description: |-
                  The spec.id of the Machine that the key belongs to. Without it the key
                  waits.
                type: string
            required:
            - publicKey
            type: object
            x-kubernetes-validations:
            - message: spec.claim cannot be left out while the key waits; use tec
                approve --key
              rule: has(self.claim) || !has(oldSelf.claim) || oldSelf.claim == 'Vouched'
          status:
            description: AttestationKeyStatus is written by the operator.
            properties:
              conditions:
                description: Approved is true while the key is bound to its Machine.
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
              ekFingerprint:
                description: |-
                  The endorsement key that answered the challenge. It may be a software key, unless
                  it is in enrollment.allowedEKs or a manufacturer is shown.
                pattern: ^sha256:[0-9a-f]{64}$
                type: string
              fingerprint:
                description: The key's fingerprint, as a Machine's binding records
                  it.
                pattern: ^sha256:[0-9a-f]{64}$
                type: string
              manufacturer:
                description: That TPM's maker, if its certificate leads to one in
                  enrollment.endorsementCAs.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
