{{/* Written by 'make generate'. Do not edit. */}}
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-broker
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: kbs
  unhealthyPodEvictionPolicy: AlwaysAllow
{{- end }}
