# Written by 'make generate'. Do not edit.
---
apiVersion: v1
kind: Namespace
metadata:
  name: trusted-execution-clusters
