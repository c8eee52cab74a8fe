apiVersion: trusted-execution-clusters.io/v1alpha1
kind: TrustedExecutionCluster
metadata:
  annotations:
    trusted-execution-clusters.io/backup-keys: 20c74af7797a26c595924497d26485ec
    trusted-execution-clusters.io/backup-time: "2026-12-30T00:19:00Z"
  creationTimestamp: "2026-12-30T00:18:35Z"
  finalizers:
  - trusted-execution-clusters.io/uninstall
  generation: 2
  labels:
    trusted-execution-clusters.io/holds-keys: "true"
  name: trusted-execution-cluster
  namespace: format-1
  resourceVersion: "396"
  uid: eccad728-0b53-42e8-8a64-a63264d9481f
spec:
  attestationKeyRegisterPort: 13424
  bootPolicy:
    confidentialVMs:
      snp:
        launchMeasurements:
        - a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5
      tdx:
        launchMeasurements:
        - a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5
  publicAttestationKeyRegisterAddr: 127.142.0.2:13424
  publicTrusteeAddr: 127.142.0.2:13422
  registerServerPort: 13423
  trusteeKbsPort: 13422
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:35Z"
    message: The Deployments and Services exist.
    observedGeneration: 2
    reason: InstallationCompleted
    status: "True"
    type: Installed
  - lastTransitionTime: "2026-12-30T00:18:35Z"
    message: Nodes reach the broker at 127.142.0.2:13422.
    observedGeneration: 2
    reason: AddressFound
    status: "True"
    type: KnownTrusteeAddress
  - lastTransitionTime: "2026-12-30T00:18:35Z"
    message: 'Not hardened: attestation keys are trusted on first use, so nothing
      shows that one is in a TPM (enrollment.mode); with shim and GRUB and no event
      log, Secure Boot is not proven, and so neither is the kernel (bootPolicy.requireSecureBoot);
      a UKI may boot with Secure Boot off, where a driver from the boot partition
      can run first (bootPolicy.requireSecureBoot); with shim and GRUB and no event
      log, the initramfs and the kernel command line are not proven (bootPolicy.requireEventLog);
      GRUB may read any configuration, which can disguise another initramfs (bootPolicy.requireUKI
      or grubFiles); GRUB''s command line may name any root file system, and may run
      Ignition on a new node (bootPolicy.omitDefaultKernelArguments); PCR 7 is not
      pinned, so any Secure Boot keys are accepted (bootPolicy.platforms); a node
      with no bound vTPM need not be a confidential VM (bootPolicy.requireConfidentialVM);
      an SEV-SNP host may run firmware of any age (bootPolicy.confidentialVMs.snp.minimumTCB);
      a hardware report may be an old one (bootPolicy.confidentialVMs.requireFreshReport);
      the firmware is not judged; broker has no TLS; register-server has no TLS; attestation-key-register
      has no TLS.'
    observedGeneration: 2
    reason: ProtectionsOff
    status: "False"
    type: Hardened
  established: true
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: ApprovedImage
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:43Z"
  finalizers:
  - finalizer.approved-image.trusted-execution-clusters.io
  generation: 1
  name: made-up
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "245"
  uid: 1eb6f992-5acd-4f8a-a736-b36997e7051c
spec:
  image: 127.0.0.1:35377/labelled@sha256:1e2319c40327f54d744e3434d2fbd0b540a2e7c98a794de66cd69de46d3655dd
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:43Z"
    message: 'Nodes may boot this image. Unproven: the initramfs, which a label does
      not cover. Its layers add nothing: no boot files to start a node with: no shim
      at usr/lib/bootupd/updates/EFI/*/shimx64.efi or usr/lib/bootupd/updates/EFI/*/shimaa64.efi
      or usr/lib/efi/*/*/EFI/*/shimx64.efi or usr/lib/efi/*/*/EFI/*/shimaa64.efi;
      no GRUB at usr/lib/bootupd/updates/EFI/*/grubx64.efi or usr/lib/bootupd/updates/EFI/*/grubaa64.efi
      or usr/lib/efi/*/*/EFI/*/grubx64.efi or usr/lib/efi/*/*/EFI/*/grubaa64.efi;
      no kernel at usr/lib/modules/*/vmlinuz; no UKI at boot/EFI/Linux/*.efi or usr/lib/modules/*/*.efi'
    observedGeneration: 1
    reason: ImageCommitted
    status: "True"
    type: Committed
  firstSeen: "2026-12-30T00:18:43Z"
  layers: Read
  measurements:
    kernels:
    - digest: 2153bab41bd69649642e33a9c06e743b653cd6b02813fc1abd6b1cd14679302c
    loaders:
    - grub: f2b4dca96fd16de77195eea90e5dcfec054d4f08615c075674f160fd2c824904
      mok:
      - fccffbdf7e3b90977fcafd8f8c8790ec8ec04972e3859bee78b255756240576f
      - c4b73d8bf7c21ce7170d2cb6f1a5abcbcca081879367ec6485b57e93f3d5e8f7
      - 4bf5122f344554c53bde2ebb8cd2b7e3d1600ad631c385a5d7cce23c7785459a
      shim: bc4a224210a2b77005fabc4b9b9d7e524cc2c9c4ed726170c2a9f6759db99cbd
  source: Label
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: ApprovedImage
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:44Z"
  finalizers:
  - finalizer.approved-image.trusted-execution-clusters.io
  generation: 1
  name: recorded
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "251"
  uid: beda8032-1a75-40de-b533-d20277462432
spec:
  image: 127.0.0.1:35377/labelled@sha256:4690f5e6dfaac867900bfb005df455ba1ce1006beab9b5019b1b275091b84fdc
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:44Z"
    message: 'Nodes may boot this image. Unproven: the initramfs, which a label does
      not cover. Its layers add nothing: no boot files to start a node with: no shim
      at usr/lib/bootupd/updates/EFI/*/shimx64.efi or usr/lib/bootupd/updates/EFI/*/shimaa64.efi
      or usr/lib/efi/*/*/EFI/*/shimx64.efi or usr/lib/efi/*/*/EFI/*/shimaa64.efi;
      no GRUB at usr/lib/bootupd/updates/EFI/*/grubx64.efi or usr/lib/bootupd/updates/EFI/*/grubaa64.efi
      or usr/lib/efi/*/*/EFI/*/grubx64.efi or usr/lib/efi/*/*/EFI/*/grubaa64.efi;
      no kernel at usr/lib/modules/*/vmlinuz; no UKI at boot/EFI/Linux/*.efi or usr/lib/modules/*/*.efi'
    observedGeneration: 1
    reason: ImageCommitted
    status: "True"
    type: Committed
  firstSeen: "2026-12-30T00:18:44Z"
  layers: Read
  measurements:
    kernels:
    - digest: 9924f07006ac5f02c7dd8bed52f670e5c6dc6d771333bc16c753b9632d1cd4ed
    loaders:
    - grub: a68f6d71ebddaa19751ff8d729f67d11b0df8e4c49400c3e7e90de16119e1265
      mok:
      - 342c88bb9fde2c45eeaa17321262b089181e7e841ef5a4a5e8ed240920026f97
      - 45e89b4a5f8283cd8ae7c66bda8346697120c84880537aadb49a665c7d7eec0f
      - 4bf5122f344554c53bde2ebb8cd2b7e3d1600ad631c385a5d7cce23c7785459a
      shim: 80a66d53a945d2286fcadd780fae1c225aa732079cd67b5225dc78aaab4e2ff8
  source: Label
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:45Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 2
  name: machine-01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "305"
  uid: 4c8011e3-726e-4b54-a9dd-5bb159555751
spec:
  id: 01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8
  keyGeneration: 1
status:
  binding:
    fingerprint: sha256:71f6d37a22427c2f8ef6f99aa508d02fe98809e6841edde2210038114a842b8f
    time: "2026-12-30T00:18:45Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:45Z"
    message: The disk key is in the Secret 01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8.
    observedGeneration: 2
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:45Z"
    message: The node booted made-up and got its key.
    observedGeneration: 1
    reason: KeyReleased
    status: "True"
    type: Attested
  - lastTransitionTime: "2026-12-30T00:18:46Z"
    message: Key 1 is staged, but this node has never sent an event log, so it seems
      to have the stock pin. That cannot change a LUKS header, so the node keeps its
      key until it boots an image with tec-agent.
    observedGeneration: 2
    reason: StockNode
    status: "False"
    type: KeyRotated
  image: made-up
  key:
    checksum: 9563a198bfc364d80da11f5d38acb375
    generatedFor: 4c8011e3-726e-4b54-a9dd-5bb159555751
  lastAttestationTime: "2026-12-30T00:18:45Z"
  lastBoot:
    pcrs:
    - pcr: 4
      value: d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171
    - pcr: 14
      value: cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f
  nextKey:
    checksum: 5819d72d1b80dfbf7bfcd203e174764b
    generation: 1
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
    trusted-execution-clusters.io/key-confirmed: "1"
  creationTimestamp: "2026-12-30T00:18:44Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 2
  name: machine-1faafa48-957d-4095-9a66-10f46da48622
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "293"
  uid: 2491235e-4d1b-49de-b384-432f64e5cdeb
spec:
  id: 1faafa48-957d-4095-9a66-10f46da48622
  keyGeneration: 1
status:
  binding:
    fingerprint: sha256:43dd3894fb173e99370403bc4b5a9562c6a2ccd5b36732e80874ec67b44caeea
    time: "2026-12-30T00:18:45Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:45Z"
    message: The disk key is in the Secret 1faafa48-957d-4095-9a66-10f46da48622.key-1.
    observedGeneration: 2
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:45Z"
    message: The node booted made-up and got its key.
    observedGeneration: 2
    reason: KeyReleased
    status: "True"
    type: Attested
  - lastTransitionTime: "2026-12-30T00:18:45Z"
    message: The node has confirmed key 1. A backup from before that was staged no
      longer opens its disk.
    observedGeneration: 2
    reason: Rotated
    status: "True"
    type: KeyRotated
  image: made-up
  key:
    checksum: de5634c975c440990bd4ae91c8193ccc
    generation: 1
  lastAttestationTime: "2026-12-30T00:18:45Z"
  lastBoot:
    pcrs:
    - pcr: 4
      value: d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171
    - pcr: 14
      value: cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:53Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 1
  labels:
    trusted-execution-clusters.io/pending: "true"
  name: machine-2ccb3667-eecc-4a4a-ac7d-2a1ec3c1c570
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "378"
  uid: 95cb21db-4f3e-45a2-b9f0-47a29151e0f6
