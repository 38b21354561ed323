# A primary and a replica, each with a volume. The operator fails over.
apiVersion: valkeeper.dev/v1alpha1
kind: Valkey
metadata:
  name: store
spec:
  storage:
    size: 1Gi
  resources:
    limits:
      memory: 256Mi
