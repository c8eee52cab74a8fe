{{- $labels := merge (dict "app.kubernetes.io/part-of" "tec-operator") .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tec-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchExpressions:
    - {key: app, operator: In, values: {{ include "tec.apps" . }}}
  podMetricsEndpoints:
  # The operator's gauges have a namespace label of their own, with the same value.
  - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tec-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  {{- include "tec.alerts" . | trim | nindent 2 }}
{{- end }}
