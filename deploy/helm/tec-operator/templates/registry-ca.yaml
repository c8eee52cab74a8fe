{{- with .Values.registry.caBundle }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: tec-registry-ca
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    app.kubernetes.io/part-of: tec-operator
binaryData:
  ca.pem: {{ b64enc . }}
{{- end }}
