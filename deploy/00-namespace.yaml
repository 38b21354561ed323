apiVersion: v1
kind: Namespace
metadata:
  name: valkeeper-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