spec:
  id: 2ccb3667-eecc-4a4a-ac7d-2a1ec3c1c570
status:
  binding:
    fingerprint: sha256:4ca0e377212b24830b82c9bd0f8630c48ab9666507921bfb0994065f7547fdcf
    time: "2026-12-30T00:18:53Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:53Z"
    message: The disk key is in the Secret 2ccb3667-eecc-4a4a-ac7d-2a1ec3c1c570.
    observedGeneration: 1
    reason: KeyPresent
    status: "True"
    type: KeyReady
  key:
    checksum: 7bb24f465aa89f705722e2d5886b2599
    generatedFor: 95cb21db-4f3e-45a2-b9f0-47a29151e0f6
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
    trusted-execution-clusters.io/event-log-since: "2026-12-30T00:18:44Z"
  creationTimestamp: "2026-12-30T00:18:44Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 1
  name: machine-3277bcf8-3324-4b9d-91b8-59a734c96153
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "276"
  uid: a173563e-09ad-49fb-85b7-0dcc994a73be
spec:
  id: 3277bcf8-3324-4b9d-91b8-59a734c96153
status:
  binding:
    fingerprint: sha256:710b1db1c742fc9d14804ba4bb4d7e807f5434ab2b854404edf39ee5aa7dadaf
    time: "2026-12-30T00:18:44Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:44Z"
    message: The disk key is in the Secret 3277bcf8-3324-4b9d-91b8-59a734c96153.
    observedGeneration: 1
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:44Z"
    message: The node booted recorded and got its key.
    observedGeneration: 1
    reason: KeyReleased
    status: "True"
    type: Attested
  image: recorded
  key:
    checksum: 430502fe69675b862c5b3ee62290e258
    generatedFor: a173563e-09ad-49fb-85b7-0dcc994a73be
  lastAttestationTime: "2026-12-30T00:18:44Z"
  lastBoot:
    eventLog: true
    grub:
      commandLine: /vmlinuz console=ttyS0 quiet panic=-1
      initrds: 1
    pcrs:
    - events:
      - df3f619804a92fdb4057192dc43dd748ea778adc52bc498ce80524c014b81119
      pcr: 2
      value: 3d458cfe55cc03ea1f443f1562beec8df51c75e14a9fcf9a7234a13f198e7969
    - events:
      - 3d6772b4f84ed47595d72a2c4c5ffd15f5bb72c7507fe26f2aaee2c69d5633ba
      - df3f619804a92fdb4057192dc43dd748ea778adc52bc498ce80524c014b81119
      - 80a66d53a945d2286fcadd780fae1c225aa732079cd67b5225dc78aaab4e2ff8
      - a68f6d71ebddaa19751ff8d729f67d11b0df8e4c49400c3e7e90de16119e1265
      - 9924f07006ac5f02c7dd8bed52f670e5c6dc6d771333bc16c753b9632d1cd4ed
      - 9924f07006ac5f02c7dd8bed52f670e5c6dc6d771333bc16c753b9632d1cd4ed
      pcr: 4
      value: 5dc5215290fb0580fde9aa73289dc376ff8a2d4f3d44be186c27e451b91bad5e
    - events:
      - ccfc4bb32888a345bc8aeadaba552b627d99348c767681ab3141f5b01e40a40e
      - 3e98dafab7566f9fd417a577611b33f016c2977487ecd116d165be92812c1c98
      - d2de0342ec4bd9665c804475242a8e630450700439310a0c897707c662640613
      - 644aacf6f4015125233c459bc9e40f3fc82ccd14abb047dc50b7913c8095d1d7
      - 1963d580fcc0cede165e23837b55335eebe18750c0b795883386026ea071e3c6
      - df3f619804a92fdb4057192dc43dd748ea778adc52bc498ce80524c014b81119
      - 4d4a8e2c74133bbdc01a16eaf2dbb5d575afeb36f5d8dfcf609ae043909e2ee9
      - ef611239b24f977f968379a9c9547b8da480557b8e0b2a83c66b3cea6034b330
      - 23b2707ff70880b82fad7c96835b1b287e5d0663885d801a98badefb831fb2dd
      pcr: 7
      value: 75677db6f14082d3bfec4d14bdd75c8d72612ef6914ca99cd5a5997b7a21309d
    - pcr: 8
      value: f683fd8a865449b22f5296dcb6cae119ca7c90420a8748ecb11480ae3469b9f7
    - events:
      - 010f53bda3b35284c150a14c0fbd8b08a417931e19a1288fbe0b29662f8291f7
      - 6e571b30ca2dee3ec868c8515ddd6a66bc60d2f2ed16f7b83c4aca02950f2597
      - c2bb692c39a722ca86d841d2cd9bbbeea19833db754631971e8249b68f4fbec9
      pcr: 9
      value: c74ae54758d6c648b96f13372db27652b01dc7c53c04c1f1037090ffb40ca9f8
    - events:
      - 342c88bb9fde2c45eeaa17321262b089181e7e841ef5a4a5e8ed240920026f97
      - 45e89b4a5f8283cd8ae7c66bda8346697120c84880537aadb49a665c7d7eec0f
      - 4bf5122f344554c53bde2ebb8cd2b7e3d1600ad631c385a5d7cce23c7785459a
      pcr: 14
      value: b9c97933fe323334271a718fdf2966e0609afcb793f3b68aaf18fc31ea39dc0a
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:52Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 1
  name: machine-32a09ca4-5d30-4bd5-bd7b-790cab314513
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "374"
  uid: 65cf0fe4-68b9-41f0-9ea1-15b48eac021e
spec:
  id: 32a09ca4-5d30-4bd5-bd7b-790cab314513
status:
  binding:
    fingerprint: sha256:c9218bd02fdc5d82e08da50a246d4743cc97258f013205a97fd4cdb1a4fb72ef
    time: "2026-12-30T00:18:52Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:52Z"
    message: The disk key is in the Secret 32a09ca4-5d30-4bd5-bd7b-790cab314513.
    observedGeneration: 1
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:53Z"
    message: The node booted made-up and got its key.
    observedGeneration: 1
    reason: KeyReleased
    status: "True"
    type: Attested
  image: made-up
  key:
    checksum: b45f4cd5ac5dae69b231904e04a5b7d8
    generatedFor: 65cf0fe4-68b9-41f0-9ea1-15b48eac021e
  lastAttestationTime: "2026-12-30T00:18:53Z"
  lastBoot:
    pcrs:
    - pcr: 4
      value: d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171
    - pcr: 14
      value: cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
    trusted-execution-clusters.io/vtpm-open-until: "2026-12-31T00:18:51Z"
  creationTimestamp: "2026-12-30T00:18:49Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 1
  name: machine-466d1fac-b9b4-4b38-9965-072253543e9b
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "361"
  uid: a2e2a26e-5324-490c-b6d8-a9f85538fe97
spec:
  id: 466d1fac-b9b4-4b38-9965-072253543e9b
status:
  binding:
    fingerprint: sha256:820d1e4ccbeda91fea8ae6e81952d6aa3404f89f7c6353f4815dd76bfaa5ee28
    time: "2026-12-30T00:18:50Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:50Z"
    message: The disk key is in the Secret 466d1fac-b9b4-4b38-9965-072253543e9b.
    observedGeneration: 1
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:50Z"
    message: The node booted made-up and got its key.
    observedGeneration: 1
    reason: KeyReleased
    status: "True"
    type: Attested
  image: made-up
  key:
    checksum: 9047317e28887f9ce3cd2f70e3f7d754
    generatedFor: a2e2a26e-5324-490c-b6d8-a9f85538fe97
  lastAttestationTime: "2026-12-30T00:18:50Z"
  lastBoot:
    pcrs:
    - pcr: 4
      value: d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171
    - pcr: 14
      value: cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
    trusted-execution-clusters.io/vtpm: none
  creationTimestamp: "2026-12-30T00:18:49Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 1
  name: machine-7250b883-d221-48a4-8164-6eed352169eb
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "350"
  uid: 81cbd568-a4ad-4d83-b142-9dea6029321c
spec:
  id: 7250b883-d221-48a4-8164-6eed352169eb
status:
  binding:
    fingerprint: sha256:440b6b66d88d1b50e2a6fe1c3b90be81a15ac37948120cee75cced7651ad693b
    time: "2026-12-30T00:18:49Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:49Z"
    message: The disk key is in the Secret 7250b883-d221-48a4-8164-6eed352169eb.
    observedGeneration: 1
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:49Z"
    message: The node booted made-up and got its key.
    observedGeneration: 1
    reason: KeyReleased
    status: "True"
    type: Attested
  image: made-up
  key:
    checksum: 8c71ce619ad33b4e411e6e4b46e1ac2e
    generatedFor: 81cbd568-a4ad-4d83-b142-9dea6029321c
  lastAttestationTime: "2026-12-30T00:18:49Z"
  lastBoot:
    confidentialVM:
      fresh: true
      kind: az-tdx-vtpm
      measurement: a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5
      tdxTCB: "05010505050505050505050505050505"
      vendorStatuses:
      - UpToDate
    pcrs:
    - pcr: 4
      value: d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171
    - pcr: 14
      value: cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
    trusted-execution-clusters.io/vtpm: sha256:1c5d3b71d894f2d89100735b1959569265f6567c11b75118774d6da6d575e8ec
  creationTimestamp: "2026-12-30T00:18:49Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 1
  name: machine-9431ed30-5c43-4176-b1ea-80ced844c307
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "339"
  uid: 66ea6465-6a13-4040-b167-f3b04c91be84
spec:
  id: 9431ed30-5c43-4176-b1ea-80ced844c307
