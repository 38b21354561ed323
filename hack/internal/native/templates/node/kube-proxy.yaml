apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection:
  kubeconfig: {{.Kubeconfig}}
# Pods of the RuntimeClass "outside" are on another bridge, and so count as external clients.
detectLocalMode: BridgeInterface
detectLocal: {bridgeInterface: pods0}
# The size of the connection table is a setting of the whole host.
conntrack: {maxPerCore: 0}
oomScoreAdj: 0
