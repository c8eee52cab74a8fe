# Written by 'make generate'. Do not edit.
apiVersion: v1
automountServiceAccountToken: false
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/part-of: tec-operator
  name: tec-measure