status:
  binding:
    fingerprint: sha256:3a29ff5383f1fc6fe2a83a64a8bd5797f0250d2751cbb0af01bf51276a88fcf0
    time: "2026-12-30T00:18:49Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:49Z"
    message: The disk key is in the Secret 9431ed30-5c43-4176-b1ea-80ced844c307.
    observedGeneration: 1
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:49Z"
    message: The node booted made-up and got its key.
    observedGeneration: 1
    reason: KeyReleased
    status: "True"
    type: Attested
  image: made-up
  key:
    checksum: ba9f8094f10a7b9b9b092b9fb6cf06bf
    generatedFor: 66ea6465-6a13-4040-b167-f3b04c91be84
  lastAttestationTime: "2026-12-30T00:18:49Z"
  lastBoot:
    confidentialVM:
      fresh: true
      kind: az-snp-vtpm
      measurement: a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5
      snpTCB:
        bootLoader: 4
        microcode: 219
        product: Milan
        snp: 24
      vendorStatuses:
      - NotRevoked
    pcrs:
    - pcr: 4
      value: d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171
    - pcr: 14
      value: cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
    trusted-execution-clusters.io/key-confirmed: "1"
  creationTimestamp: "2026-12-30T00:18:53Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 2
  name: machine-aadc01e8-7bb8-405a-960b-ba000dda5da5
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "395"
  uid: 1fce1b6e-7a4f-4d8b-b79e-ce276af61c3a
spec:
  id: aadc01e8-7bb8-405a-960b-ba000dda5da5
  keyGeneration: 1
status:
  binding:
    fingerprint: sha256:dd921f8624f753212f5d64bc594e03a8cc5aabc24bd76416072028392a74f8d5
    time: "2026-12-30T00:18:54Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:53Z"
    message: The disk key is in the Secret aadc01e8-7bb8-405a-960b-ba000dda5da5.
    observedGeneration: 2
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:54Z"
    message: The node booted made-up and got its key.
    observedGeneration: 2
    reason: KeyReleased
    status: "True"
    type: Attested
  - lastTransitionTime: "2026-12-30T00:18:54Z"
    message: Key 1 is staged, but this node has never sent an event log, so it seems
      to have the stock pin. That cannot change a LUKS header, so the node keeps its
      key until it boots an image with tec-agent.
    observedGeneration: 2
    reason: StockNode
    status: "False"
    type: KeyRotated
  image: made-up
  key:
    checksum: 6b1f8e40ca9be52f498ffe3bbb343c40
    generatedFor: 1fce1b6e-7a4f-4d8b-b79e-ce276af61c3a
  lastAttestationTime: "2026-12-30T00:18:59Z"
  lastBoot:
    pcrs:
    - pcr: 4
      value: d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171
    - pcr: 14
      value: cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f
  nextKey:
    checksum: d721eda2e7e2ecc561c09163a56b769e
    generation: 1
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:44Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 1
  name: machine-c5250c1d-0faf-4158-8492-5aba4c7e6ab6
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "262"
  uid: 01ebbd6c-0593-444a-8eb9-fd7b6cbc4e4d
spec:
  id: c5250c1d-0faf-4158-8492-5aba4c7e6ab6
status:
  binding:
    fingerprint: sha256:25a0f451b07cbfb10fb28dc091c7d5c9586a13b225cd9129645f84cd0081f9f4
    time: "2026-12-30T00:18:44Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:44Z"
    message: The disk key is in the Secret c5250c1d-0faf-4158-8492-5aba4c7e6ab6.
    observedGeneration: 1
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:44Z"
    message: The node booted made-up and got its key.
    observedGeneration: 1
    reason: KeyReleased
    status: "True"
    type: Attested
  image: made-up
  key:
    checksum: 4a04a06519c8d73e8708df2ec9c880b7
    generatedFor: 01ebbd6c-0593-444a-8eb9-fd7b6cbc4e4d
  lastAttestationTime: "2026-12-30T00:18:44Z"
  lastBoot:
    pcrs:
    - pcr: 4
      value: d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171
    - pcr: 14
      value: cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: Machine
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
    trusted-execution-clusters.io/key-chosen-by: sha256:99fac3816d5570315afd3745f125d348ea1d737eee401416c77566761d95bc34
      admin
  creationTimestamp: "2026-12-30T00:18:46Z"
  finalizers:
  - finalizer.machine.trusted-execution-clusters.io
  generation: 2
  name: machine-cd4e603f-0fdd-422b-8c62-a8c006a7e1e9
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "329"
  uid: 15b1978d-d12d-40c7-9089-d438ff3d6687
spec:
  attestationKeyFingerprint: sha256:99fac3816d5570315afd3745f125d348ea1d737eee401416c77566761d95bc34
  id: cd4e603f-0fdd-422b-8c62-a8c006a7e1e9
