---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: machines.trusted-execution-clusters.io
spec:
  group: trusted-execution-clusters.io
  names:
    categories:
    - tec
    kind: Machine
    listKind: MachineList
    plural: machines
    shortNames:
    - tecm
    singular: machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - description: The node's own claim
      jsonPath: .status.host.claims.hostname
      name: Hostname
      type: string
    - jsonPath: .spec.state.node
      name: Node
      priority: 1
      type: string
    - description: The node's own claim
      jsonPath: .status.host.claims.serial
      name: Serial
      priority: 1
      type: string
    - jsonPath: .status.host.address
      name: Address
      priority: 1
      type: string
    - description: The node's own claim
      jsonPath: .status.host.claims.macs[0]
      name: MAC
      priority: 1
      type: string
    - description: The node's own claim
      jsonPath: .status.host.claims.uuid
      name: UUID
      priority: 1
      type: string
    - jsonPath: .status.binding.instance.name
      name: Instance
      priority: 1
      type: string
    - jsonPath: .status.image
      name: Image
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Attested")].reason
      name: Last outcome
      priority: 1
      type: string
    - jsonPath: .status.lastAttestationTime
      name: Last attested
      priority: 1
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 1
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Machine is one node's encrypted disk. It owns the Secret that holds the disk
          key. Once the Machine is deleted, the key is retained for a time and not served.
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
            description: MachineSpec identifies the node.
            properties:
              attestationKeyFingerprint:
                description: |-
                  The administrator's choice of attestation key: the status.fingerprint of
                  an AttestationKey that names this Machine. It replaces any earlier binding,
                  and gives that TPM this disk. Unset, the first key to register is bound.
                pattern: ^sha256:[0-9a-f]{64}$
                type: string
              id:
                description: |-
                  The node's id, usually a UUID. Its disk key is in the Secret of this name,
                  and is served as default/ID/root.
                type: string
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf
              keyGeneration:
                description: |-
                  Raise this, as "tec rotate" does, to give the node a new disk key. The old one is
                  retired only when the node has confirmed the new.
                format: int32
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: Value cannot be lowered
                  rule: self >= oldSelf
              state:
                description: What the broker and tec have recorded of the node. The
                  operator adds it if it is missing.
                properties:
                  confirmedKeyGeneration:
                    description: The last key that the node has proven to open its
                      disks. The key before it is retired.
                    format: int32
                    minimum: 0
                    type: integer
                  eventLogSince:
                    description: When the node first got its key on an event log.
                      From then on it is refused without one.
                    format: date-time
                    type: string
                  ignition:
                    description: True if Ignition fetched its config. That registers
                      a key within minutes, unless it reboots and fetches another.
                    type: boolean
                  keyChosenBy:
                    description: The last choice of an attestation key or a vTPM that
                      was made with tec.
                    properties:
                      fingerprint:
                        description: The key that was chosen.
                        pattern: ^sha256:[0-9a-f]{64}$
                        type: string
                      user:
                        description: Who chose it, as the API server names them.
                        type: string
                    required:
                    - fingerprint
                    type: object
                  mayJoin:
                    description: The attestation key or vTPM of which an administrator
                      says that it is in a real TPM, and may join the cluster.
                    pattern: ^sha256:[0-9a-f]{64}$
                    type: string
                  new:
                    description: True until the disk key first leaves the cluster.
                      The defaults of the boot policy apply until then.
                    type: boolean
                  node:
                    description: The Node that this Machine is. It is set at its first
                      join, or by "tec approve --join", and only "tec reset --node"
                      frees it.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: Value is fixed; use tec reset --node
                      rule: self == oldSelf
                  proven:
                    description: The most that the node has proven of a boot. One
                      that proves less is refused.
                    properties:
                      firstBoot:
                        description: The one boot in which it may run Ignition, until
                          a later boot gets the key.
                        type: string
                      grubFiles:
                        description: Nothing that GRUB read before the kernel could
                          have been another kernel and initramfs.
                        type: boolean
                      initramfs:
                        description: An image has vouched for its initramfs.
                        type: boolean
                      secureBoot:
                        description: An event log has shown Secure Boot to be on.
                        type: boolean
                      signers:
                        description: |-
                          The Secure Boot signers of its first boot, and of the approved images that it has booted since.
                          Unset, they are not known yet.
                        items:
                          description: Digest is a SHA-256 in lower-case hex.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                      uki:
                        description: The node has booted a UKI.
                        type: boolean
                      verifiedRoot:
                        description: Its command line has held the root to a digest.
                        type: boolean
                    type: object
                  revoked:
                    description: While true, nobody gets the disk key. "tec revoke
                      --machine" sets it.
                    type: boolean
                  scheme:
                    description: How the node reaches the broker. The operator adds
                      it if it is missing.
                    enum:
                    - http
                    - https
                    type: string
                  token:
                    description: The join token that the node enrolled with.
                    pattern: ^[a-z2-7]{8}$
                    type: string
                  volume:
                    description: |-
                      The identity of the node's encrypted volume, which its initramfs extends PCR 15 with. The node
                      reports it once, and only "tec reset --volume" lets it report another.
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  vtpm:
                    description: |-
                      The confidential VM's vTPM that alone gets the disk key, or none to shut every key out.
                      The broker sets it once, and only an administrator changes it.
                    pattern: ^(none|sha256:[0-9a-f]{64})$
                    type: string
                  vtpmOpenUntil:
                    description: Until then, a Machine that has no vTPM takes the
                      first that proves an approved boot.
                    format: date-time
                    type: string
                type: object
            required:
            - id
            type: object
            x-kubernetes-validations:
            - message: spec.state cannot be left out; use tec reset to lower it
              rule: has(self.state) || !has(oldSelf.state)
          status:
            description: MachineStatus is written by the operator and the servers,
              each field by one.
            properties:
              backedUpKey:
                description: The checksum of the last staged key that went into a
                  backup.
                type: string
              binding:
                description: |-
                  The one attestation key that may ask for the disk key. This record
                  outlives the AttestationKey.
                properties:
                  ek:
                    description: The endorsement key of its TPM, if that was proven.
                    pattern: ^sha256:[0-9a-f]{64}$
                    type: string
                  fingerprint:
                    description: The bound key.
                    pattern: ^sha256:[0-9a-f]{64}$
                    type: string
                  instance:
                    description: The VM that has that TPM, if one of enrollment.google.endorsementCAs
                      says so.
                    properties:
                      id:
                        description: Its numeric id.
                        type: string
                      name:
                        description: Its name when the certificate was issued.
                        type: string
                      project:
                        description: Its project's id.
                        type: string
                      projectNumber:
                        description: That project's number.
                        type: string
                      zone:
                        description: Its zone.
                        type: string
                    required:
                    - id
                    - name
                    - project
                    - projectNumber
                    - zone
                    type: object
                  publicKey:
                    description: That key as PEM, so that a deleted Machine can come
                      back without its AttestationKey.
                    type: string
                  time:
                    description: When it was bound.
                    format: date-time
                    type: string
                required:
                - fingerprint
                - time
                type: object
              conditions:
                description: |-
                  Ready is false if the node's next boot would be refused. KeyReady says whether the disk key exists. Attested is the outcome of the
                  node's last request for it.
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
              heartbeat:
                description: Set once the running node has attested. It is written
                  only when it changes; the Lease of the Machine's name has the time.
                properties:
                  key:
                    description: The attestation key that ResetCount is of.
                    pattern: ^sha256:[0-9a-f]{64}$
                    type: string
                  message:
                    description: The refusal's text.
                    type: string
                  reason:
                    description: Why the last heartbeat was refused, unless lastBoot
                      and the policy show that.
                    type: string
                  resetCount:
                    description: The highest count of resets that its TPM has quoted.
                      A TPM may add a constant to it.
                    format: int64
                    type: integer
                required:
                - resetCount
                type: object
                x-kubernetes-map-type: atomic
              host:
                description: Which server this is.
                properties:
                  address:
                    description: Where its last request came from. Behind NAT or a
                      proxy, that is theirs.
                    type: string
                  claims:
                    description: What the node says of itself.
                    properties:
                      brokers:
                        description: The URLs of the brokers that its disk names.
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                      hostname:
                        description: Its hostname.
                        type: string
                      macs:
                        description: The addresses of its network cards.
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                      serial:
                        description: Its serial number, from DMI.
                        type: string
                      uuid:
                        description: Its system UUID, from DMI.
                        type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              image:
                description: The ApprovedImage whose kernel the node ran when it last
                  got its key, if only one has that kernel and initramfs.
                type: string
              key:
                description: The record that this Machine has a disk key. Only a rotation
                  gives it another.
                properties:
                  checksum:
                    description: A one-way checksum, which tells the right key from
                      any other.
                    type: string
                  generatedFor:
                    description: |-
                      The UID of the Machine that the key was made for. If it is not this one's,
                      as after a restore or a takeover, a disk may depend on the key already.
                    type: string
                  generation:
                    description: |-
                      Which of the Machine's keys this is. From 1 on, it is in the Secret ID.key-N, and
                      is served as default/ID/root-N.
                    format: int32
                    minimum: 0
                    type: integer
                  replaces:
                    description: The generation that it was staged to replace.
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - checksum
                type: object
              lastAttestationTime:
                description: |-
                  When the node last got its key. While the outcome stays the same, this is
                  refreshed at most every ten minutes.
                format: date-time
                type: string
              lastBoot:
                description: The last boot that a broker has judged, for "tec explain"
                  and the condition Ready.
                properties:
                  confidentialVM:
                    description: The hardware's report, if the quote is that of a
                      confidential VM's vTPM.
                    properties:
                      debug:
                        description: Whether the host may debug it.
                        type: boolean
                      fresh:
                        description: Whether the report was made for this challenge.
                        type: boolean
                      kind:
                        description: The kind of VM.
                        type: string
                      measurement:
                        description: Its launch measurement.
                        maxLength: 128
                        pattern: ^\s*(sha384:|0x)?[0-9a-fA-F]{96}\s*$
                        type: string
                      migratable:
                        description: Whether a migration agent may export its memory.
                        type: boolean
                      snpTCB:
                        description: An AMD platform's patch levels.
                        properties:
                          bootLoader:
                            description: The secure processor's boot loader.
                            format: int32
                            maximum: 255
                            minimum: 0
                            type: integer
                          fmc:
                            description: The first mutable code, which only Turin
                              has.
                            format: int32
                            maximum: 255
                            minimum: 0
                            type: integer
                          microcode:
                            description: The cores' microcode.
                            format: int32
                            maximum: 255
                            minimum: 0
                            type: integer
                          product:
                            description: The processor.
                            enum:
                            - Milan
                            - Genoa
                            - Turin
                            type: string
                          snp:
                            description: The SNP firmware.
                            format: int32
                            maximum: 255
                            minimum: 0
                            type: integer
                          tee:
                            description: Its operating system.
                            format: int32
                            maximum: 255
                            minimum: 0
                            type: integer
                        required:
                        - product
                        type: object
                      tdxTCB:
                        description: An Intel platform's.
                        pattern: ^[0-9a-fA-F]{32}$
                        type: string
                      vendorStatuses:
                        description: What the vendor says of the platform's parts.
                          Empty if it was not asked.
                        items:
                          description: |-
                            VendorStatus is what a processor's maker says of a platform: one of Intel's TCB
                            statuses, or one of those below.
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                      vmpl:
                        description: The privilege level that asked for an SNP report.
                          The paravisor's is 0.
                        format: int64
                        type: integer
                    required:
                    - kind
                    - measurement
                    type: object
                  eventLog:
                    description: Whether the node sent an event log.
                    type: boolean
                  eventLogError:
                    description: Why that log could not be read.
                    type: string
                  grub:
                    description: What GRUB's commands, in PCR 8, come to.
                    properties:
                      chainloaded:
                        description: Whether it chainloaded a program, in place of
                          running linux.
                        type: boolean
                      commandLine:
                        description: The kernel's path and then its arguments.
                        type: string
                      initrds:
                        description: How many files its initrd command names.
                        format: int32
                        type: integer
                      problem:
                        description: Why the commands do not show what was started.
                        type: string
                    type: object
                  id:
                    description: Tells this boot from the TPM's others.
                    type: string
                  loadOptions:
                    description: The command lines that were handed to a UKI, from
                      PCR 12.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  pcrs:
                    description: The registers that verdicts rest on. One that is
                      missing is zero.
                    items:
                      description: RecordedPCR is one register of a quote.
                      properties:
                        events:
                          description: The digests that the event log gives for it,
                            in order. PCR 8's are left out.
                          items:
                            description: Digest is a SHA-256 in lower-case hex.
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        pcr:
                          description: Its number.
                          format: int32
                          type: integer
                        unexplained:
                          description: True if those digests do not give the value,
                            and so prove nothing.
                          type: boolean
                        value:
                          description: Its value.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                      required:
                      - pcr
                      - value
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  plainFiles:
                    description: The files in PCR 9 whose content the node has shown
                      to be text or a font.
                    items:
                      description: Digest is a SHA-256 in lower-case hex.
                      pattern: ^[0-9a-f]{64}$
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  signers:
                    description: Who vouched for code, from PCR 7.
                    items:
                      description: |-
                        BootSigner is an entry of db, or of one of shim's lists, that Secure Boot has used. An event
                        that cannot be read counts as one too.
                      properties:
                        key:
                          description: The SHA-256 of its certificate or hash, or
                            else the event's digest.
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        shim:
                          description: Whether it is shim's.
                          type: boolean
                      required:
                      - key
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
                x-kubernetes-map-type: atomic
              lastRequestTime:
                description: When a node that has never had its key last asked in
                  vain, to within ten minutes. Its Machine expires only once it stops.
                format: date-time
                type: string
              loaderImage:
                description: The ApprovedImage whose boot loaders it ran then, if
                  that is another.
                type: string
              newTPMs:
                description: The TPMs that have shown this Machine's disk, and wait
                  for "tec approve --key".
                items:
                  description: NewTPM asks to take the place of a Machine's TPM.
                  properties:
                    attestationKey:
                      description: The name of its AttestationKey.
                      type: string
                    ek:
                      description: Its endorsement key, if that was proven.
                      pattern: ^sha256:[0-9a-f]{64}$
                      type: string
                    fingerprint:
                      description: That key, as the node's console shows it.
                      pattern: ^sha256:[0-9a-f]{64}$
                      type: string
                  required:
                  - attestationKey
                  - fingerprint
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              nextKey:
                description: The key that a rotation has staged, until the node confirms
                  it.
                properties:
                  checksum:
                    description: A one-way checksum, which tells the right key from
                      any other.
                    type: string
                  generatedFor:
                    description: |-
                      The UID of the Machine that the key was made for. If it is not this one's,
                      as after a restore or a takeover, a disk may depend on the key already.
                    type: string
                  generation:
                    description: |-
                      Which of the Machine's keys this is. From 1 on, it is in the Secret ID.key-N, and
                      is served as default/ID/root-N.
                    format: int32
                    minimum: 0
                    type: integer
                  replaces:
                    description: The generation that it was staged to replace.
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - checksum
                type: object
              pastBindings:
                description: The attestation keys that it was bound to before, the
                  latest last. Eight are kept.
                items:
                  description: PastBinding is an attestation key that a Machine was
                    bound to before.
                  properties:
                    fingerprint:
                      description: The key.
                      pattern: ^sha256:[0-9a-f]{64}$
                      type: string
                    replacedBy:
                      description: Who chose that other, if they used tec.
                      type: string
                    until:
                      description: When another took its place.
                      format: date-time
                      type: string
                  required:
                  - fingerprint
                  - until
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              possibleImages:
                description: If several have, no boot can tell them apart. These are
                  up to eight of them.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              previousImages:
                description: The image, or the possible images, of the kernel that
                  it ran before that. It would roll back to those.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              recentBoots:
                description: The outcomes of its last five boots, the latest last.
                items:
                  description: RecentBoot is one boot's outcome.
                  properties:
                    id:
                      description: Tells this boot from the TPM's others.
                      type: string
                    image:
                      description: The ApprovedImage that it got its key by.
                      type: string
                    reason:
                      description: KeyReleased, or why not.
                      type: string
                    time:
                      description: When the node first had it.
                      format: date-time
                      type: string
                  required:
                  - reason
                  - time
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              unregisteredSince:
                description: Since when the bound key has had no AttestationKey, so
                  that the node is refused.
                format: date-time
                type: string
              verifiedRoot:
                description: What that boot held its root to, if anything.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: status.binding changes only to the key in spec.attestationKeyFingerprint;
            use tec approve --key
          rule: '!has(oldSelf.status) || !has(oldSelf.status.binding) || (has(self.status)
            && has(self.status.binding) && (self.status.binding.fingerprint == oldSelf.status.binding.fingerprint
            ? (!has(oldSelf.status.binding.ek) || (has(self.status.binding.ek) &&
            self.status.binding.ek == oldSelf.status.binding.ek)) && (!has(oldSelf.status.binding.publicKey)
            || (has(self.status.binding.publicKey) && self.status.binding.publicKey
            == oldSelf.status.binding.publicKey)) : has(self.spec.attestationKeyFingerprint)
            && self.spec.attestationKeyFingerprint == self.status.binding.fingerprint))'
    served: true
    storage: true
    subresources:
      status: {}
