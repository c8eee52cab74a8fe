# For "promtool test rules": which alerts fire after 40 minutes of each state.
rule_files: [deploy/monitoring/alerts.yaml]
tests:
- name: a healthy fleet
  interval: 1m
  input_series:
  - {series: 'tec_broker_ready{namespace="a",pod="1"}', values: 1x40}
  - {series: 'tec_keys_lost{namespace="a"}', values: 0x40}
  - {series: 'tec_machines_stranded{namespace="a"}', values: 0x40}
  - {series: 'tec_machines{namespace="a",state="attested"}', values: 9x40}
  - {series: 'tec_machines{namespace="a",state="refused"}', values: 0x40}
  - {series: 'tec_images{namespace="a",state="committed"}', values: 2x40}
  - {series: 'tec_attestation_keys_waiting{namespace="a"}', values: 0x40}
  - {series: 'tec_backup_failing{namespace="a"}', values: 0x40}
  - {series: 'tec_backup_last_success_timestamp_seconds{namespace="a"}', values: 0x40}
  - {series: 'tec_retention_full{namespace="a"}', values: 0x40}
  - {series: 'tec_sources_not_ready{namespace="a"}', values: 0x40}
  - {series: 'tec_nodes{namespace="a",state="passing"}', values: 9x40}
  - {series: 'tec_nodes{namespace="a",state="failing"}', values: 0x40}
  - {series: 'tec_enrolments_total{namespace="a",step="ignition",result="ok"}', values: 0+1x40}
  - {series: 'tec_broker_request_duration_seconds_bucket{namespace="a",step="attest",le="1.6"}', values: 0+9x40}
  - {series: 'tec_broker_request_duration_seconds_bucket{namespace="a",step="attest",le="+Inf"}', values: 0+9x40}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 40m, exp_samples: []}
- name: faults
  interval: 1m
  input_series:
  # One broker of two is down, and there is no operator.
  - {series: 'tec_broker_ready{namespace="a",pod="1"}', values: 1x40}
  - {series: 'tec_broker_ready{namespace="a",pod="2"}', values: 0x40}
  - {series: 'tec_enrolments_total{namespace="a",step="ignition",result="unavailable"}', values: 0+1x40}
  - {series: 'tec_broker_request_duration_seconds_bucket{namespace="a",step="attest",le="6.5"}', values: 0x40}
  - {series: 'tec_broker_request_duration_seconds_bucket{namespace="a",step="attest",le="+Inf"}', values: 0+9x40}
  # No broker is scraped.
  - {series: 'tec_machines{namespace="b",state="refused"}', values: 1x40}
  - {series: 'tec_keys_lost{namespace="b"}', values: 1x40}
  - {series: 'tec_machines_stranded{namespace="b"}', values: 1x40}
  - {series: 'tec_images{namespace="b",state="failed"}', values: 1x40}
  - {series: 'tec_attestation_keys_waiting{namespace="b"}', values: 1x40}
  - {series: 'tec_backup_failing{namespace="b"}', values: 1x40}
  - {series: 'tec_retention_full{namespace="b"}', values: 1x40}
  - {series: 'tec_sources_not_ready{namespace="b"}', values: 1x40}
  - {series: 'tec_nodes{namespace="b",state="silent"}', values: 1x40}
  # The only broker is down.
  - {series: 'tec_broker_ready{namespace="c",pod="1"}', values: 0x40}
  - {series: 'tec_keys_lost{namespace="c"}', values: 0x40}
  promql_expr_test:
  - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
    eval_time: 40m
    exp_samples:
    - {value: 1, labels: '{namespace="a",alertname="TECBrokerNotReady"}'}
    - {value: 1, labels: '{namespace="a",alertname="TECOperatorDown"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECSourceNotReady"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECNodesNotAttested"}'}
    - {value: 1, labels: '{namespace="a",alertname="TECEnrolmentUnavailable"}'}
    - {value: 1, labels: '{namespace="a",alertname="TECBrokerSlow"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECNoBrokerReady"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECMachinesRefused"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECKeyLost"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECMachinesStranded"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECImageFailed"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECAttestationKeysWaiting"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECBackupFailing"}'}
    - {value: 1, labels: '{namespace="b",alertname="TECRetentionFull"}'}
    - {value: 1, labels: '{namespace="c",alertname="TECNoBrokerReady"}'}
    - {value: 1, labels: '{namespace="c",alertname="TECBrokerNotReady"}'}
- name: the daily backup stops, while the clock starts at 0
  interval: 1m
  input_series:
  - {series: 'tec_backup_last_success_timestamp_seconds{namespace="daily"}', values: 0x1440 86460x180}
  - {series: 'tec_backup_last_success_timestamp_seconds{namespace="stopped"}', values: 0x1620}
  promql_expr_test:
  - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
    eval_time: 26h
    exp_samples:
    - {value: 1, labels: '{namespace="stopped",alertname="TECBackupTooOld"}'}