status:
  binding:
    fingerprint: sha256:99fac3816d5570315afd3745f125d348ea1d737eee401416c77566761d95bc34
    time: "2026-12-30T00:18:48Z"
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:46Z"
    message: The disk key is in the Secret cd4e603f-0fdd-422b-8c62-a8c006a7e1e9.
    observedGeneration: 2
    reason: KeyPresent
    status: "True"
    type: KeyReady
  - lastTransitionTime: "2026-12-30T00:18:46Z"
    message: The node booted made-up and got its key.
    observedGeneration: 2
    reason: KeyReleased
    status: "True"
    type: Attested
  image: made-up
  key:
    checksum: 45f5cfb662372d8738dcfde5850cb131
    generatedFor: 15b1978d-d12d-40c7-9089-d438ff3d6687
  lastAttestationTime: "2026-12-30T00:18:49Z"
  lastBoot:
    pcrs:
    - pcr: 4
      value: d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171
    - pcr: 14
      value: cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f
  pastBindings:
  - fingerprint: sha256:751b8e8e3a4b459fac78da2017e53200743496dc9efbe144e5b473ccbd777c03
    replacedBy: admin
    until: "2026-12-30T00:18:48Z"
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  annotations:
    trusted-execution-clusters.io/claim: early
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:51Z"
  generation: 1
  name: ak-14e7fe93-445c-56aa-835d-4d27810629c5
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "365"
  uid: 3c0a44bd-6700-43dd-91a7-c0bf051aa47f
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAwVPxRODo81La1l7qTNC7
    S6hcPn+KtEM8y6YJcIQC4xnKUCWA6l9t1oolXdzV0k9OE9xOfyOpWGDEIs+xft54
    sMPJa9DVJE3fASijwSlkXnZPCIDyMB/trTp680yF5tWTnIDu7Iu+2F8kRSncYnvD
    8cCr4Kktnw0EgS3LFYUaKeEVOmEH9gSMiY0ylCvlai7m9fqto/P6GdlelryKE6mq
    n20xbUdHDg0uEX7cg380H5SrRdFCSspFCb9+ALLQkVeqDgmeOnkHUZejnEfM3rvR
    qP0/7RYvGZ39oZe4Z/vtdD4yn8t/KRZLyim80ihzVknuvYbWdBNbhFecB5CkcVNf
    8QIDAQAB
    -----END PUBLIC KEY-----
  uuid: 00000000-0000-4000-8000-000000000000
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:51Z"
    message: Waiting for a Machine with the id "00000000-0000-4000-8000-000000000000".
    observedGeneration: 1
    reason: Registration
    status: "False"
    type: Approved
  fingerprint: sha256:bf23d6fc68965c68efbd1ea9b4917f6d332b7e991fd33b60fc9174f1961f6ca5
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:54Z"
  generation: 1
  name: ak-250ac918-bbf3-5ad6-a592-8ec63bc2db5c
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-aadc01e8-7bb8-405a-960b-ba000dda5da5
    uid: 1fce1b6e-7a4f-4d8b-b79e-ce276af61c3a
  resourceVersion: "390"
  uid: 590ce655-8755-4073-9f85-eba0ab157fcd
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEA6P6l4UhXj6X3yxXq2ojK
    sGcvcctY079bq4K28I77GWgvC6Sit1tdhkQRvdMOVg1/xBJ9uHykzgNAIsoPGPUB
    jWIZpWFPeSzftJ5rj/4hBMO34xmbnDixqjAGu1dqTmcWzFLqkqAqtCgQ3jRjskEK
    rr3yr5C3ZHLS9TFRkePOUCUDl71V4oN7f4MuZi3q70YpX5XPVDYq1KaMSD2+WzrU
    yL5TPBoAJpdkVGmXybOXE0kNzGrcrNJT6mHTb6UKSipdRusI3IWKQxYIt4VSnm8c
    6HIrPE6b0/BpA7cW/r472inpRY65R6+YiUzokVT+mmFmNcW+zdPV9+lPZCK39ksB
    EwIDAQAB
    -----END PUBLIC KEY-----
  uuid: aadc01e8-7bb8-405a-960b-ba000dda5da5
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:54Z"
    message: The key is bound to machine-aadc01e8-7bb8-405a-960b-ba000dda5da5.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:dd921f8624f753212f5d64bc594e03a8cc5aabc24bd76416072028392a74f8d5
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:50Z"
  generation: 1
  name: ak-2c297139-c9ca-5d2c-879b-9a2e5ed1e962
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-466d1fac-b9b4-4b38-9965-072253543e9b
    uid: a2e2a26e-5324-490c-b6d8-a9f85538fe97
  resourceVersion: "359"
  uid: 40d3e076-1858-4e9e-ba8e-721a785b89bc
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEA1XyJqr4IXBE01tdWWpY+
    lmp6Wb5buZ0pAcJ+p1L6K9ECdDR8GOGy2/NMPaPo3WcsneLfKlt62Er2BpLGVTHW
    dQSsR/J9mU/qJafqfVaGCJu+yQmeJj4gp9JRjtVhT+XhuNp3jE2TJIl1ND+HYuAM
    JAmQD3YuErIwfIjSnwHxsXnfQ/BLfFKvf+EiajJPseiLn2JDLutUABLS2Rp6yDdW
    Ccqa4XsOMV4+j2InN+Mm6LACyuk2Y4vFQkD21B8bd0WssCHKq/EsOVoYH4FhEDMr
    KzpjI//ccfEzmAtlxgxAAwt8EQknYFuFHqY8ELGHDZ1bl8e1E35n+TcCz5a4okOM
    cwIDAQAB
    -----END PUBLIC KEY-----
  uuid: 466d1fac-b9b4-4b38-9965-072253543e9b
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:50Z"
    message: The key is bound to machine-466d1fac-b9b4-4b38-9965-072253543e9b.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:820d1e4ccbeda91fea8ae6e81952d6aa3404f89f7c6353f4815dd76bfaa5ee28
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  annotations:
    trusted-execution-clusters.io/claim: contested
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:46Z"
  generation: 1
  name: ak-39bbc43e-4e3d-5983-a674-c15787c0e1a1
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "323"
  uid: 6ac58983-d462-4c74-9ec1-537f8b61f9ed
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEA00PCnnj87/pGGRadVdfR
    iUnWWSde1pbWlLHWsflVLkNNnOwbnKJ93OwO2XwRthORsfmKCOY1rXn9avnv/U+X
    HtwstrRTipaULrajN05udFo79ewW5rkvMSir2kT3wBMaTfBXciI8oXjL24Ae+yZL
    KXKqMqrQxJJzyIyIPMUIPTIar3zIJw/Ox+rTHBlRbOKgfXKBVzoVHzVNwa5vVl7a
    fy9lmq+yr8WrXjPguZJy1Lx7c1FvlW/QJBKhC91MLF5jfwaBsDJcZ38ggIy9wbfB
    6/TmmjfcYucEp6TVrItSKNxHkfCzK8ckB//cIxIzZErftP3fqsSqrtaPe/IxUmrl
    9wIDAQAB
    -----END PUBLIC KEY-----
  uuid: cd4e603f-0fdd-422b-8c62-a8c006a7e1e9
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:48Z"
    message: machine-cd4e603f-0fdd-422b-8c62-a8c006a7e1e9 is not open to this key.
      If it is that node's TPM and should open its disk, run "tec approve --key ak-39bbc43e-4e3d-5983-a674-c15787c0e1a1",
      which sets the Machine's spec.attestationKeyFingerprint to sha256:751b8e8e3a4b459fac78da2017e53200743496dc9efbe144e5b473ccbd777c03.
    observedGeneration: 1
    reason: NeedsAdministrator
    status: "False"
    type: Approved
  fingerprint: sha256:751b8e8e3a4b459fac78da2017e53200743496dc9efbe144e5b473ccbd777c03
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:49Z"
  generation: 1
  name: ak-3a246211-7915-589b-843f-280c07c64ef9
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-7250b883-d221-48a4-8164-6eed352169eb
    uid: 81cbd568-a4ad-4d83-b142-9dea6029321c
  resourceVersion: "346"
  uid: 7e88574d-8ccf-4ed8-a527-8abfca29ad53
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAy7gaWEJ23hzsJm3+wFSj
    OOARwxOACVWJHjnEiVn1U6AlgSSQtIOQIfctr8YboGCRQp3KkYTWQDMfpIPulsaB
    8o7UOLCoxW5mqO5HOFEN3JCJr38YE//n22/l2Ahj+fgr3hYTxpzS+D7YdoRLfJ27
    92S+ymSwQs3Gy0yYmq7PpoIzMxzZRK1xULrba/DY8c0t3pyheNndjxRCobWpJSr5
    pK/dcGqGjd7PpStGJpeR6FQreYRkGZqqcPrqUJs7U2KUTPSiWH/QrjZEbpEnr29C
    2okU4cIHrTuGDOtlftsM1R6yl62tHoRrR+KfB4xOv9/L65AOrsdA0djtSTrl6S75
    HwIDAQAB
    -----END PUBLIC KEY-----
  uuid: 7250b883-d221-48a4-8164-6eed352169eb
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:49Z"
    message: The key is bound to machine-7250b883-d221-48a4-8164-6eed352169eb.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:440b6b66d88d1b50e2a6fe1c3b90be81a15ac37948120cee75cced7651ad693b
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:44Z"
  generation: 1
  name: ak-638d9451-6ae9-57a1-b12c-507565278fd5
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-c5250c1d-0faf-4158-8492-5aba4c7e6ab6
    uid: 01ebbd6c-0593-444a-8eb9-fd7b6cbc4e4d
  resourceVersion: "265"
  uid: 2adc9c24-6b91-441a-a310-4c6820fe9385
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEA020KVJzfS/so/KsFRRdz
    Uye69sEKLxGeJrIvraKymQb0AS73/x062zgHOBTuXRcGtY5FqEllUoczCqY2c6Ky
    0p1pPExAkCvW9Xd2EtmdedI+pLZM3B/m1k5X7jciFVkCJ/Y/if2iXr254mYJJXG2
    O1Iu5y4reWKAt7K96QgDNgaYQvlMFcie6mDoZ6roHPjXA0bbPJkAcrp4zOFM7fEi
    JfgvMxv7WNuyVVKMBNCmgjQdHsm43/lohrJlTTW+pmHcxoTdenp6IrvHnZczk2vW
    1lU+vIOS1K/Ac1q0e3Lr7YPEt8Z3DDWyxHMFPTOWAOy4KtZQ/racygmXbEEPp3Oq
    aQIDAQAB
    -----END PUBLIC KEY-----
  uuid: c5250c1d-0faf-4158-8492-5aba4c7e6ab6
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:44Z"
    message: The key is bound to machine-c5250c1d-0faf-4158-8492-5aba4c7e6ab6.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:25a0f451b07cbfb10fb28dc091c7d5c9586a13b225cd9129645f84cd0081f9f4
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:49Z"
  generation: 1
  name: ak-738b4989-52bd-566a-beed-293d95228de1
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-9431ed30-5c43-4176-b1ea-80ced844c307
    uid: 66ea6465-6a13-4040-b167-f3b04c91be84
  resourceVersion: "336"
  uid: 068f8796-7e0e-419b-9381-2bf7fd4409ac
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAz2fjGDoTVu7vUQQR+llc
    5fusqpbV2ZECEnqGlDIPyWQ6c01+PexKkNaLsQFrFqD8xeVfWuQg911xNvfB21GS
    YGNwRu4mrsh2c+1yCXkkN5RMJcUMt66t0tncVr5ZEc9ciwQ+otAXD4uxjAKVgVUw
    06+3AGHpIGFDlUbxXvIbyLZBf1Fut0VjUrdCgOOZLhJ4Eqcp/aUMzHyMg6dYKnRy
    7ySsqMC3JavbtBCW9asvvNMzDmuoNQS6xkztVWvbgLkwhPfHz3e157TgYFBrJX6z
    eBux63qjdubiKYdAu/PibXyT1bgaARfx5D0vOZzXfWo7+81NVkzn3qip9iPiGMjZ
    nQIDAQAB
    -----END PUBLIC KEY-----
  uuid: 9431ed30-5c43-4176-b1ea-80ced844c307
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:49Z"
    message: The key is bound to machine-9431ed30-5c43-4176-b1ea-80ced844c307.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:3a29ff5383f1fc6fe2a83a64a8bd5797f0250d2751cbb0af01bf51276a88fcf0
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:53Z"
  generation: 1
  name: ak-807eb547-03aa-55eb-b905-06eff5b42edf
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-2ccb3667-eecc-4a4a-ac7d-2a1ec3c1c570
    uid: 95cb21db-4f3e-45a2-b9f0-47a29151e0f6
  resourceVersion: "382"
  uid: 8d949f1d-fae0-4b1c-8511-e47141a725c8
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAvow+HXX7+6ha3CQWqKk/
    ncbfzQLK1HBLZwDLCpbOqnHhcSjADfjqMFWlj5dUWsOptnq+sjtDeYEJ5sMTpqTZ
    X5904ibyFjibcNZXiCJsotPhOSUB8Cq7HBbBzZXfheg0OdiElNoL5oCPxBIskBgP
    eANHoA7TSbxpSggzXeas6Gxi1k2yo4ZN5qsYjXP/qPcBJ6C5DyKdbCBLTsTNunVh
    ANKatz4XzwbT9j0+0Gp79N6HtMX0gEhGYePL6d/NDRuWRsoqcDLuiYdBxJVMOUGT
    LdqYfy7+WAWXe+HSRURCUHemhiONyVIRZKJ9R5EUvvBbZro42qU19kYhj2PpVFX/
    mQIDAQAB
    -----END PUBLIC KEY-----
  uuid: 2ccb3667-eecc-4a4a-ac7d-2a1ec3c1c570
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:53Z"
    message: The key is bound to machine-2ccb3667-eecc-4a4a-ac7d-2a1ec3c1c570.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:4ca0e377212b24830b82c9bd0f8630c48ab9666507921bfb0994065f7547fdcf
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:45Z"
  generation: 1
  name: ak-968c5ac5-17c1-5db2-8b2c-672b1edf70b2
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8
    uid: 4c8011e3-726e-4b54-a9dd-5bb159555751
  resourceVersion: "302"
  uid: c96d783d-a2ef-4c59-a01a-0e7917f7d9ad
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEA2yDVsDWnVfZGo4nWkl8W
    Hb4vgrGKeXmn5bqcUQgvFyPE1/A87znjWDNznlGmXAARX0ExfQCvBsbRUeoJbFlk
    O0TLqPBIPrQXbFH57hG/Pf9+VixqKW9KAnxClSgftXT5QAinHMFRrUODI7B1V2x5
    8v24/C8AyxbGrnMEAVZlbkaMIzCFz/j8pXPnzgYaqUyvJ4CF/YQYuUs23x90XEcM
    3a4PDxJQMvRk8KReLzT7/1GM2O87WRT0J06O5UEasahox8/wUPFWlc5I8PskEs2k
    mlzxGSAIqy4qCp1OGt8RRoElHlmCAT3o29WfwZaiPJDMNUl+udK0oOSUvHjk6nF3
    MwIDAQAB
    -----END PUBLIC KEY-----
  uuid: 01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:45Z"
    message: The key is bound to machine-01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:71f6d37a22427c2f8ef6f99aa508d02fe98809e6841edde2210038114a842b8f
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:44Z"
  generation: 1
  name: ak-a568030d-6b20-5a47-917a-67c79fc9a193
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-3277bcf8-3324-4b9d-91b8-59a734c96153
    uid: a173563e-09ad-49fb-85b7-0dcc994a73be
  resourceVersion: "274"
  uid: 44ee2fde-f281-497e-86f2-484afb2b7f86
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAx1uyhd4B+mqHDrkdBCxS
    4eQZtiZWyyTAWRKIN7lNeQOxsUxnzeoHMVVFgvEznJG3T0bEV3IiesvmAaB0gv+/
    cCVphqQGob8DFq9I2e8L6PM5mDd2MRjuiK6uRkfWCZSmriEbhubjdy264dNgJaLY
    pd36LwZGOxDTnRY7fv6v6Bzfs41ijzolcA1lTG3tdfyYuhPXg/XVWeXzcCR9yswc
    fSmzxeJJmydO3gpIYfxpx5SLticvoyvz0pt6f/hSr2IxZppLe03MnMtVQU2OHZ2q
    pRLIiGZ7XkrZL4oTjseFANMjnKX5259f1UlYMyIjowoOpEKGkBM0Peh9HVWoN8O0
    OwIDAQAB
    -----END PUBLIC KEY-----
  uuid: 3277bcf8-3324-4b9d-91b8-59a734c96153
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:44Z"
    message: The key is bound to machine-3277bcf8-3324-4b9d-91b8-59a734c96153.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:710b1db1c742fc9d14804ba4bb4d7e807f5434ab2b854404edf39ee5aa7dadaf
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:46Z"
  generation: 1
  name: ak-b401de35-0bae-564d-9f79-3bb602656591
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-cd4e603f-0fdd-422b-8c62-a8c006a7e1e9
    uid: 15b1978d-d12d-40c7-9089-d438ff3d6687
  resourceVersion: "328"
  uid: e373237e-e0b6-4cd8-8791-02b41c972d31
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAqE1BiX7Vg7jvwAGLIPgo
    xmsFf2vg9oQCH08HkKNaBGDXcb+jMiVhktlG2LypmW34tnGpdSbP8FvcoMBxaelj
    AfH4iAZWmOEUdxD73mGxgiAQwWLN7DgyJQDXg8MnmRsXwm//ugA7/1yZ1chseUkU
    Vj6mC5s1fn/yi2LfRmvHQ5ETWDHZsaGpUwECDbzGgfGVglTumEEU5dfbO4kxWBuI
    +ROFdV1PaCwgI8a9TLyoAX9G0nuVLgJlcTHCXS4lgsMpn0+ahHVce1Aq0fu5I943
    SLj9Wrsg0jzwqveK1psI/4LQS/F3JKD2ghuLlFk3OTxMksxFMLSrW5TcAENR+wkt
    eQIDAQAB
    -----END PUBLIC KEY-----
  uuid: cd4e603f-0fdd-422b-8c62-a8c006a7e1e9
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:48Z"
    message: The key is bound to machine-cd4e603f-0fdd-422b-8c62-a8c006a7e1e9.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:99fac3816d5570315afd3745f125d348ea1d737eee401416c77566761d95bc34
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  annotations:
    trusted-execution-clusters.io/claim: contested
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:51Z"
  generation: 1
  name: ak-dcb8d523-748b-542b-a886-781fc34aa581
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "363"
  uid: 2ee803fc-3222-4679-9666-ad6d30c68acd
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAplKcvJFsn9yUOGGA9RqZ
    8P586v98jB04UxsZONF0NebvBOm4Q7oJjGCzw4M4XDRXp2YoZCJDejSlmka+bD9G
    CYgZSwozu698AbDgxzLnyd+oua42NedFMP87onioe8e5I0crDGf/TcfFMAoK71Hr
    uqlgSW2mrsHMiJelUPbq06Fi1jnU8F0cG//+KGuPMr3WsVwKTmOQBuT2TZ1K0Rpw
    8GYcS+z9I68vuFg+9vnnDSPCuQXNxwq2vALXMpiMozk8bRaGiyeVcoeJY3oRtID1
    RtjGFYb9K2qypBu+vnFH2oxC1d8Hgzc3iTaRIGk4e9k6uUH9i+XgB11pJTYQ3UMA
    vQIDAQAB
    -----END PUBLIC KEY-----
  uuid: c5250c1d-0faf-4158-8492-5aba4c7e6ab6
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:51Z"
    message: machine-c5250c1d-0faf-4158-8492-5aba4c7e6ab6 is not open to this key.
      If it is that node's TPM and should open its disk, run "tec approve --key ak-dcb8d523-748b-542b-a886-781fc34aa581",
      which sets the Machine's spec.attestationKeyFingerprint to sha256:6c0ed79837d45ee7ad290617effacb681d4cb74214c22cbb05f3ef8733c0d0b7.
    observedGeneration: 1
    reason: NeedsAdministrator
    status: "False"
    type: Approved
  fingerprint: sha256:6c0ed79837d45ee7ad290617effacb681d4cb74214c22cbb05f3ef8733c0d0b7
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:45Z"
  generation: 1
  name: ak-e42abd44-e28c-5566-91a0-56de21970890
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-1faafa48-957d-4095-9a66-10f46da48622
    uid: 2491235e-4d1b-49de-b384-432f64e5cdeb
  resourceVersion: "285"
  uid: 25b95517-7804-4bb8-af0b-48414cb398f2
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAkZK/6l4glfuzN0phJATi
    4XkdYRKvQTRjfrRtaGljko6WogNcAv0plvtNhI8GBYLXE3EkNPBIpNZ632rfRt7g
    VWKKhTd3Y8H+k8suLMjdAFlnciiw1ca80kQPL5dsplsKn1l0pvDoB47Mq3bfEng+
    c9GkmNOpAevrShDc+pcrISzYkWtu8njsUrfitXXl9T7ihOmvZiseW3HTaNdApf1f
    XwJZlRFhhQuCrdLdAvf6LxQjxMISIGw1LQOwkZpkZUel33Gtt8QMkl9T9OJICzCz
    Tf+ArAs6UsAARDnFXGF7wed7ai9iQ5t8WnFJrof+Tx1HRix44jpWXVzHiT4H/Kdw
    dQIDAQAB
    -----END PUBLIC KEY-----
  uuid: 1faafa48-957d-4095-9a66-10f46da48622
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:45Z"
    message: The key is bound to machine-1faafa48-957d-4095-9a66-10f46da48622.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:43dd3894fb173e99370403bc4b5a9562c6a2ccd5b36732e80874ec67b44caeea
