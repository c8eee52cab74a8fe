# Prometheus alert rules. Every series needs a namespace label, which a PodMonitor adds.
groups:
- name: tec-operator
  rules:
  - alert: TECNoBrokerReady
    # The second half fires when no broker is scraped at all, but there are nodes to serve.
    expr: |
      sum by (namespace) (tec_broker_ready) == 0
      or (sum by (namespace) (tec_machines) > 0 unless on (namespace) tec_broker_ready)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No node in {{ $labels.namespace }} can unlock its disk.
      description: No key broker is ready. Reboot no node. Run "tec status", and read the logs of the pods with app=kbs.
  - alert: TECKeyLost
    expr: max by (namespace) (tec_keys_lost) > 0
    labels: {severity: critical}
    annotations:
      summary: '{{ $value }} disk keys are lost in {{ $labels.namespace }}.'
      description: Those nodes will not boot again. "tec status" names them. Run "tec restore --machine" for each, with a backup if its key is not retained.
  - alert: TECMachinesStranded
    expr: max by (namespace) (tec_machines_stranded) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: '{{ $value }} nodes in {{ $labels.namespace }} would not come back from a reboot.'
      description: Reboot none of them. "tec status" names them, and says why.
  - alert: TECBrokerNotReady
    expr: tec_broker_ready == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A key broker in {{ $labels.namespace }} is not ready.
      description: Its /readyz says why. It may be cut off from the Kubernetes API.
  - alert: TECOperatorDown
    expr: count by (namespace) (tec_broker_ready) unless on (namespace) tec_keys_lost
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The operator in {{ $labels.namespace }} is not running.
      description: Enrolled nodes still unlock, but no new node gets a key and no new image is approved.
  - alert: TECBackupFailing
    expr: max by (namespace) (tec_backup_failing) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Automatic backups fail in {{ $labels.namespace }}.
      description: New keys are in no backup. The cluster object's BackedUp condition has the store's answer.
  - alert: TECBackupTooOld
    # There is one a day at least. The gauge is 0 before the first, and absent without spec.recovery.url.
    expr: time() - max by (namespace) (tec_backup_last_success_timestamp_seconds) > 25 * 3600
    for: 30m
    labels: {severity: critical}
    annotations:
      summary: No automatic backup has been stored in {{ $labels.namespace }} for over a day.
      description: Read the cluster object's BackedUp and UpToDate conditions. Until it is mended, run "tec backup".
  - alert: TECRetentionFull
    expr: max by (namespace) (tec_retention_full) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: No node can enrol in {{ $labels.namespace }}, because too many keys are retained.
      description: Raise spec.recovery.maxRetained, or run "tec erase --retained". Enrolled nodes still unlock.
  - alert: TECMachinesRefused
    expr: max by (namespace) (tec_machines{state="refused"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value }} nodes in {{ $labels.namespace }} were refused their key.'
      description: '"tec status" gives the reason for each, and what to do.'
  - alert: TECNodesNotAttested
    expr: max by (namespace, state) (tec_nodes{state="failing"} or tec_nodes{state="silent"} or tec_nodes{state="unlinked"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value }} Nodes are {{ $labels.state }}.'
      description: Run "tec nodes -n {{ $labels.namespace }}" for the reason, and for whether each is tainted.
  - alert: TECImageFailed
    expr: max by (namespace) (tec_images{state="failed"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: An image in {{ $labels.namespace }} could not be measured, or is not signed.
      description: Nodes that boot it are refused. Its ApprovedImage's Committed condition says why.
  - alert: TECSourceNotReady
    expr: max by (namespace) (tec_sources_not_ready) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The latest image of a source in {{ $labels.namespace }} is not approved.
      description: It may be unsigned, or older than one before. Update no node to it. "tec status" says why.
  - alert: TECAttestationKeysWaiting
    expr: max by (namespace) (tec_attestation_keys_waiting) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value }} attestation keys in {{ $labels.namespace }} wait for an administrator.'
      description: A node cannot enrol without you, or an enrolled node's disk has turned up with another TPM. "tec status" says which.
  - alert: TECEnrolmentUnavailable
    expr: sum by (namespace, step) (rate(tec_enrolments_total{result="unavailable"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: New nodes in {{ $labels.namespace }} fail at the {{ $labels.step }} step.
      description: Run "tec status", and read the logs of the two registration servers.
  - alert: TECBrokerSlow
    expr: histogram_quantile(0.99, sum by (namespace, step, le) (rate(tec_broker_request_duration_seconds_bucket[5m]))) > 2
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The key broker in {{ $labels.namespace }} is slow at the {{ $labels.step }} step.
      description: More than one request in a hundred takes over two seconds. Add replicas to trustee-deployment.
