# For a namespace that holds instances and denies all traffic by default. See docs/network-policies.md.
#
# These policies only let connections out. To let them in, set access.allowFrom on every Valkey and ValkeySentinel.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkeeper-instances
spec:
  # Members, Sentinels, Jobs and followers.
  podSelector:
    matchExpressions: [{key: valkeeper.dev/instance, operator: Exists}]
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchExpressions: [{key: valkeeper.dev/instance, operator: Exists}]
      ports:
        - port: 6379 # Valkey
        - port: 7379 # the agent
        - port: 16379 # the cluster bus
        - port: 26379 # Sentinel
        - port: 26673 # the search module, in a cluster
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkeeper-jobs
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: backup}
    matchExpressions: [{key: valkeeper.dev/instance, operator: Exists}]
  policyTypes: [Egress]
  egress:
    # S3 at any address. Change the port to that of your store, and add "to" if you know its addresses.
    - ports:
        - port: 443
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkeeper-clients
spec:
  # Change this to select your application, as access.allowFrom does.
  podSelector:
    matchLabels: {app: shop}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchExpressions: [{key: valkeeper.dev/instance, operator: Exists}]
      ports:
        - port: 6379
        - port: 26379
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