---
apiVersion: trusted-execution-clusters.io/v1alpha1
kind: AttestationKey
metadata:
  creationTimestamp: "2026-12-30T00:18:52Z"
  generation: 1
  name: ak-edb00067-f1b6-5c02-8b66-dd0765cdf137
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-32a09ca4-5d30-4bd5-bd7b-790cab314513
    uid: 65cf0fe4-68b9-41f0-9ea1-15b48eac021e
  resourceVersion: "373"
  uid: 92b71ae9-2a7d-4e31-bbae-df924ab14888
spec:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAuu7+XyKZ3vkR4JNGzpjk
    +yJw7Jb7jwO4gbES1GE/3fsk5w6VFJDHnq+ynSotFK9hPcLx1x/eLQJXtBztB10I
    z0K4ln5IuLQ0W73ChRLhPAO1PsYRHm1JuQIU+FXdFchfHLpjTqXOcsL6y7LhKxft
    b9jUlITLxv8szaTTQ89NeuPEGb+m/LRAivVjFFIVBlAw1K9tf/5buby1nBbezra+
    PUvHYE4ju6XqrW5ngGT6KV/gpnLrgZmT+s/96zBEqp9yQDvja4SKv5h545SrktjZ
    n9Vshiq2xwrdPyQ7nE4fjGwkh9RFL6XkQggQsv8cV3I8M+Jm3/Hx9AUr4GYnp9sq
    eQIDAQAB
    -----END PUBLIC KEY-----
  uuid: 32a09ca4-5d30-4bd5-bd7b-790cab314513
