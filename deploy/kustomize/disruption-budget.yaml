# Written by 'make generate'. Do not edit.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-broker
  namespace: trusted-execution-clusters
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: kbs
  unhealthyPodEvictionPolicy: AlwaysAllow
