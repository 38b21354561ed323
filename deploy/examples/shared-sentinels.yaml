# Three Sentinels that watch two instances.
apiVersion: valkeeper.dev/v1alpha1
kind: ValkeySentinel
metadata:
  name: watch
---
apiVersion: valkeeper.dev/v1alpha1
kind: Valkey
metadata:
  name: carts
spec:
  arch: failover
  sentinel:
    sharedName: watch
---
apiVersion: valkeeper.dev/v1alpha1
kind: Valkey
metadata:
  name: orders
spec:
  arch: failover
  sentinel:
    sharedName: watch