status:
  conditions:
  - lastTransitionTime: "2026-12-30T00:18:52Z"
    message: The key is bound to machine-32a09ca4-5d30-4bd5-bd7b-790cab314513.
    observedGeneration: 1
    reason: MachineCreated
    status: "True"
    type: Approved
  fingerprint: sha256:c9218bd02fdc5d82e08da50a246d4743cc97258f013205a97fd4cdb1a4fb72ef
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6InRkUkg4WWZRMVJYQnVwdmJ4OTliK2d4dEFGQ2xBbkkyIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 4c8011e3-726e-4b54-a9dd-5bb159555751
  creationTimestamp: "2026-12-30T00:18:45Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: 01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8
    uid: 4c8011e3-726e-4b54-a9dd-5bb159555751
  resourceVersion: "295"
  uid: 6522f262-9626-418a-8ded-05b2fba106ad
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6Ik12Wk5NWWVpeTVFelJZeVpJb1p2MkI5bklWSkk4cmJGIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 4c8011e3-726e-4b54-a9dd-5bb159555751
  creationTimestamp: "2026-12-30T00:18:46Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: 01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8.key-1
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-01802ab1-cb2b-4a5c-9f95-eb63deb6d6c8
    uid: 4c8011e3-726e-4b54-a9dd-5bb159555751
  resourceVersion: "304"
  uid: d64d9ce9-acd2-484b-94bc-10da260e4944
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6Ikx2cnpBRGtSTng5NExWZE94MU83Q25ObGNGREVtQW9zIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 2491235e-4d1b-49de-b384-432f64e5cdeb
  creationTimestamp: "2026-12-30T00:18:45Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: 1faafa48-957d-4095-9a66-10f46da48622.key-1
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-1faafa48-957d-4095-9a66-10f46da48622
    uid: 2491235e-4d1b-49de-b384-432f64e5cdeb
  resourceVersion: "287"
  uid: bc899bd0-9f75-43b1-8784-43cef22b830e
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6IkxDZ3lqZXp2cjhXYXJwcG1kYnM0c3FZNlNQK2xqWlZ4In0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 95cb21db-4f3e-45a2-b9f0-47a29151e0f6
  creationTimestamp: "2026-12-30T00:18:53Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: 2ccb3667-eecc-4a4a-ac7d-2a1ec3c1c570
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-2ccb3667-eecc-4a4a-ac7d-2a1ec3c1c570
    uid: 95cb21db-4f3e-45a2-b9f0-47a29151e0f6
  resourceVersion: "376"
  uid: 7f3c1cc6-f2d4-4299-a7d1-8f0b3c865ac7
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6IjZIL3V6SzVPMXlUaC8yQVkzWC9QTmNWc09FQjdmTHROIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: a173563e-09ad-49fb-85b7-0dcc994a73be
  creationTimestamp: "2026-12-30T00:18:44Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: 3277bcf8-3324-4b9d-91b8-59a734c96153
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-3277bcf8-3324-4b9d-91b8-59a734c96153
    uid: a173563e-09ad-49fb-85b7-0dcc994a73be
  resourceVersion: "267"
  uid: bbedeb20-05c0-4a5d-b125-363f0dd5d421
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6ImVKY2dJb2IvbFRQTmM2bHZ3WForYVdYYVZFMWJJbkxGIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 65cf0fe4-68b9-41f0-9ea1-15b48eac021e
  creationTimestamp: "2026-12-30T00:18:52Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: 32a09ca4-5d30-4bd5-bd7b-790cab314513
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-32a09ca4-5d30-4bd5-bd7b-790cab314513
    uid: 65cf0fe4-68b9-41f0-9ea1-15b48eac021e
  resourceVersion: "367"
  uid: 07afd634-2140-4571-82d5-31b5abbcb59a
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6Im5vMGJicEdndWFwV0xlRTNSbGVoNm4wa3F0YzRtY1ZvIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: a2e2a26e-5324-490c-b6d8-a9f85538fe97
  creationTimestamp: "2026-12-30T00:18:50Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: 466d1fac-b9b4-4b38-9965-072253543e9b
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-466d1fac-b9b4-4b38-9965-072253543e9b
    uid: a2e2a26e-5324-490c-b6d8-a9f85538fe97
  resourceVersion: "352"
  uid: aa1e72c6-e72c-42eb-a2eb-d62321c5451f
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6IkJ3NVYrd2FnQ21RYUt1RDJVUnBZbDA5MGs4WUpVT2tTIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 81cbd568-a4ad-4d83-b142-9dea6029321c
  creationTimestamp: "2026-12-30T00:18:49Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: 7250b883-d221-48a4-8164-6eed352169eb
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-7250b883-d221-48a4-8164-6eed352169eb
    uid: 81cbd568-a4ad-4d83-b142-9dea6029321c
  resourceVersion: "341"
  uid: b2c4d7db-195f-4aa8-8564-691be099ed1e
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6IkgvQ1NPM3pLZDRZM1YyNU1wUkhpd1B4U1M3N0VEWTVjIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 66ea6465-6a13-4040-b167-f3b04c91be84
  creationTimestamp: "2026-12-30T00:18:49Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: 9431ed30-5c43-4176-b1ea-80ced844c307
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-9431ed30-5c43-4176-b1ea-80ced844c307
    uid: 66ea6465-6a13-4040-b167-f3b04c91be84
  resourceVersion: "331"
  uid: 7b86444b-e8b7-452c-a09a-d99fa3b26207
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6Imdrcm5pZFNqbEN1bkhLbTVvd3lLSlFHVnZobm5tMm9SIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 1fce1b6e-7a4f-4d8b-b79e-ce276af61c3a
  creationTimestamp: "2026-12-30T00:18:53Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: aadc01e8-7bb8-405a-960b-ba000dda5da5
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-aadc01e8-7bb8-405a-960b-ba000dda5da5
    uid: 1fce1b6e-7a4f-4d8b-b79e-ce276af61c3a
  resourceVersion: "383"
  uid: 82563585-664b-484e-8d74-114a9ac74171
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6InZjSVA1R1dnVHZzZVZVN3RONFdFNElvY3hUb1NHeWwxIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 1fce1b6e-7a4f-4d8b-b79e-ce276af61c3a
  creationTimestamp: "2026-12-30T00:18:54Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: aadc01e8-7bb8-405a-960b-ba000dda5da5.key-1
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-aadc01e8-7bb8-405a-960b-ba000dda5da5
    uid: 1fce1b6e-7a4f-4d8b-b79e-ce276af61c3a
  resourceVersion: "392"
  uid: a929a3ae-e41a-42d7-b5f6-a682e3db5960
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUE2UDZsNFVoWGo2WDN5eFhxMm9qSwpzR2N2Y2N0WTA3OWJxNEsyOEk3N0dXZ3ZDNlNpdDF0ZGhrUVJ2ZE1PVmcxL3hCSjl1SHlremdOQUlzb1BHUFVCCmpXSVpwV0ZQZVN6ZnRKNXJqLzRoQk1PMzR4bWJuRGl4cWpBR3UxZHFUbWNXekZMcWtxQXF0Q2dRM2pSanNrRUsKcnIzeXI1QzNaSExTOVRGUmtlUE9VQ1VEbDcxVjRvTjdmNE11WmkzcTcwWXBYNVhQVkRZcTFLYU1TRDIrV3pyVQp5TDVUUEJvQUpwZGtWR21YeWJPWEUwa056R3Jjck5KVDZtSFRiNlVLU2lwZFJ1c0kzSVdLUXhZSXQ0VlNubThjCjZISXJQRTZiMC9CcEE3Y1cvcjQ3MmlucFJZNjVSNitZaVV6b2tWVCttbUZtTmNXK3pkUFY5K2xQWkNLMzlrc0IKRXdJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:54Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-250ac918-bbf3-5ad6-a592-8ec63bc2db5c
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-250ac918-bbf3-5ad6-a592-8ec63bc2db5c
    uid: 590ce655-8755-4073-9f85-eba0ab157fcd
  resourceVersion: "388"
  uid: 5388e25c-4b90-432c-9754-a3a66c5bba80
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUExWHlKcXI0SVhCRTAxdGRXV3BZKwpsbXA2V2I1YnVaMHBBY0orcDFMNks5RUNkRFI4R09HeTIvTk1QYVBvM1djc25lTGZLbHQ2MkVyMkJwTEdWVEhXCmRRU3NSL0o5bVUvcUphZnFmVmFHQ0p1K3lRbWVKajRncDlKUmp0VmhUK1hodU5wM2pFMlRKSWwxTkQrSFl1QU0KSkFtUUQzWXVFckl3ZklqU253SHhzWG5mUS9CTGZGS3ZmK0VpYWpKUHNlaUxuMkpETHV0VUFCTFMyUnA2eURkVwpDY3FhNFhzT01WNCtqMkluTitNbTZMQUN5dWsyWTR2RlFrRDIxQjhiZDBXc3NDSEtxL0VzT1ZvWUg0RmhFRE1yCkt6cGpJLy9jY2ZFem1BdGx4Z3hBQXd0OEVRa25ZRnVGSHFZOEVMR0hEWjFibDhlMUUzNW4rVGNDejVhNG9rT00KY3dJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:50Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-2c297139-c9ca-5d2c-879b-9a2e5ed1e962
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-2c297139-c9ca-5d2c-879b-9a2e5ed1e962
    uid: 40d3e076-1858-4e9e-ba8e-721a785b89bc
  resourceVersion: "358"
  uid: 7b46c3ac-7c8a-4e88-92e7-34b0cf93f14f
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUF5N2dhV0VKMjNoenNKbTMrd0ZTagpPT0FSd3hPQUNWV0pIam5FaVZuMVU2QWxnU1NRdElPUUlmY3RyOFlib0dDUlFwM0trWVRXUURNZnBJUHVsc2FCCjhvN1VPTENveFc1bXFPNUhPRkVOM0pDSnIzOFlFLy9uMjIvbDJBaGorZmdyM2hZVHhwelMrRDdZZG9STGZKMjcKOTJTK3ltU3dRczNHeTB5WW1xN1Bwb0l6TXh6WlJLMXhVTHJiYS9EWThjMHQzcHloZU5uZGp4UkNvYldwSlNyNQpwSy9kY0dxR2pkN1BwU3RHSnBlUjZGUXJlWVJrR1pxcWNQcnFVSnM3VTJLVVRQU2lXSC9RcmpaRWJwRW5yMjlDCjJva1U0Y0lIclR1R0RPdGxmdHNNMVI2eWw2MnRIb1JyUitLZkI0eE92OS9MNjVBT3JzZEEwZGp0U1RybDZTNzUKSHdJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:49Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-3a246211-7915-589b-843f-280c07c64ef9
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-3a246211-7915-589b-843f-280c07c64ef9
    uid: 7e88574d-8ccf-4ed8-a527-8abfca29ad53
  resourceVersion: "345"
  uid: cd9d0a25-b1d5-4d7a-9307-ad8e2e17f8a1
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUEwMjBLVkp6ZlMvc28vS3NGUlJkegpVeWU2OXNFS0x4R2VKckl2cmFLeW1RYjBBUzczL3gwNjJ6Z0hPQlR1WFJjR3RZNUZxRWxsVW9jekNxWTJjNkt5CjBwMXBQRXhBa0N2VzlYZDJFdG1kZWRJK3BMWk0zQi9tMWs1WDdqY2lGVmtDSi9ZL2lmMmlYcjI1NG1ZSkpYRzIKTzFJdTV5NHJlV0tBdDdLOTZRZ0ROZ2FZUXZsTUZjaWU2bURvWjZyb0hQalhBMGJiUEprQWNycDR6T0ZNN2ZFaQpKZmd2TXh2N1dOdXlWVktNQk5DbWdqUWRIc200My9sb2hySmxUVFcrcG1IY3hvVGRlbnA2SXJ2SG5aY3prMnZXCjFsVSt2SU9TMUsvQWMxcTBlM0xyN1lQRXQ4WjNERFd5eEhNRlBUT1dBT3k0S3RaUS9yYWN5Z21YYkVFUHAzT3EKYVFJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:44Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-638d9451-6ae9-57a1-b12c-507565278fd5
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-638d9451-6ae9-57a1-b12c-507565278fd5
    uid: 2adc9c24-6b91-441a-a310-4c6820fe9385
  resourceVersion: "263"
  uid: 4a460785-2ba5-43cd-ae93-7d30cea90a95
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUF6MmZqR0RvVFZ1N3ZVUVFSK2xsYwo1ZnVzcXBiVjJaRUNFbnFHbERJUHlXUTZjMDErUGV4S2tOYUxzUUZyRnFEOHhlVmZXdVFnOTExeE52ZkIyMUdTCllHTndSdTRtcnNoMmMrMXlDWGtrTjVSTUpjVU10NjZ0MHRuY1ZyNVpFYzljaXdRK290QVhENHV4akFLVmdWVXcKMDYrM0FHSHBJR0ZEbFVieFh2SWJ5TFpCZjFGdXQwVmpVcmRDZ09PWkxoSjRFcWNwL2FVTXpIeU1nNmRZS25SeQo3eVNzcU1DM0phdmJ0QkNXOWFzdnZOTXpEbXVvTlFTNnhrenRWV3ZiZ0xrd2hQZkh6M2UxNTdUZ1lGQnJKWDZ6CmVCdXg2M3FqZHViaUtZZEF1L1BpYlh5VDFiZ2FBUmZ4NUQwdk9aelhmV283KzgxTlZrem4zcWlwOWlQaUdNaloKblFJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:49Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-738b4989-52bd-566a-beed-293d95228de1
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-738b4989-52bd-566a-beed-293d95228de1
    uid: 068f8796-7e0e-419b-9381-2bf7fd4409ac
  resourceVersion: "335"
  uid: e7c9b9cf-767e-4100-a0bd-289a2137b058
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUF2b3crSFhYNys2aGEzQ1FXcUtrLwpuY2JmelFMSzFIQkxad0RMQ3BiT3FuSGhjU2pBRGZqcU1GV2xqNWRVV3NPcHRucStzanREZVlFSjVzTVRwcVRaClg1OTA0aWJ5RmppYmNOWlhpQ0pzb3RQaE9TVUI4Q3E3SEJiQnpaWGZoZWcwT2RpRWxOb0w1b0NQeEJJc2tCZ1AKZUFOSG9BN1RTYnhwU2dnelhlYXM2R3hpMWsyeW80Wk41cXNZalhQL3FQY0JKNkM1RHlLZGJDQkxUc1ROdW5WaApBTkthdHo0WHp3YlQ5ajArMEdwNzlONkh0TVgwZ0VoR1llUEw2ZC9ORFJ1V1Jzb3FjREx1aVlkQnhKVk1PVUdUCkxkcVlmeTcrV0FXWGUrSFNSVVJDVUhlbWhpT055VklSWktKOVI1RVV2dkJiWnJvNDJxVTE5a1loajJQcFZGWC8KbVFJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:53Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-807eb547-03aa-55eb-b905-06eff5b42edf
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-807eb547-03aa-55eb-b905-06eff5b42edf
    uid: 8d949f1d-fae0-4b1c-8511-e47141a725c8
  resourceVersion: "381"
  uid: e19b30dd-5493-442c-9c17-333c91449755
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUEyeURWc0RXblZmWkdvNG5Xa2w4VwpIYjR2Z3JHS2VYbW41YnFjVVFndkZ5UEUxL0E4N3pualdETnpubEdtWEFBUlgwRXhmUUN2QnNiUlVlb0piRmxrCk8wVExxUEJJUHJRWGJGSDU3aEcvUGY5K1ZpeHFLVzlLQW54Q2xTZ2Z0WFQ1UUFpbkhNRlJyVU9ESTdCMVYyeDUKOHYyNC9DOEF5eGJHcm5NRUFWWmxia2FNSXpDRnovajhwWFBuemdZYXFVeXZKNENGL1lRWXVVczIzeDkwWEVjTQozYTRQRHhKUU12Ums4S1JlTHpUNy8xR00yTzg3V1JUMEowNk81VUVhc2Fob3g4L3dVUEZXbGM1SThQc2tFczJrCm1senhHU0FJcXk0cUNwMU9HdDhSUm9FbEhsbUNBVDNvMjlXZndaYWlQSkRNTlVsK3VkSzBvT1NVdkhqazZuRjMKTXdJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:45Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-968c5ac5-17c1-5db2-8b2c-672b1edf70b2
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-968c5ac5-17c1-5db2-8b2c-672b1edf70b2
    uid: c96d783d-a2ef-4c59-a01a-0e7917f7d9ad
  resourceVersion: "301"
  uid: cd8d96fd-863b-48f4-9e9b-39a6181a5071
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUF4MXV5aGQ0QittcUhEcmtkQkN4Uwo0ZVFadGlaV3l5VEFXUktJTjdsTmVRT3hzVXhuemVvSE1WVkZndkV6bkpHM1QwYkVWM0lpZXN2bUFhQjBndisvCmNDVnBocVFHb2I4REZxOUkyZThMNlBNNW1EZDJNUmp1aUs2dVJrZldDWlNtcmlFYmh1YmpkeTI2NGROZ0phTFkKcGQzNkx3WkdPeERUblJZN2Z2NnY2QnpmczQxaWp6b2xjQTFsVEczdGRmeVl1aFBYZy9YVldlWHpjQ1I5eXN3YwpmU216eGVKSm15ZE8zZ3BJWWZ4cHg1U0x0aWN2b3l2ejBwdDZmL2hTcjJJeFpwcExlMDNNbk10VlFVMk9IWjJxCnBSTElpR1o3WGtyWkw0b1Rqc2VGQU5Nam5LWDUyNTlmMVVsWU15SWpvd29PcEVLR2tCTTBQZWg5SFZXb044TzAKT3dJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:44Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-a568030d-6b20-5a47-917a-67c79fc9a193
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-a568030d-6b20-5a47-917a-67c79fc9a193
    uid: 44ee2fde-f281-497e-86f2-484afb2b7f86
  resourceVersion: "273"
  uid: aaa0c1d5-007d-400b-8787-82073b0bff11
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUFxRTFCaVg3Vmc3anZ3QUdMSVBnbwp4bXNGZjJ2ZzlvUUNIMDhIa0tOYUJHRFhjYitqTWlWaGt0bEcyTHlwbVczNHRuR3BkU2JQOEZ2Y29NQnhhZWxqCkFmSDRpQVpXbU9FVWR4RDczbUd4Z2lBUXdXTE43RGd5SlFEWGc4TW5tUnNYd20vL3VnQTcvMXlaMWNoc2VVa1UKVmo2bUM1czFmbi95aTJMZlJtdkhRNUVUV0RIWnNhR3BVd0VDRGJ6R2dmR1ZnbFR1bUVFVTVkZmJPNGt4V0J1SQorUk9GZFYxUGFDd2dJOGE5VEx5b0FYOUcwbnVWTGdKbGNUSENYUzRsZ3NNcG4wK2FoSFZjZTFBcTBmdTVJOTQzClNMajlXcnNnMGp6d3F2ZUsxcHNJLzRMUVMvRjNKS0QyZ2h1TGxGazNPVHhNa3N4Rk1MU3JXNVRjQUVOUit3a3QKZVFJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:48Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-b401de35-0bae-564d-9f79-3bb602656591
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-b401de35-0bae-564d-9f79-3bb602656591
    uid: e373237e-e0b6-4cd8-8791-02b41c972d31
  resourceVersion: "327"
  uid: 3700059b-d12e-46a7-a475-6c99f24b6245
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUFrWksvNmw0Z2xmdXpOMHBoSkFUaQo0WGtkWVJLdlFUUmpmclJ0YUdsamtvNldvZ05jQXYwcGx2dE5oSThHQllMWEUzRWtOUEJJcE5aNjMycmZSdDdnClZXS0toVGQzWThIK2s4c3VMTWpkQUZsbmNpaXcxY2E4MGtRUEw1ZHNwbHNLbjFsMHB2RG9CNDdNcTNiZkVuZysKYzlHa21OT3BBZXZyU2hEYytwY3JJU3pZa1d0dThuanNVcmZpdFhYbDlUN2loT212WmlzZVczSFRhTmRBcGYxZgpYd0pabFJGaGhRdUNyZExkQXZmNkx4UWp4TUlTSUd3MUxRT3drWnBrWlVlbDMzR3R0OFFNa2w5VDlPSklDekN6ClRmK0FyQXM2VXNBQVJEbkZYR0Y3d2VkN2FpOWlRNXQ4V25GSnJvZitUeDFIUml4NDRqcFdYVnpIaVQ0SC9LZHcKZFFJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:45Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-e42abd44-e28c-5566-91a0-56de21970890
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-e42abd44-e28c-5566-91a0-56de21970890
    uid: 25b95517-7804-4bb8-af0b-48414cb398f2
  resourceVersion: "284"
  uid: 2af5de15-400c-47bd-8ee3-730c4825e7f4
