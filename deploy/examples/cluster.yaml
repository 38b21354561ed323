# Three shards, each a primary and a replica, in memory only.
apiVersion: valkeeper.dev/v1alpha1
kind: Valkey
metadata:
  name: cache
spec:
  arch: cluster
