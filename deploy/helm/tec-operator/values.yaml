# The image of the operator, the three servers and the measurement Jobs.
image:
  # Empty means the release's own.
  repository: ""
  # Empty means the chart's version.
  tag: ""
  # sha256:HEX. It wins over the tag.
  digest: ""

# Secrets for pulling images into pods, each as {name: NAME}. They go on every ServiceAccount.
imagePullSecrets: []

operator:
  # More arguments for "tec operator".
  args: []
  # More variables, as in a container: HTTPS_PROXY, say. One that the chart sets too is replaced.
  env: []
  # Empty means what "tec manifests" prints.
  resources: {}
  nodeSelector: {}
  tolerations: []

# How the operator reads the operating system images that you approve.
registry:
  # Names of Secrets with credentials.
  pullSecrets: []
  # More certificate authorities to trust, in PEM: --set-file registry.caBundle=ca.pem
  caBundle: ""

# A volume for automatic backups, mounted at /backups in the operator's pod. To use it, set
# cluster.spec.recovery.url to file:///backups. A bucket needs none of this.
backups:
  # Any volume source, such as {persistentVolumeClaim: {claimName: tec-backups}}.
  volume: {}
  # The group that the volume is given to, so that the operator can write to it. Set it to null
  # where the platform chooses one, as OpenShift does.
  fsGroup: 65532

# The TrustedExecutionCluster. Helm never deletes it, because every disk key would go with it.
cluster:
  create: false
  name: trusted-execution-cluster
  # Passed on as it is; see "kubectl explain tecluster.spec". "tec init --print helm" prints one.
  spec: {}

crds:
  # Turn this off for a second release, in another namespace.
  install: true

networkPolicies:
  enabled: true

# Admission policies that refuse a deletion which would destroy disk keys, and an approval in another's name.
guard:
  enabled: true

# The cluster-wide roles and admission policies that cluster.spec.nodes.mode needs.
nodes:
  enabled: false

disruptionBudget:
  enabled: true

# These need the Prometheus operator's CRDs.
monitoring:
  podMonitor: false
  prometheusRule: false
  # For both, so that your Prometheus selects them.
  labels: {}
