# Written by 'make generate'. Do not edit.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app: trusted-cluster-operator
    app.kubernetes.io/part-of: tec-operator
  name: trusted-cluster-operator
  namespace: trusted-execution-clusters
spec:
  replicas: 1
  selector:
    matchLabels:
      app: trusted-cluster-operator
  template:
    metadata:
      labels:
        app: trusted-cluster-operator
    spec:
      containers:
      - args:
        - operator
        - --health-addr=:8081
        - --metrics-addr=:9090
        command:
        - /usr/bin/tec
        env:
        - name: RELATED_IMAGE_BROKER
          value: ghcr.io/tecoperator/tec-operator:0.2.0
        - name: RELATED_IMAGE_REGISTRATION_SERVER
          value: ghcr.io/tecoperator/tec-operator:0.2.0
        - name: RELATED_IMAGE_ATTESTATION_KEY_REGISTER
          value: ghcr.io/tecoperator/tec-operator:0.2.0
        - name: RELATED_IMAGE_COMPUTE_PCRS
          value: ghcr.io/tecoperator/tec-operator:0.2.0
        image: ghcr.io/tecoperator/tec-operator:0.2.0
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8081
            scheme: HTTP
          periodSeconds: 20
          timeoutSeconds: 5
        name: trusted-cluster-operator
        ports:
        - containerPort: 9090
          name: metrics
        readinessProbe:
          httpGet:
            path: /readyz
            port: 8081
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 50m
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
      serviceAccountName: trusted-cluster-operator