type: Opaque
---
apiVersion: v1
data:
  public_key: LS0tLS1CRUdJTiBQVUJMSUMgS0VZLS0tLS0KTUlJQklqQU5CZ2txaGtpRzl3MEJBUUVGQUFPQ0FROEFNSUlCQ2dLQ0FRRUF1dTcrWHlLWjN2a1I0Sk5HenBqaworeUp3N0piN2p3TzRnYkVTMUdFLzNmc2s1dzZWRkpESG5xK3luU290Rks5aFBjTHgxeC9lTFFKWHRCenRCMTBJCnowSzRsbjVJdUxRMFc3M0NoUkxoUEFPMVBzWVJIbTFKdVFJVStGWGRGY2hmSExwalRxWE9jc0w2eTdMaEt4ZnQKYjlqVWxJVEx4djhzemFUVFE4OU5ldVBFR2IrbS9MUkFpdlZqRkZJVkJsQXcxSzl0Zi81YnVieTFuQmJlenJhKwpQVXZIWUU0anU2WHFyVzVuZ0dUNktWL2dwbkxyZ1ptVCtzLzk2ekJFcXA5eVFEdmphNFNLdjVoNTQ1U3JrdGpaCm45VnNoaXEyeHdyZFB5UTduRTRmakd3a2g5UkZMNlhrUWdnUXN2OGNWM0k4TStKbTMvSHg5QVVyNEdZbnA5c3EKZVFJREFRQUIKLS0tLS1FTkQgUFVCTElDIEtFWS0tLS0tCg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-30T00:18:52Z"
  finalizers:
  - trusted-execution-clusters.io/attestationkey-secret-finalizer
  labels:
    trusted-execution-clusters.io/role: attestation-key
  name: ak-edb00067-f1b6-5c02-8b66-dd0765cdf137
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AttestationKey
    name: ak-edb00067-f1b6-5c02-8b66-dd0765cdf137
    uid: 92b71ae9-2a7d-4e31-bbae-df924ab14888
  resourceVersion: "371"
  uid: 64b58692-25ba-4001-a305-40daf0697646
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6IlZTWmU0dTlxZUMyMjdWUHJkQ1EyZnM3VjI5QnNtS1ZHIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 01ebbd6c-0593-444a-8eb9-fd7b6cbc4e4d
  creationTimestamp: "2026-12-30T00:18:44Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: c5250c1d-0faf-4158-8492-5aba4c7e6ab6
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-c5250c1d-0faf-4158-8492-5aba4c7e6ab6
    uid: 01ebbd6c-0593-444a-8eb9-fd7b6cbc4e4d
  resourceVersion: "256"
  uid: bf0b70b9-b9a6-4e02-ad08-769d1f255280
