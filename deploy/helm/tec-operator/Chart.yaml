# Written by 'make generate'. Do not edit.
apiVersion: v2
name: tec-operator
description: Releases a node's disk key only on a TPM quote of an approved boot
home: https://github.com/tecoperator/tec-operator
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
