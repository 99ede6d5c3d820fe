apiVersion: v1
kind: Namespace
metadata:
  name: keelwright
  labels:
    pod-security.kubernetes.io/enforce: restricted
