# Generated from deploy/ by `make generate`. Do not edit.
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: valkeeper
  namespace: valkeeper-system
  labels:
    app.kubernetes.io/name: valkeeper
spec:
  groups:
    - name: valkeeper-operator
      rules:
        - alert: ValkeeperHasNoLeader
          expr: max by (namespace) (valkeeper_leader) == 0 or absent(valkeeper_leader)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No Valkeeper operator is at work.
            description: >-
              Servers go on, but instances of arch replica cannot fail over, no change or backup starts, and the alerts
              on instances are blind. Look at the operator's pods and their logs.
        - alert: ValkeeperAPIRequestsFail
          # 404 and 409 are ordinary answers to a controller.
          expr: |
            sum by (namespace) (rate(valkeeper_api_requests_total{code=~"error|401|403|429|5.."}[5m]))
              / sum by (namespace) (rate(valkeeper_api_requests_total[5m])) > 0.1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of the operator's requests to Kubernetes fail."
            description: >-
              The operator's log names the requests. 403 is a missing permission, a quota or an admission policy. 429
              and 5xx are the API server or a webhook in trouble.
        - alert: ValkeeperFallsBehind
          expr: histogram_quantile(0.9, sum by (namespace, queue, le) (rate(valkeeper_workqueue_wait_duration_seconds_bucket[5m]))) > 2.5
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Work waits for seconds in the operator's {{ $labels.queue }} queue.
            description: >-
              A failover of arch replica waits in the instance queue too. Give the operator more CPU, raise --workers, or
              split the fleet.

    # Each rule sheds the operator's pod from its labels, so that a new leader does not start an alert afresh.
    - name: valkeeper-instances
      rules:
        - alert: ValkeyUnavailable
          # A standby takes no writes by design, and nor does an instance that another has cut over from.
          expr: |
            max by (namespace, valkey_namespace, valkey) (valkeeper_instance_condition{condition="Available"}) == 0
              and on (valkey_namespace, valkey) valkeeper_instance_phase{phase=~"Ready|Updating|Degraded"} == 1
              unless on (valkey_namespace, valkey) valkeeper_instance_source_state{state!="CutOver"} == 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.valkey }} has a shard that takes no writes."
            description: "`kubectl valkey status` gives the cause and the next step."
        - alert: ValkeyDegraded
          expr: max by (namespace, valkey_namespace, valkey) (valkeeper_instance_phase{phase="Degraded"}) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.valkey }} has a member that is missing or behind."
            description: One more fault may stop a shard or lose data. `kubectl valkey status` names the member and the cause.
        - alert: ValkeyStalled
          expr: max by (namespace, valkey_namespace, valkey, reason) (valkeeper_instance_stall_info)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.valkey }} needs a person: {{ $labels.reason }}."
            description: The operator cannot go on by itself. The message of the Stalled condition says what to put right.
        - alert: ValkeyUserFailed
          expr: max by (namespace, valkey_namespace, valkey, user, reason) (valkeeper_user_failed)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The user {{ $labels.user }} of {{ $labels.valkey_namespace }}/{{ $labels.valkey }} has failed: {{ $labels.reason }}."
            description: Its last change, such as a new password, has not been applied. The ValkeyUser's status.message says what to put right.
        - alert: ValkeyStuck
          expr: |
            max by (namespace, valkey_namespace, valkey, phase) (valkeeper_instance_phase{phase=~"Pending|Initializing|Updating|Deleting"}) == 1
              unless on (valkey_namespace, valkey) valkeeper_instance_stall_info
              unless on (valkey_namespace, valkey) valkeeper_instance_change_scheduled
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.valkey }} has been {{ $labels.phase }} for an hour."
            description: status.message says what it waits for. A large reshard, restore or copy of a source may only be slow.
        - alert: ValkeyFailedOver
          expr: sum by (namespace, valkey_namespace, valkey) (increase(valkeeper_instance_primary_changes_total{kind="failover"}[10m])) > 0
          labels: {severity: info}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.valkey }} lost a primary and failed over."
            description: Writes that no replica had received are lost. The instance's Failover Event names the members.
        - alert: ValkeyKeepsFailingOver
          # This takes three failovers spread over time. A lost node may cause many at once, and is one incident.
          expr: sum by (namespace, valkey_namespace, valkey) (increase(valkeeper_instance_primary_changes_total{kind="failover"}[20m])) > 0
          for: 45m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.valkey }} fails over again and again."
            description: Look for servers killed for lack of memory, commands that run longer than failureTimeout, or a bad node.
        - alert: ValkeyStandbyDisconnected
          expr: |
            max by (namespace, valkey_namespace, valkey) (valkeeper_instance_source_state{state="Disconnected"}) == 1
              unless on (valkey_namespace, valkey) valkeeper_instance_phase{phase="Stopped"} == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.valkey }} gets no writes from its source."
            description: >-
              Its data is growing old. status.source.message gives the cause. If the source is gone for good,
              `kubectl valkey cutover --force` opens the standby.
        - alert: ValkeyStandbyLags
          # Only a lasting break is left to the alert above, which a link that comes and goes never sets off.
          expr: |
            max by (namespace, valkey_namespace, valkey) (valkeeper_instance_source_lag_seconds) > 30
              unless on (valkey_namespace, valkey) min_over_time(valkeeper_instance_source_state{state="Disconnected"}[5m]) == 1
              unless on (valkey_namespace, valkey) valkeeper_instance_phase{phase=~"Pending|Initializing|Stopped"} == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.valkey }} is {{ $value | humanizeDuration }} behind its source."
            description: A forced cutover would lose those writes. Look at the link to the source, and at the CPU of the follower and the primaries.
        - alert: ValkeyCertificateExpiresSoon
          expr: max by (namespace, valkey_namespace, valkey) (valkeeper_instance_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The certificate of {{ $labels.valkey_namespace }}/{{ $labels.valkey }} has less than a week left.
            description: Renew the Secret that spec.tls names, or see why its issuer has not. No pod needs a restart.
        - alert: ValkeyCertificateExpiring
          expr: max by (namespace, valkey_namespace, valkey) (valkeeper_instance_certificate_expiry_timestamp_seconds) - time() < 86400
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The certificate of {{ $labels.valkey_namespace }}/{{ $labels.valkey }} has less than a day left.
            description: Once it has expired, neither clients nor replicas can connect. Renew it now.
        - alert: ValkeyBackupFailed
          expr: |
            max by (namespace, valkey_namespace, valkey) (
              valkeeper_instance_backup_last_failure_timestamp_seconds
                unless valkeeper_instance_backup_last_success_timestamp_seconds >= valkeeper_instance_backup_last_failure_timestamp_seconds
            )
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The last backup of {{ $labels.valkey_namespace }}/{{ $labels.valkey }} failed.
            description: status.backup.lastFailure gives the cause. This ends when a backup completes.
        - alert: ValkeyBackupOverdue
          # 26 hours suit a daily schedule.
          expr: |
            time() - max by (namespace, valkey_namespace, valkey) (
              valkeeper_instance_backup_last_success_timestamp_seconds or valkeeper_instance_created_timestamp_seconds
            ) > 26 * 3600
              and on (valkey_namespace, valkey) valkeeper_instance_backup_scheduled == 1
              unless on (valkey_namespace, valkey) valkeeper_instance_phase{phase="Stopped"} == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.valkey }} has a backup schedule, and no backup from the last 26 hours."
            description: "`kubectl get valkeybackups` shows whether they fail, hang or never start."

    # These need spec.metrics.enabled.
    - name: valkeeper-members
      rules:
        - alert: ValkeyMemberNotScraped
          expr: min by (namespace, valkey_namespace, valkey, pod) (up{job="valkey", valkey!=""} == 0 or redis_up{job="valkey", valkey!=""} == 0)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.pod }} gives no metrics."
            description: >-
              The other alerts on this member are blind. If the instance is Ready, read the log of the pod's metrics
              container, and see that no NetworkPolicy keeps Prometheus from port 9121.
        - alert: ValkeyMemoryNearlyFull
          # Under any other policy a full server is normal. Buffers for replicas and the AOF do not count against maxmemory.
          expr: |
            max by (namespace, valkey_namespace, valkey, shard) (
              (redis_memory_used_bytes{job="valkey", valkey!=""} - redis_mem_not_counted_for_eviction_bytes) / (redis_memory_max_bytes > 0)
                and on (valkey_namespace, pod) redis_instance_info{maxmemory_policy="noeviction"}
            ) > 0.9
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Shard {{ $labels.shard }} of {{ $labels.valkey_namespace }}/{{ $labels.valkey }} is at {{ $value | humanizePercentage }} of maxmemory.
            description: It evicts nothing, so writes fail once it is full. Raise the memory limit, add shards, or set maxmemory-policy.
        - alert: ValkeyRefusesWrites
          expr: sum by (namespace, valkey_namespace, valkey, shard, err) (rate(redis_errors_total{job="valkey", valkey!="", err=~"OOM|MISCONF"}[2m])) > 0
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: Shard {{ $labels.shard }} of {{ $labels.valkey_namespace }}/{{ $labels.valkey }} answers writes with {{ $labels.err }}.
            description: OOM means that maxmemory is reached and nothing can be evicted. MISCONF means that the server cannot write to its volume.
        - alert: ValkeyPersistenceFails
          expr: |
            min by (namespace, valkey_namespace, valkey, pod) (
              redis_aof_last_write_status{job="valkey", valkey!=""} * redis_aof_last_bgrewrite_status * redis_rdb_last_bgsave_status
            ) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.pod }} cannot write its data to disk."
            description: The server's log gives the cause. If the volume is full, raise spec.storage.size.
        - alert: ValkeyTooManyClients
          expr: max by (namespace, valkey_namespace, valkey, pod) (redis_connected_clients{job="valkey", valkey!=""} / redis_max_clients) > 0.9
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.valkey_namespace }}/{{ $labels.pod }} is at {{ $value | humanizePercentage }} of maxclients."
            description: New connections will be refused. Find the client that leaks them, or raise maxclients in spec.config.
---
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
