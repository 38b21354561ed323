apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: valkeeper
  namespace: valkeeper-system
  labels:
    app.kubernetes.io/name: valkeeper
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: valkeeper
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, targetLabel: job, replacement: valkeeper}
      metricRelabelings:
        # Alertmanager routes by namespace, and an alert on an instance belongs to that instance's.
        - {action: replace, sourceLabels: [valkey_namespace], regex: (.+), targetLabel: namespace}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: valkeeper-members
  namespace: valkeeper-system
  labels:
    app.kubernetes.io/name: valkeeper
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: valkeeper
      app.kubernetes.io/component: server
  podMetricsEndpoints:
    # Only members with spec.metrics.enabled have this port.
    - port: metrics
      # The role is left out: it would start every series anew at each failover. redis_instance_info has it.
      relabelings:
        - {action: replace, targetLabel: job, replacement: valkey}
        - {action: replace, sourceLabels: [__meta_kubernetes_namespace], targetLabel: valkey_namespace}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_valkeeper_dev_instance], targetLabel: valkey}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_valkeeper_dev_shard], targetLabel: shard}
