# The upstream operator's workloads, in its shapes. .Old is for its releases up to 0.2.2.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trustee-deployment
  {{- if not .Old }}
  labels: {app: kbs}
  {{- end }}
spec:
  replicas: 1
  selector: {matchLabels: {app: kbs}}
  template:
    metadata: {labels: {app: kbs}}
    spec:
      containers:
      - name: kbs
        image: upstream
        command: [/usr/local/bin/kbs, --config-file, /etc/kbs/kbs-config.toml]
        env: [{name: RUST_LOG, value: debug}]
        ports: [{containerPort: 8080}]
        volumeMounts:
        {{- if .Old }}
        - {name: trustee-data, mountPath: /opt/trustee}
        - {name: attestation-policy, mountPath: /opt/trustee/policies/opa}
        - {name: resource-dir, mountPath: /opt/trustee/kbs-repository/default}
        - {name: trusted-ak-keys, mountPath: /etc/tpm/trusted_ak_keys}
        {{- else }}
        - {name: trustee-data, mountPath: /etc/kbs}
        - {name: trustee-auth, mountPath: /opt/trustee/keys}
        - {name: trustee-storage, mountPath: /opt/trustee/storage}
        {{- end }}
      volumes:
      - {name: trustee-data, configMap: {name: trustee-data}}
      {{- if .Old }}
      - {name: attestation-policy, configMap: {name: attestation-policy}}
      - {name: resource-dir, emptyDir: {medium: Memory}}
      - {name: trusted-ak-keys, projected: {sources: [{secret: {name: ak-plain-0}}]}}
      {{- else }}
      - {name: trustee-auth, secret: {secretName: trustee-auth}}
      - {name: trustee-storage, emptyDir: {}}
      {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: register-server}
spec:
  replicas: 1
  selector: {matchLabels: {app: register-server}}
  template:
    metadata: {labels: {app: register-server}}
    spec:
      serviceAccountName: trusted-cluster-operator
      containers: [{name: register-server, image: upstream, args: [--port, "8000"], ports: [{containerPort: 8000}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: attestation-key-register}
spec:
  replicas: 1
  selector: {matchLabels: {app: attestation-key-register}}
  template:
    metadata: {labels: {app: attestation-key-register}}
    spec:
      serviceAccountName: trusted-cluster-operator
      containers: [{name: attestation-key-register, image: upstream, args: [--port, "8001"], ports: [{containerPort: 8001}]}]
---
apiVersion: v1
kind: Service
metadata: {name: kbs-service}
spec: {selector: {app: kbs}, ports: [{name: kbs-port, port: {{ .Ports.TrusteeKbsPort }}, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: register-server, labels: {app: register-server}}
spec: {selector: {app: register-server}, ports: [{name: register-server-port, port: {{ .Ports.RegisterServerPort }}, targetPort: 8000}]}
---
apiVersion: v1
kind: Service
metadata: {name: attestation-key-register, labels: {app: attestation-key-register}}
spec: {selector: {app: attestation-key-register}, ports: [{name: http, port: {{ .Ports.AttestationKeyRegisterPort }}, targetPort: 8001}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trustee-data}
data:
  kbs-config.toml: "[http_server]"
  {{- if .Old }}
  policy.rego: package policy
  reference-values.json: "[]"
  {{- end }}
---
{{- if .Old }}
apiVersion: v1
kind: ConfigMap
metadata: {name: attestation-policy}
data: {default_cpu.rego: package policy, default_gpu.rego: ""}
{{- else }}
apiVersion: v1
kind: ConfigMap
metadata: {name: trustee-rv-data}
data: {reference-values.json: "[]"}
---
apiVersion: v1
kind: Secret
metadata: {name: trustee-auth}
stringData: {private.key: unused, public.pub: unused}
{{- end }}