type: Opaque
---
apiVersion: v1
data:
  root: eyJrZXlfdHlwZSI6Im9jdCIsImtleSI6Ikt3SkhCcEdUQ24zZThPRVI4QzJGV0pIU1VvUVJRQk9uIn0=
immutable: true
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/generated-for: 15b1978d-d12d-40c7-9089-d438ff3d6687
  creationTimestamp: "2026-12-30T00:18:46Z"
  labels:
    trusted-execution-clusters.io/role: disk-key
  name: cd4e603f-0fdd-422b-8c62-a8c006a7e1e9
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Machine
    name: machine-cd4e603f-0fdd-422b-8c62-a8c006a7e1e9
    uid: 15b1978d-d12d-40c7-9089-d438ff3d6687
  resourceVersion: "307"
  uid: 42d7d063-6866-4943-bd6d-0c43c4d33833
type: Opaque
---
apiVersion: v1
data:
  key: o3DqoQl0TQEeA61tjjttQ2sS9rBeqQEWaq17OGGK3Fs=
kind: Secret
metadata:
  annotations:
    trusted-execution-clusters.io/broker-scheme: http
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:35Z"
  labels:
    trusted-execution-clusters.io/role: session-key
  name: tec-session-key
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "229"
  uid: 91a214f0-bcc5-453b-b707-2b9ecd8eb4b5
type: Opaque
---
apiVersion: v1
data:
  image-pcrs.json: '{"made-up":{"first_seen":"2026-12-30T00:18:43Z","reference":"127.0.0.1:35377/labelled@sha256:1e2319c40327f54d744e3434d2fbd0b540a2e7c98a794de66cd69de46d3655dd","pcrs":[{"id":4,"value":"d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171","events":[{"name":"EV_EFI_ACTION","pcr":4,"hash":"3d6772b4f84ed47595d72a2c4c5ffd15f5bb72c7507fe26f2aaee2c69d5633ba","id":"Pcr4EfiCall"},{"name":"EV_SEPARATOR","pcr":4,"hash":"df3f619804a92fdb4057192dc43dd748ea778adc52bc498ce80524c014b81119","id":"Pcr4Separator"},{"name":"EV_EFI_BOOT_SERVICES_APPLICATION","pcr":4,"hash":"bc4a224210a2b77005fabc4b9b9d7e524cc2c9c4ed726170c2a9f6759db99cbd","id":"Pcr4Shim"},{"name":"EV_EFI_BOOT_SERVICES_APPLICATION","pcr":4,"hash":"f2b4dca96fd16de77195eea90e5dcfec054d4f08615c075674f160fd2c824904","id":"Pcr4Grub"},{"name":"EV_EFI_BOOT_SERVICES_APPLICATION","pcr":4,"hash":"2153bab41bd69649642e33a9c06e743b653cd6b02813fc1abd6b1cd14679302c","id":"Pcr4Vmlinuz"}]},{"id":14,"value":"cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f","events":[{"name":"EV_IPL","pcr":14,"hash":"fccffbdf7e3b90977fcafd8f8c8790ec8ec04972e3859bee78b255756240576f","id":"Pcr14MokList"},{"name":"EV_IPL","pcr":14,"hash":"c4b73d8bf7c21ce7170d2cb6f1a5abcbcca081879367ec6485b57e93f3d5e8f7","id":"Pcr14MokListX"},{"name":"EV_IPL","pcr":14,"hash":"4bf5122f344554c53bde2ebb8cd2b7e3d1600ad631c385a5d7cce23c7785459a","id":"Pcr14MokListTrusted"}]}]},"recorded":{"first_seen":"2026-12-30T00:18:44Z","reference":"127.0.0.1:35377/labelled@sha256:4690f5e6dfaac867900bfb005df455ba1ce1006beab9b5019b1b275091b84fdc","pcrs":[{"id":4,"value":"b08083b05725e9ae32e6c8eb99af4e5230b9fe957eaff13e3d8143b08e81563b","events":[{"name":"EV_EFI_ACTION","pcr":4,"hash":"3d6772b4f84ed47595d72a2c4c5ffd15f5bb72c7507fe26f2aaee2c69d5633ba","id":"Pcr4EfiCall"},{"name":"EV_SEPARATOR","pcr":4,"hash":"df3f619804a92fdb4057192dc43dd748ea778adc52bc498ce80524c014b81119","id":"Pcr4Separator"},{"name":"EV_EFI_BOOT_SERVICES_APPLICATION","pcr":4,"hash":"80a66d53a945d2286fcadd780fae1c225aa732079cd67b5225dc78aaab4e2ff8","id":"Pcr4Shim"},{"name":"EV_EFI_BOOT_SERVICES_APPLICATION","pcr":4,"hash":"a68f6d71ebddaa19751ff8d729f67d11b0df8e4c49400c3e7e90de16119e1265","id":"Pcr4Grub"},{"name":"EV_EFI_BOOT_SERVICES_APPLICATION","pcr":4,"hash":"9924f07006ac5f02c7dd8bed52f670e5c6dc6d771333bc16c753b9632d1cd4ed","id":"Pcr4Vmlinuz"}]},{"id":14,"value":"b9c97933fe323334271a718fdf2966e0609afcb793f3b68aaf18fc31ea39dc0a","events":[{"name":"EV_IPL","pcr":14,"hash":"342c88bb9fde2c45eeaa17321262b089181e7e841ef5a4a5e8ed240920026f97","id":"Pcr14MokList"},{"name":"EV_IPL","pcr":14,"hash":"45e89b4a5f8283cd8ae7c66bda8346697120c84880537aadb49a665c7d7eec0f","id":"Pcr14MokListX"},{"name":"EV_IPL","pcr":14,"hash":"4bf5122f344554c53bde2ebb8cd2b7e3d1600ad631c385a5d7cce23c7785459a","id":"Pcr14MokListTrusted"}]}]}}'
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-30T00:18:35Z"
  labels:
    trusted-execution-clusters.io/role: projection
  name: image-pcrs
  namespace: format-1
  resourceVersion: "252"
  uid: 4d39fa5e-4fec-4d58-abc4-6d3998fac7ee
---
apiVersion: v1
data:
  reference-values.json: '[{"version":"0.1.0","name":"tpm_pcr14","expiration":"2027-12-30T00:18:44Z","value":["b9c97933fe323334271a718fdf2966e0609afcb793f3b68aaf18fc31ea39dc0a","cc536a8fc8aafb7d736b65db50bdada4b53de96243c3e484c2d31623fa34cf1f"]},{"version":"0.1.0","name":"tpm_pcr4","expiration":"2027-12-30T00:18:44Z","value":["279ff5e7dabf256f4424e1d7b6c9e130f7fb9b76d8608de2ce0025a33599998d","29c8aac5b5766210306fb5241f725cddfaf1e082bc1c23da5a33ff4511c6edb9","5dc5215290fb0580fde9aa73289dc376ff8a2d4f3d44be186c27e451b91bad5e","b08083b05725e9ae32e6c8eb99af4e5230b9fe957eaff13e3d8143b08e81563b","bb58fc38e3a31a436fb68a634b5f38edd5329cf0d56932efeca36a17eaa33a4c","d0d666ffb65d0af2496325f8bb100d06e2a07cc465e65163d2d9aa8221ece93a","d7261544a8ece45af90bfe892f4c3a220520613363d2ed39021fbcd9f0f01171","f605c062c2dd71b5151b8557daaa9d30a519508fad53131a4b3391973483eec3"]},{"version":"0.1.0","name":"tpm_svn","expiration":"2027-12-30T00:18:44Z","value":["1"]}]'
kind: ConfigMap
metadata:
  annotations:
    trusted-execution-clusters.io/cluster-uid: eccad728-0b53-42e8-8a64-a63264d9481f
  creationTimestamp: "2026-12-30T00:18:35Z"
  labels:
    trusted-execution-clusters.io/role: projection
  name: trustee-rv-data
  namespace: format-1
  ownerReferences:
  - apiVersion: trusted-execution-clusters.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: TrustedExecutionCluster
    name: trusted-execution-cluster
    uid: eccad728-0b53-42e8-8a64-a63264d9481f
  resourceVersion: "253"
  uid: 2cb83333-405f-4187-ba28-32c710402f28
