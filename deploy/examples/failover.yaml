# A primary, two replicas and three Sentinels, which fail over with or without the operator.
apiVersion: valkeeper.dev/v1alpha1
kind: Valkey
metadata:
  name: sessions
spec:
  arch: failover
  replicasPerShard: 2
  config:
    maxmemory: 100Mi
    maxmemory-policy: volatile-lru
