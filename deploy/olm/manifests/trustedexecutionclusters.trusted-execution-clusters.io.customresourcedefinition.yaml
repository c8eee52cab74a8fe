# Written by 'make generate'. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: trustedexecutionclusters.trusted-execution-clusters.io
spec:
  group: trusted-execution-clusters.io
  names:
    categories:
    - tec
    kind: TrustedExecutionCluster
    listKind: TrustedExecutionClusterList
    plural: trustedexecutionclusters
    shortNames:
    - tecluster
    singular: trustedexecutioncluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=="Hardened")].status
      name: Hardened
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.publicTrusteeAddr
      name: Broker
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
          TrustedExecutionCluster installs the key broker and the two registration
          servers in its namespace. Only one is active there. Deleting it deletes every
          Machine, unless --cascade=orphan is given.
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
            description: |-
              TrustedExecutionClusterSpec says where nodes reach the servers. A node keeps
              the broker's address and CA in its LUKS header, so addresses,
              ports and Secret names never change once set.
            properties:
              attestationKeyRegisterImage:
                description: Ignored. RELATED_IMAGE_ATTESTATION_KEY_REGISTER on the
                  operator chooses that image.
                type: string
              attestationKeyRegisterPort:
                description: The attestation key registration server's Service port.
                  Defaults to 8001.
                format: int32
                maximum: 65535
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf || oldSelf < 0 || oldSelf > 65535
              attestationKeyRegisterSecret:
                description: |-
                  A Secret with tls.crt, tls.key and ca.crt. The attestation key
                  registration server then serves TLS, and nodes are given ca.crt to trust.
                type: string
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf
              bootPolicy:
                description: |-
                  What a node must prove beyond having booted an approved image. A change takes
                  effect at once.
                properties:
                  confidentialVMs:
                    description: Which confidential VMs may attest through their vTPM.
                    properties:
                      collateral:
                        description: Where the vendors' revocation lists and TCB ratings
                          come from.
                        properties:
                          documents:
                            description: Copies of the vendors' answers. Their signatures
                              are checked like any other's.
                            items:
                              description: CollateralDocument is one answer of a vendor's
                                service.
                              properties:
                                body:
                                  description: The answer's body, in base64.
                                  format: byte
                                  type: string
                                issuerChain:
                                  description: |-
                                    For Intel's TCB info and QE identity, the answer's Issuer-Chain header: PEM,
                                    percent-encoded or not.
                                  type: string
                                url:
                                  description: What was asked for, exactly as the
                                    broker's 503 names it.
                                  maxLength: 256
                                  type: string
                              required:
                              - body
                              - url
                              type: object
                            maxItems: 64
                            type: array
                            x-kubernetes-list-map-keys:
                            - url
                            x-kubernetes-list-type: map
                          graceDays:
                            description: For how many days past its nextUpdate a document
                              is used, if no newer one can be had.
                            format: int32
                            maximum: 3650
                            minimum: 0
                            type: integer
                          offline:
                            description: Never ask AMD or Intel; use documents alone.
                            type: boolean
                        type: object
                      requireFreshReport:
                        description: |-
                          Refuse a hardware report that was not made for this very challenge. It takes
                          trustee-attester v0.21 or later. The vTPM's quote is always fresh.
                        type: boolean
                      snp:
                        description: AMD SEV-SNP.
                        properties:
                          launchMeasurements:
                            description: The paravisors that you trust. Each can claim
                              any PCR values.
                            items:
                              description: |-
                                LaunchMeasurement is a SHA-384 in hex, in either case: an SNP report's
                                MEASUREMENT or a TD quote's MRTD. It identifies the paravisor that runs the vTPM.
                              maxLength: 128
                              pattern: ^\s*(sha384:|0x)?[0-9a-fA-F]{96}\s*$
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          minimumTCB:
                            description: |-
                              The oldest firmware for each product. A product that is not listed is refused. With none, no launch
                              measurement can be added, and no new Machine gets its key.
                            items:
                              description: SNPTCB holds the patch levels of an AMD
                                platform.
                              properties:
                                bootLoader:
                                  description: The secure processor's boot loader.
                                  format: int32
                                  maximum: 255
                                  minimum: 0
                                  type: integer
                                fmc:
                                  description: The first mutable code, which only
                                    Turin has.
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
                            maxItems: 8
                            type: array
                            x-kubernetes-list-map-keys:
                            - product
                            x-kubernetes-list-type: map
                        type: object
                      tdx:
                        description: Intel TDX.
                        properties:
                          allowedTCBStatuses:
                            description: Intel's ratings of a platform that are accepted
                              beside UpToDate.
                            items:
                              description: |-
                                VendorStatus is what a processor's maker says of a platform: one of Intel's TCB
                                statuses, or one of those below.
                              enum:
                              - UpToDate
                              - SWHardeningNeeded
                              - ConfigurationNeeded
                              - ConfigurationAndSWHardeningNeeded
                              - OutOfDate
                              - OutOfDateConfigurationNeeded
                              type: string
                            maxItems: 8
                            type: array
                            x-kubernetes-list-type: atomic
                          launchMeasurements:
                            description: The paravisors that you trust. Each can claim
                              any PCR values.
                            items:
                              description: |-
                                LaunchMeasurement is a SHA-384 in hex, in either case: an SNP report's
                                MEASUREMENT or a TD quote's MRTD. It identifies the paravisor that runs the vTPM.
                              maxLength: 128
                              pattern: ^\s*(sha384:|0x)?[0-9a-fA-F]{96}\s*$
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          minimumTCB:
                            description: The lowest TEE_TCB_SVN, compared byte by
                              byte.
                            pattern: ^[0-9a-fA-F]{32}$
                            type: string
                        type: object
                    type: object
                  extraGRUBFiles:
                    description: |-
                      Further files that GRUB may read, by SHA-256: a second initramfs, or a picture or large font. Any of them may be
                      loaded as an initramfs, so each is trusted as much as an image.
                    items:
                      description: |-
                        TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                        without "sha256:" or "0x" before it.
                      pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                      type: string
                    maxItems: 1024
                    type: array
                    x-kubernetes-list-type: atomic
                  firmwareApplications:
                    description: |-
                      Programs that the firmware may run before the boot loaders, by their digests
                      in PCR 4. Each is trusted as much as the firmware. List them in the order in
                      which they run.
                    items:
                      description: |-
                        TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                        without "sha256:" or "0x" before it.
                      pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  grubFiles:
                    description: |-
                      If there are any, GRUB may read only these files before the kernel, by SHA-256. Otherwise it may read text
                      and small fonts. It takes an event log to show them.
                    items:
                      description: |-
                        TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                        without "sha256:" or "0x" before it.
                      pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                      type: string
                    maxItems: 1024
                    type: array
                    x-kubernetes-list-type: atomic
                  kernelArguments:
                    description: Kernel arguments that are allowed beside the default
                      ones.
                    items:
                      description: |-
                        ArgumentPattern is one kernel argument. In its value, after the first "=", a "*"
                        stands for any run of letters, digits and _.:/+@[]- characters.
                      maxLength: 1024
                      pattern: ^\s*[^\s*=]+(=\S*)?\s*$
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  omitDefaultKernelArguments:
                    description: Allow kernelArguments alone, and none of the default
                      ones.
                    type: boolean
                  pcr14:
                    description: |-
                      Values of PCR 14 that are allowed beside shim's own, for nodes that have
                      machine owner keys enrolled. "tec pcrs --mok-variables" prints one.
                    items:
                      description: |-
                        TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                        without "sha256:" or "0x" before it.
                      pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  platforms:
                    description: |-
                      If there are any, a node's PCR 7 must be that of one of these platforms.
                      "tec approve --platform" adds one.
                    items:
                      description: Platform is one kind of firmware with one set of
                        Secure Boot keys.
                      properties:
                        name:
                          description: What refusals call it.
                          maxLength: 63
                          minLength: 1
                          type: string
                        pcr7:
                          description: |-
                            Whole values of PCR 7 that you know to have Secure Boot on. They change with
                            shim's version.
                          items:
                            description: |-
                              TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                              without "sha256:" or "0x" before it.
                            pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                            type: string
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        variables:
                          description: Its keys. They stay the same when an image
                            is updated.
                          properties:
                            authorities:
                              description: |-
                                The event for each entry of db, when it vouches for a program. A node with no
                                event log cannot be matched without them.
                              items:
                                description: |-
                                  TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                                  without "sha256:" or "0x" before it.
                                pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                                type: string
                              maxItems: 32
                              type: array
                              x-kubernetes-list-type: atomic
                            db:
                              description: The allowed signers.
                              pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                              type: string
                            dbx:
                              description: The forbidden signers and programs.
                              pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                              type: string
                            kek:
                              description: The key exchange keys.
                              pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                              type: string
                            pk:
                              description: The platform key.
                              pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                              type: string
                          required:
                          - db
                          - dbx
                          - kek
                          - pk
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: A platform needs variables or pcr7
                        rule: has(self.variables) || (has(self.pcr7) && size(self.pcr7)
                          > 0)
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  requireConfidentialVM:
                    description: Refuse a node that is not one of confidentialVMs.
                    type: boolean
                  requireEventLog:
                    description: |-
                      Refuse a node that sends no event log, and a boot whose initramfs no approved image can vouch for. Only
                      tec-agent sends a log. Unset, this holds for new Machines, unless the profile is Stock.
                    type: boolean
                  requireSecureBoot:
                    description: |-
                      Refuse a node unless its event log, or a pinned platform, proves that Secure Boot is on. Unset, this holds
                      for new Machines, unless the profile is Stock.
                    type: boolean
                  requireUKI:
                    description: |-
                      Refuse a node that boots through GRUB's linux command, so that a fleet of UKIs
                      cannot be booted by that weaker chain.
                    type: boolean
                  requireVerifiedRoot:
                    description: |-
                      Refuse a boot unless its command line holds the root to a digest, by roothash=, usrhash= or composefs=.
                      That must be inside the UKI, or listed literally in kernelArguments.
                    type: boolean
                  signers:
                    description: |-
                      Secure Boot signers that may vouch for code on any Machine, beside those of its image and of its
                      own first boot, by the SHA-256 of each certificate. "tec approve --signer" adds one.
                    items:
                      description: |-
                        TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                        without "sha256:" or "0x" before it.
                      pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  ukiExtensions:
                    description: |-
                      What a UKI may take from its boot partition: add-ons, credentials and
                      extension images, by their digests in PCR 4, 12 and 13. It takes an event log
                      to show them.
                    items:
                      description: |-
                        TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                        without "sha256:" or "0x" before it.
                      pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              enrollment:
                description: Which nodes may join.
                properties:
                  allowedEKs:
                    description: |-
                      Endorsement keys that are trusted with or without a certificate, by the
                      fingerprint that "tec-agent ek" prints.
                    items:
                      description: |-
                        TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                        without "sha256:" or "0x" before it.
                      pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                      type: string
                    maxItems: 10000
                    type: array
                    x-kubernetes-list-type: atomic
                  bannedEKs:
                    description: Endorsement keys whose TPMs may neither enrol nor
                      get a key, whatever else holds.
                    items:
                      description: |-
                        TypedDigest is a SHA-256 in hex as a person may type it: in either case, with or
                        without "sha256:" or "0x" before it.
                      pattern: ^\s*(sha256:|0x)?[0-9a-fA-F]{64}\s*$
                      type: string
                    maxItems: 10000
                    type: array
                    x-kubernetes-list-type: atomic
                  ekChain:
                    description: Intermediate certificates, as PEM, for each new node
                      to send with its TPM's own.
                    maxLength: 32768
                    type: string
                  endorsementCAs:
                    description: |-
                      The TPM makers' certificate authorities, as PEM, one or more in each entry. Every certificate here is
                      trusted as a root. A maker vouches for strangers' TPMs too, so such a node also needs a join token.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  google:
                    description: Admits the VMs of your projects on Google Compute
                      Engine, with no join token. It needs the mode Endorsed.
                    properties:
                      endorsementCAs:
                        description: |-
                          Google's authorities for vTPMs, as PEM, one or more in each entry. Every certificate here is
                          trusted as a root. They admit no VM of another project, even with a join token.
                        items:
                          type: string
                        maxItems: 256
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                      projects:
                        description: The projects, each by its id or its number. Whoever
                          can start a VM in one can enrol it.
                        items:
                          pattern: ^[a-z0-9][-a-z0-9.:]{0,127}$
                          type: string
                        maxItems: 1000
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                    required:
                    - endorsementCAs
                    - projects
                    type: object
                  maxMachines:
                    description: While there are this many Machines, no node can enrol.
                      Defaults to 20000.
                    format: int32
                    minimum: 1
                    type: integer
                  mode:
                    description: |-
                      Token, the default, needs a join token from "tec ignition". FirstUse, the default with the profile Stock,
                      admits anyone. Endorsed needs tec-agent. In Manual, every key waits for "tec approve --key".
                    enum:
                    - Token
                    - FirstUse
                    - Endorsed
                    - Manual
                    type: string
                  unlockRounds:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      How many rounds a new node's later boots try the servers before clevis goes on to another slot: a
                      number, or "infinity". Defaults to 10. A first boot never gives up.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: Give a positive number, or infinity
                      rule: 'type(self) == int ? self > 0 : self == ''infinity'''
                type: object
                x-kubernetes-validations:
                - fieldPath: .endorsementCAs
                  message: Give the certificates themselves, as PEM
                  optionalOldSelf: true
                  rule: '!has(self.endorsementCAs) || self.endorsementCAs.all(e, size(e)
                    >= 200) || (oldSelf.hasValue() && has(oldSelf.value().endorsementCAs)
                    && self.endorsementCAs == oldSelf.value().endorsementCAs)'
                - fieldPath: .google.endorsementCAs
                  message: Give the certificates themselves, as PEM
                  optionalOldSelf: true
                  rule: '!has(self.google) || self.google.endorsementCAs.all(e, size(e)
                    >= 200) || (oldSelf.hasValue() && has(oldSelf.value().google)
                    && self.google.endorsementCAs == oldSelf.value().google.endorsementCAs)'
                - fieldPath: .ekChain
                  message: Give the certificates themselves, as PEM
                  optionalOldSelf: true
                  rule: '!has(self.ekChain) || size(self.ekChain) == 0 || self.ekChain.contains(''CERTIFICATE'')
                    || (oldSelf.hasValue() && has(oldSelf.value().ekChain) && self.ekChain
                    == oldSelf.value().ekChain)'
                - message: google admits nodes only in the mode Endorsed
                  rule: '!has(self.google) || (has(self.mode) && self.mode in [''Endorsed'',
                    ''Manual''])'
              externalTrustees:
                description: |-
                  Trustees outside the cluster. Each is given the disk keys, and a node that enrols
                  is told to try them after the broker, in this order.
                items:
                  description: ExternalTrustee is a Trustee that runs elsewhere, and
                    that the operator keeps in step.
                  properties:
                    adminURL:
                      description: |-
                        Where the operator reaches its admin API, if not at url. Disk keys travel
                        there, so it must be https unless it is on loopback.
                      maxLength: 300
                      pattern: ^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?$
                      type: string
                    ca:
                      description: The certificates to trust for it, as PEM. Without
                        them, the system's are.
                      maxLength: 16384
                      type: string
                    drain:
                      description: |-
                        Take every key and approval out of it, and stop giving nodes its address. Set
                        this, and wait for TrusteeSynced, before you remove the entry.
                      type: boolean
                    name:
                      description: What status calls it. It is also the audience of
                        its admin tokens.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    url:
                      description: Where nodes reach it. A node that enrols keeps
                        this, and the CA, for life.
                      maxLength: 300
                      pattern: ^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?$
                      type: string
                  required:
                  - name
                  - url
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: A ca must hold certificates as PEM, from BEGIN CERTIFICATE
                    to END CERTIFICATE
                  optionalOldSelf: true
                  rule: self.all(e, !has(e.ca) || size(e.ca) == 0 || e.ca.contains('CERTIFICATE'))
                    || (oldSelf.hasValue() && self == oldSelf.value())
              fallbackBrokers:
                description: |-
                  Brokers outside the cluster, for a cold start. A node tries them after the cluster's
                  own. It learns of them when it enrols, and again when its key is rotated.
                items:
                  description: FallbackBroker is a broker outside the cluster, as
                    "tec broker --snapshot" runs one.
                  properties:
                    ca:
                      description: The certificates to trust for it, as PEM. The default
                        is the CA of the cluster's broker.
                      maxLength: 16384
                      type: string
                    url:
                      description: 'Where nodes reach it: http://host[:port] or https://host[:port].'
                      maxLength: 300
                      pattern: ^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?$
                      type: string
                  required:
                  - url
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: A ca must hold certificates as PEM, from BEGIN CERTIFICATE
                    to END CERTIFICATE
                  optionalOldSelf: true
                  rule: self.all(e, !has(e.ca) || size(e.ca) == 0 || e.ca.contains('CERTIFICATE'))
                    || (oldSelf.hasValue() && self == oldSelf.value())
              keyBroker:
                description: |-
                  What answers at publicTrusteeAddr: Builtin, the default, or Trustee. It may be
                  changed either way.
                enum:
                - Builtin
                - Trustee
                type: string
              managedTLS:
                description: |-
                  Serve TLS under a CA that the operator makes, in the Secret tec-ca, wherever no Secret is named above. Nodes
                  keep that CA, so it is as precious as a disk key. Unset, it is on, but not with the profile Stock, nor for
                  Trustee as the broker. After a change, the built-in broker serves each scheme that a Machine uses.
                type: boolean
              nodes:
                description: Whether only attested nodes join the cluster, and stay
                  in it.
                properties:
                  addressRanges:
                    description: |-
                      The networks of the nodes' own addresses, as CIDRs. A kubelet's serving certificate may name no other
                      address. Leave out the addresses of Services and load balancers.
                    items:
                      format: cidr
                      maxLength: 64
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: set
                  apiServer:
                    description: The API server's URL as nodes see it, for "tec-agent
                      kubeconfig".
                    maxLength: 300
                    pattern: ^https://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?/?$
                    type: string
                  certificateSeconds:
                    description: How long a kubelet's certificate lasts. None can
                      be revoked. Defaults to 86400, a day.
                    format: int32
                    minimum: 600
                    type: integer
                  domains:
                    description: |-
                      The DNS domains of the nodes' own names, such as nodes.example.com. A serving certificate's name
                      has no dot, or is directly in one of these.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9-]+(\.[a-z0-9-]+)*$
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: set
                  evict:
                    description: Evict the pods of a failing node. A silent node's
                      never are.
                    type: boolean
                  exempt:
                    description: |-
                      A Node that has any of these labels keeps ordinary approval, and is never tainted. The operator and its
                      servers run there. No kubelet can set such a label. Defaults to node-role.kubernetes.io/control-plane.
                    items:
                      maxLength: 316
                      pattern: ^(node-role|([a-z0-9]([-a-z0-9]*[a-z0-9])?\.)*node-restriction)\.kubernetes\.io/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: set
                  heartbeatSeconds:
                    description: How often a node attests. One that misses three is
                      silent. Defaults to 360.
                    format: int32
                    maximum: 3600
                    minimum: 1
                    type: integer
                  maxTainted:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'How many Nodes may be tainted at once: a number,
                      or a share of all Nodes, rounded up. Defaults to 20%.'
                    maxLength: 4
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: Give a number, or a share from 0% to 100%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                  mode:
                    description: |-
                      Audit lets attested nodes join, and labels every Node. Enforce also refuses other nodes, and taints
                      those that do not pass. Unset, all this is off. Either needs "tec manifests --nodes" to be applied.
                    enum:
                    - Audit
                    - Enforce
                    type: string
                type: object
              pcrsComputeImage:
                description: Ignored. RELATED_IMAGE_COMPUTE_PCRS on the operator chooses
                  that image.
                type: string
              profile:
                description: |-
                  Stock gives unset fields the meaning that upstream's nodes need: no TLS, no join token, no event
                  log, no proof of Secure Boot, no recovery recipient, and a label is enough for an image.
                enum:
                - Stock
                type: string
              publicAttestationKeyRegisterAddr:
                description: |-
                  The attestation key registration server's address as nodes see it:
                  host[:port], with no scheme. Without it, nodes are not told to register a
                  key, and an administrator creates each AttestationKey.
                maxLength: 300
                type: string
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf || oldSelf.contains('://')
                - message: Give host or host:port, with a port from 1 to 65535, and
                    no scheme or path. The TLS settings choose the scheme
                  optionalOldSelf: true
                  rule: size(self) == 0 || self.trim().matches('^(([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:.]+])(:(0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?)?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)/*$')
                    || (oldSelf.hasValue() && self == oldSelf.value())
              publicRegisterServerAddr:
                description: |-
                  The registration server's address as nodes see it: host[:port], with no
                  scheme. It defaults to the host of publicTrusteeAddr with registerServerPort.
                maxLength: 300
                type: string
                x-kubernetes-validations:
                - message: Give host or host:port, with a port from 1 to 65535, and
                    no scheme or path. The TLS settings choose the scheme
                  optionalOldSelf: true
                  rule: size(self) == 0 || self.trim().matches('^(([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:.]+])(:(0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?)?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)/*$')
                    || (oldSelf.hasValue() && self == oldSelf.value())
              publicTrusteeAddr:
                description: |-
                  The key broker's address as nodes see it: host[:port], with no scheme.
                  No node can enrol until it is set. It may be added after creation.
                maxLength: 300
                type: string
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf || oldSelf.contains('://')
                - message: Give host or host:port, with a port from 1 to 65535, and
                    no scheme or path. The TLS settings choose the scheme
                  optionalOldSelf: true
                  rule: size(self) == 0 || self.trim().matches('^(([A-Za-z0-9_.-]+|[[][0-9A-Fa-f:.]+])(:(0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?)?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)/*$')
                    || (oldSelf.hasValue() && self == oldSelf.value())
              recovery:
                description: Automatic backups, the recovery copy on each disk, and
                  the retention of deleted keys.
                properties:
                  credentialsSecret:
                    description: |-
                      A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and with ca.crt if the system
                      does not trust the server's CA.
                    type: string
                  endpoint:
                    description: The S3 server, such as https://s3.eu-west-1.amazonaws.com.
                    maxLength: 300
                    pattern: ^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?$
                    type: string
                  maxRetained:
                    description: While this many keys are retained, no node can enrol.
                      Defaults to 20000.
                    format: int32
                    minimum: 1
                    type: integer
                  recipients:
                    description: |-
                      age public keys. Backups are encrypted to them, and so is a copy of each node's disk
                      key, which tec-agent keeps in its LUKS header.
                    items:
                      maxLength: 4096
                      pattern: ^\s*age1[0-9a-z]+\s*$
                      type: string
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  region:
                    description: The bucket's region. Unset, the server is asked.
                    type: string
                  retentionDays:
                    description: |-
                      For how many days a deleted or replaced key is retained. Defaults to 30. Raising it
                      applies to keys that are retained already, and lowering it does not.
                    format: int32
                    maximum: 3650
                    minimum: 1
                    type: integer
                  url:
                    description: |-
                      Where the operator stores a new backup after each change, and daily: s3://BUCKET[/PREFIX],
                      or file:///DIRECTORY in its pod. Give each cluster a place of its own.
                    maxLength: 1024
                    pattern: ^(s3://[^/\s]+(/.*)?|file:///.+)$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: url needs recipients to encrypt the backups to
                  rule: '!has(self.url) || (has(self.recipients) && size(self.recipients)
                    > 0)'
                - message: An s3:// url needs endpoint and credentialsSecret
                  rule: '!has(self.url) || !self.url.startsWith(''s3:'') || (has(self.endpoint)
                    && has(self.credentialsSecret))'
              registerServerImage:
                description: Ignored. RELATED_IMAGE_REGISTRATION_SERVER on the operator
                  chooses that image.
                type: string
              registerServerPort:
                description: The registration server's Service port. Defaults to 8000.
                format: int32
                maximum: 65535
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf || oldSelf < 0 || oldSelf > 65535
              registerServerSecret:
                description: |-
                  A Secret with tls.crt and tls.key. The registration server, which answers
                  Ignition, then serves TLS.
                type: string
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf
              serviceType:
                description: |-
                  The type of the three Services. Unset, they are created as ClusterIP, and
                  any type that you give them stays.
                enum:
                - ClusterIP
                - NodePort
                - LoadBalancer
                type: string
              signatures:
                description: Whose signature an image needs. Unset, whoever may create
                  an ApprovedImage decides.
                properties:
                  repositories:
                    description: With any here, an image is committed only if it is
                      in one of them, and one of that one's signers has signed it.
                    items:
                      description: SignedRepository names the signers of a repository.
                        Any one of them is enough.
                      properties:
                        identities:
                          description: Keyless signers.
                          items:
                            description: Identity is a keyless signer.
                            properties:
                              issuer:
                                description: The OIDC issuer's URL, exactly.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              subject:
                                description: 'The certificate''s subject, exactly:
                                  an address, or a workflow''s URL.'
                                maxLength: 1024
                                minLength: 1
                                type: string
                              subjectPattern:
                                description: Or a regular expression that the whole
                                  subject matches.
                                maxLength: 1024
                                minLength: 1
                                type: string
                            required:
                            - issuer
                            type: object
                            x-kubernetes-validations:
                            - message: Give either subject or subjectPattern
                              rule: has(self.subject) != has(self.subjectPattern)
                          maxItems: 16
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        keys:
                          description: 'Public keys, as PEM: the content of cosign.pub.'
                          items:
                            maxLength: 8192
                            pattern: '-----BEGIN PUBLIC KEY-----'
                            type: string
                          maxItems: 16
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        name:
                          description: The repository, as registry/name. One that
                            ends in /* stands for all below it.
                          maxLength: 300
                          pattern: ^[^\s/@*]+(/[a-z0-9._-]+)*/([a-z0-9._-]+|\*)$
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: Give keys or identities
                        rule: has(self.keys) || has(self.identities)
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  trustedRoot:
                    description: Sigstore's trusted_root.json, for keyless identities.
                      Nothing is ever fetched from Sigstore.
                    maxLength: 131072
                    type: string
                type: object
                x-kubernetes-validations:
                - message: Keyless identities need a trustedRoot
                  rule: has(self.trustedRoot) || !has(self.repositories) || self.repositories.all(r,
                    !has(r.identities))
              trusteeImage:
                description: Ignored. RELATED_IMAGE_TRUSTEE on the operator chooses
                  that image.
                type: string
              trusteeKbsPort:
                description: The key broker's Service port. Defaults to 8080.
                format: int32
                maximum: 65535
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf || oldSelf < 0 || oldSelf > 65535
              trusteeSecret:
                description: |-
                  A Secret with tls.crt, tls.key and ca.crt. The key broker then serves TLS,
                  and nodes are given ca.crt to trust.
                type: string
                x-kubernetes-validations:
                - message: Value is immutable
                  rule: self == oldSelf
              trusteeWaivesEventLog:
                description: |-
                  Give Trustees the keys of Machines that must send an event log, too. Trustee
                  reads none, so there such a node's initramfs and command line go unproven.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: Value is required once set
              rule: '!has(oldSelf.publicTrusteeAddr) || has(self.publicTrusteeAddr)'
            - message: Value is required once set
              rule: '!has(oldSelf.publicAttestationKeyRegisterAddr) || has(self.publicAttestationKeyRegisterAddr)'
            - message: Value must be set at creation
              rule: has(oldSelf.publicAttestationKeyRegisterAddr) == has(self.publicAttestationKeyRegisterAddr)
            - message: Value is required once set
              rule: '!has(oldSelf.trusteeSecret) || has(self.trusteeSecret)'
            - message: Value must be set at creation
              rule: has(oldSelf.trusteeSecret) == has(self.trusteeSecret)
            - message: Value is required once set
              rule: '!has(oldSelf.attestationKeyRegisterSecret) || has(self.attestationKeyRegisterSecret)'
            - message: Value must be set at creation
              rule: has(oldSelf.attestationKeyRegisterSecret) == has(self.attestationKeyRegisterSecret)
            - message: Value is required once set
              rule: '!has(oldSelf.registerServerSecret) || has(self.registerServerSecret)'
            - message: Value must be set at creation
              rule: has(oldSelf.registerServerSecret) == has(self.registerServerSecret)
            - message: Value is required once set
              rule: '!has(oldSelf.trusteeKbsPort) || has(self.trusteeKbsPort)'
            - message: Value must be set at creation
              rule: has(oldSelf.trusteeKbsPort) == has(self.trusteeKbsPort)
            - message: Value is required once set
              rule: '!has(oldSelf.registerServerPort) || has(self.registerServerPort)'
            - message: Value must be set at creation
              rule: has(oldSelf.registerServerPort) == has(self.registerServerPort)
            - message: Value is required once set
              rule: '!has(oldSelf.attestationKeyRegisterPort) || has(self.attestationKeyRegisterPort)'
            - message: Value must be set at creation
              rule: has(oldSelf.attestationKeyRegisterPort) == has(self.attestationKeyRegisterPort)
            - message: Trustee reads no event log, so with bootPolicy.requireEventLog
                no node could boot
              rule: '!has(self.keyBroker) || self.keyBroker != ''Trustee'' || !has(self.bootPolicy)
                || !has(self.bootPolicy.requireEventLog) || !self.bootPolicy.requireEventLog'
            - message: Trustee reads no event log, so bootPolicy.requireSecureBoot
                needs bootPolicy.platforms
              rule: '!has(self.keyBroker) || self.keyBroker != ''Trustee'' || !has(self.bootPolicy)
                || !has(self.bootPolicy.requireSecureBoot) || !self.bootPolicy.requireSecureBoot
                || (has(self.bootPolicy.platforms) && size(self.bootPolicy.platforms)
                > 0)'
            - message: Only the built-in broker can enforce bootPolicy.requireConfidentialVM
              rule: '!has(self.keyBroker) || self.keyBroker != ''Trustee'' || !has(self.bootPolicy)
                || !has(self.bootPolicy.requireConfidentialVM) || !self.bootPolicy.requireConfidentialVM'
            - message: Only the built-in broker can serve nodes.mode
              rule: '!has(self.keyBroker) || self.keyBroker != ''Trustee'' || !has(self.nodes)
                || !has(self.nodes.mode)'
            - message: A new SEV-SNP launch measurement needs bootPolicy.confidentialVMs.snp.minimumTCB
              rule: size(self.?bootPolicy.confidentialVMs.snp.minimumTCB.orValue([]))
                > 0 || !has(self.bootPolicy) || !has(self.bootPolicy.confidentialVMs)
                || !has(self.bootPolicy.confidentialVMs.snp) || !has(self.bootPolicy.confidentialVMs.snp.launchMeasurements)
                || (has(oldSelf.bootPolicy) && has(oldSelf.bootPolicy.confidentialVMs)
                && has(oldSelf.bootPolicy.confidentialVMs.snp) && has(oldSelf.bootPolicy.confidentialVMs.snp.launchMeasurements)
                && self.bootPolicy.confidentialVMs.snp.launchMeasurements.all(m, m
                in oldSelf.bootPolicy.confidentialVMs.snp.launchMeasurements))
          status:
            description: TrustedExecutionClusterStatus is written by the operator.
            properties:
              backupSigner:
                description: The key that signs this cluster's backups. Name it beside
                  your age identity.
                type: string
              bannedEKs:
                description: |-
                  The endorsement keys that "tec revoke --ek" has banned. They are here so that applying the
                  object's manifest again does not lift a ban.
                items:
                  description: |-
                    Fingerprint is "sha256:" and the hex SHA-256 of a public key's DER
                    SubjectPublicKeyInfo.
                  pattern: ^sha256:[0-9a-f]{64}$
                  type: string
                maxItems: 10000
                type: array
                x-kubernetes-list-type: set
              caFingerprint:
                description: The key of the CA of managed TLS. Once it is set, no
                  other CA is made or used.
                pattern: ^sha256:[0-9a-f]{64}$
                type: string
              conditions:
                description: |-
                  Ready, Installed, Configured, KnownTrusteeAddress, Enrolling, UpToDate and Hardened; with a Trustee, also
                  TrusteeSynced and TrusteeServesAll; with automatic backups, BackedUp; with spec.nodes.mode, NodesAttested.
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
              established:
                description: |-
                  True once this object has its finalizer and its first child. From then on
                  an orphaning delete leaves a trace, so it is safe to give it Machines.
                type: boolean
              lastBackup:
                description: The last automatic backup.
                properties:
                  fleet:
                    description: A digest of what a cold start takes from it. Empty
                      if it lacks a lost key.
                    type: string
                  inputs:
                    description: A digest of everything whose change calls for a new
                      backup.
                    type: string
                  name:
                    description: Its name under spec.recovery.url.
                    type: string
                  time:
                    description: When the cluster looked like it.
                    format: date-time
                    type: string
                required:
                - inputs
                - name
                - time
                type: object
              nodes:
                description: The cluster's Nodes, while spec.nodes.mode is set.
                properties:
                  approver:
                    description: The operator's name at the API server, which alone
                      may approve a kubelet's request for a certificate.
                    type: string
                  exempt:
                    description: The Nodes that have one of the exempt labels.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  states:
                    additionalProperties:
                      format: int32
                      type: integer
                    description: How many of the other Nodes are in each state.
                    type: object
                    x-kubernetes-map-type: atomic
                required:
                - approver
                type: object
              retainedKeys:
                description: How many deleted or replaced disk keys are retained.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
