{{/* Written by 'make generate'. Do not edit. */}}
{{- if .Values.networkPolicies.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: trusted-cluster-operator
  namespace: {{ .Release.Namespace | quote }}
spec:
  ingress:
  - ports:
    - port: 8081
    - port: 9090
  podSelector:
    matchLabels:
      app: trusted-cluster-operator
  policyTypes:
  - Ingress
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-broker
  namespace: {{ .Release.Namespace | quote }}
spec:
  ingress:
  - ports:
    - port: 8080
    - port: 9090
  podSelector:
    matchLabels:
      app: kbs
  policyTypes:
  - Ingress
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-register-server
  namespace: {{ .Release.Namespace | quote }}
spec:
  ingress:
  - ports:
    - port: 8000
    - port: 9090
  podSelector:
    matchLabels:
      app: register-server
  policyTypes:
  - Ingress
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-attestation-key-register
  namespace: {{ .Release.Namespace | quote }}
spec:
  ingress:
  - ports:
    - port: 8001
    - port: 9090
  podSelector:
    matchLabels:
      app: attestation-key-register
  policyTypes:
  - Ingress
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-measure
  namespace: {{ .Release.Namespace | quote }}
spec:
  podSelector:
    matchLabels:
      app: tec-measure
  policyTypes:
  - Ingress
  - Egress
{{- end }}
