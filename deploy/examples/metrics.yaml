# Each member serves Prometheus metrics on port 9121.
apiVersion: valkeeper.dev/v1alpha1
kind: Valkey
metadata:
  name: watched
spec:
  metrics: {enabled: true}
