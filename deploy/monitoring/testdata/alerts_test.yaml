# For promtool. monitoring_test.go writes rules.yaml from alerts.yaml, without the descriptions.
rule_files: [rules.yaml]
tests:
  - name: only a standby is left, and then nothing
    interval: 1m
    input_series:
      - {series: 'valkeeper_leader{namespace="ops",pod="a"}', values: 1x10 stale}
      - {series: 'valkeeper_leader{namespace="ops",pod="b"}', values: 0x20 stale}
    alert_rule_test:
      - {alertname: ValkeeperHasNoLeader, eval_time: 14m}
      - alertname: ValkeeperHasNoLeader
        eval_time: 17m
        exp_alerts:
          - exp_labels: {namespace: ops, severity: critical}
            exp_annotations: {summary: "No Valkeeper operator is at work."}
      - alertname: ValkeeperHasNoLeader
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No Valkeeper operator is at work."}

  - name: refusals count, and conflicts do not
    interval: 1m
    input_series:
      - {series: 'valkeeper_api_requests_total{namespace="ops",code="200"}', values: 0+30x30}
      - {series: 'valkeeper_api_requests_total{namespace="ops",code="403"}', values: 0+10x30}
      - {series: 'valkeeper_api_requests_total{namespace="calm",code="200"}', values: 0+30x30}
      - {series: 'valkeeper_api_requests_total{namespace="calm",code="409"}', values: 0+30x30}
      - {series: 'valkeeper_api_requests_total{namespace="calm",code="500"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: ValkeeperAPIRequestsFail, eval_time: 10m}
      - alertname: ValkeeperAPIRequestsFail
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: ops, severity: warning}
            exp_annotations: {summary: "25% of the operator's requests to Kubernetes fail."}

  - name: one queue is slow
    interval: 1m
    input_series:
      - {series: 'valkeeper_workqueue_wait_duration_seconds_bucket{namespace="ops",queue="instance",le="1"}', values: 0+5x30}
      - {series: 'valkeeper_workqueue_wait_duration_seconds_bucket{namespace="ops",queue="instance",le="10"}', values: 0+10x30}
      - {series: 'valkeeper_workqueue_wait_duration_seconds_bucket{namespace="ops",queue="instance",le="+Inf"}', values: 0+10x30}
      - {series: 'valkeeper_workqueue_wait_duration_seconds_bucket{namespace="ops",queue="user",le="1"}', values: 0+10x30}
      - {series: 'valkeeper_workqueue_wait_duration_seconds_bucket{namespace="ops",queue="user",le="+Inf"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: ValkeeperFallsBehind, eval_time: 10m}
      - alertname: ValkeeperFallsBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: ops, queue: instance, severity: warning}
            exp_annotations: {summary: "Work waits for seconds in the operator's instance queue."}

  - name: new and stopped instances are unavailable by design
    interval: 1m
    input_series:
      - {series: 'valkeeper_instance_condition{namespace="shop",valkey_namespace="shop",valkey="cache",condition="Available"}', values: 1x4 0x5}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="cache",phase="Degraded"}', values: 1x10}
      - {series: 'valkeeper_instance_condition{namespace="shop",valkey_namespace="shop",valkey="new",condition="Available"}', values: 0x10}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="new",phase="Initializing"}', values: 1x10}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="new",phase="Ready"}', values: 0x10}
      - {series: 'valkeeper_instance_condition{namespace="shop",valkey_namespace="shop",valkey="off",condition="Available"}', values: 0x10}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="off",phase="Stopped"}', values: 1x10}
    alert_rule_test:
      - {alertname: ValkeyUnavailable, eval_time: 5m}
      - alertname: ValkeyUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: cache, severity: critical}
            exp_annotations: {summary: "shop/cache has a shard that takes no writes."}

  - name: a standby is unavailable by design, until its cutover
    interval: 1m
    input_series:
      - {series: 'valkeeper_instance_condition{namespace="shop",valkey_namespace="shop",valkey="cache",condition="Available"}', values: 0x10}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="cache",phase="Ready"}', values: 1x10}
      - {series: 'valkeeper_instance_source_state{namespace="shop",valkey_namespace="shop",valkey="cache",state="Following"}', values: 1x4 0x5}
      - {series: 'valkeeper_instance_source_state{namespace="shop",valkey_namespace="shop",valkey="cache",state="CutOver"}', values: 0x4 1x5}
      - {series: 'valkeeper_instance_condition{namespace="shop",valkey_namespace="shop",valkey="old",condition="Available"}', values: 0x10}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="old",phase="Ready"}', values: 1x10}
      - {series: 'valkeeper_instance_source_state{namespace="shop",valkey_namespace="shop",valkey="old",state="Superseded"}', values: 1x10}
    alert_rule_test:
      - {alertname: ValkeyUnavailable, eval_time: 5m}
      - alertname: ValkeyUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: cache, severity: critical}
            exp_annotations: {summary: "shop/cache has a shard that takes no writes."}

  - name: a standby is disconnected or lags, but not both
    interval: 1m
    input_series:
      - {series: 'valkeeper_instance_source_state{namespace="shop",valkey_namespace="shop",valkey="cut",state="Disconnected"}', values: 0 1x20}
      - {series: 'valkeeper_instance_source_lag_seconds{namespace="shop",valkey_namespace="shop",valkey="cut"}', values: 0+60x20}
      - {series: 'valkeeper_instance_source_state{namespace="shop",valkey_namespace="shop",valkey="flaky",state="Disconnected"}', values: 1 1 0 1 1 0 1 1 0 1 1 0 1 1 0}
      - {series: 'valkeeper_instance_source_lag_seconds{namespace="shop",valkey_namespace="shop",valkey="flaky"}', values: 90x14}
      - {series: 'valkeeper_instance_source_lag_seconds{namespace="shop",valkey_namespace="shop",valkey="fine"}', values: 2x20}
      - {series: 'valkeeper_instance_source_lag_seconds{namespace="shop",valkey_namespace="shop",valkey="new"}', values: 90x20}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="new",phase="Initializing"}', values: 1x20}
      - {series: 'valkeeper_instance_source_state{namespace="shop",valkey_namespace="shop",valkey="off",state="Disconnected"}', values: 1x20}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="off",phase="Stopped"}', values: 1x20}
    alert_rule_test:
      - {alertname: ValkeyStandbyDisconnected, eval_time: 5m}
      - alertname: ValkeyStandbyDisconnected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: cut, severity: warning}
            exp_annotations: {summary: "shop/cut gets no writes from its source."}
      - {alertname: ValkeyStandbyLags, eval_time: 9m}
      - alertname: ValkeyStandbyLags
        eval_time: 13m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: flaky, severity: warning}
            exp_annotations: {summary: "shop/flaky is 1m 30s behind its source."}

  - name: an alert outlasts a change of leader
    interval: 1m
    input_series:
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="cache",phase="Degraded",pod="a"}', values: 1x5 stale}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="cache",phase="Degraded",pod="b"}', values: _x6 1x10}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="healed",phase="Degraded",pod="a"}', values: 1x5 0x10}
    alert_rule_test:
      - {alertname: ValkeyDegraded, eval_time: 9m}
      - alertname: ValkeyDegraded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: cache, severity: warning}
            exp_annotations: {summary: "shop/cache has a member that is missing or behind."}

  - name: a stalled instance is not also stuck
    interval: 1m
    input_series:
      - {series: 'valkeeper_instance_stall_info{namespace="shop",valkey_namespace="shop",valkey="cache",reason="InvalidConfig"}', values: 1x70}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="cache",phase="Updating"}', values: 1x70}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="slow",phase="Updating"}', values: 1x70}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="held",phase="Updating"}', values: 1x70}
      - {series: 'valkeeper_instance_change_scheduled{namespace="shop",valkey_namespace="shop",valkey="held"}', values: 1x70}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="fine",phase="Updating"}', values: 0x70}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="fine",phase="Ready"}', values: 1x70}
    alert_rule_test:
      - {alertname: ValkeyStalled, eval_time: 4m}
      - alertname: ValkeyStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: cache, severity: warning, reason: InvalidConfig}
            exp_annotations: {summary: "shop/cache needs a person: InvalidConfig."}
      - {alertname: ValkeyStuck, eval_time: 59m}
      - alertname: ValkeyStuck
        eval_time: 60m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: slow, severity: warning, phase: Updating}
            exp_annotations: {summary: "shop/slow has been Updating for an hour."}

  - name: a lost node is one incident, and a roll is none
    interval: 1m
    input_series:
      - {series: 'valkeeper_instance_primary_changes_total{namespace="shop",valkey_namespace="shop",valkey="burst",kind="failover"}', values: 0x4 5x65}
      - {series: 'valkeeper_instance_primary_changes_total{namespace="shop",valkey_namespace="shop",valkey="flapping",kind="failover"}', values: 0x14 1x14 2x14 3x14 4x10}
      - {series: 'valkeeper_instance_primary_changes_total{namespace="shop",valkey_namespace="shop",valkey="rolled",kind="handover"}', values: 0+1x70}
    alert_rule_test:
      - {alertname: ValkeyFailedOver, eval_time: 4m}
      - alertname: ValkeyFailedOver
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: burst, severity: info}
            exp_annotations: {summary: "shop/burst lost a primary and failed over."}
      - {alertname: ValkeyFailedOver, eval_time: 28m}
      - {alertname: ValkeyKeepsFailingOver, eval_time: 55m}
      - alertname: ValkeyKeepsFailingOver
        eval_time: 61m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: flapping, severity: warning}
            exp_annotations: {summary: "shop/flapping fails over again and again."}

  - name: certificates with a month, three days and an hour left
    interval: 1m
    input_series:
      - {series: 'valkeeper_instance_certificate_expiry_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="month"}', values: 2592000x15}
      - {series: 'valkeeper_instance_certificate_expiry_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="days"}', values: 259200x15}
      - {series: 'valkeeper_instance_certificate_expiry_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="hour"}', values: 3600x15}
    alert_rule_test:
      - {alertname: ValkeyCertificateExpiresSoon, eval_time: 9m}
      - alertname: ValkeyCertificateExpiresSoon
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: days, severity: warning}
            exp_annotations: {summary: "The certificate of shop/days has less than a week left."}
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: hour, severity: warning}
            exp_annotations: {summary: "The certificate of shop/hour has less than a week left."}
      - {alertname: ValkeyCertificateExpiring, eval_time: 9m}
      - alertname: ValkeyCertificateExpiring
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: hour, severity: critical}
            exp_annotations: {summary: "The certificate of shop/hour has less than a day left."}

  - name: a later success ends a failure
    interval: 1m
    input_series:
      - {series: 'valkeeper_instance_backup_last_failure_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="first"}', values: 20x10}
      - {series: 'valkeeper_instance_backup_last_failure_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="latest"}', values: 20x10}
      - {series: 'valkeeper_instance_backup_last_success_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="latest"}', values: 10x10}
      - {series: 'valkeeper_instance_backup_last_failure_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="mended"}', values: 20x10}
      - {series: 'valkeeper_instance_backup_last_success_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="mended"}', values: 30x10}
    alert_rule_test:
      - {alertname: ValkeyBackupFailed, eval_time: 4m}
      - alertname: ValkeyBackupFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: first, severity: warning}
            exp_annotations: {summary: "The last backup of shop/first failed."}
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: latest, severity: warning}
            exp_annotations: {summary: "The last backup of shop/latest failed."}

  - name: backups are due by schedule, counted from creation at first
    interval: 1m
    input_series:
      - {series: 'valkeeper_instance_created_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="never"}', values: -100000x15}
      - {series: 'valkeeper_instance_backup_scheduled{namespace="shop",valkey_namespace="shop",valkey="never"}', values: 1x15}
      - {series: 'valkeeper_instance_created_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="late"}', values: -900000x15}
      - {series: 'valkeeper_instance_backup_scheduled{namespace="shop",valkey_namespace="shop",valkey="late"}', values: 1x15}
      - {series: 'valkeeper_instance_backup_last_success_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="late"}', values: -100000x15}
      - {series: 'valkeeper_instance_created_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="fresh"}', values: -900000x15}
      - {series: 'valkeeper_instance_backup_scheduled{namespace="shop",valkey_namespace="shop",valkey="fresh"}', values: 1x15}
      - {series: 'valkeeper_instance_backup_last_success_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="fresh"}', values: -3600x15}
      - {series: 'valkeeper_instance_created_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="young"}', values: -3600x15}
      - {series: 'valkeeper_instance_backup_scheduled{namespace="shop",valkey_namespace="shop",valkey="young"}', values: 1x15}
      - {series: 'valkeeper_instance_created_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="manual"}', values: -900000x15}
      - {series: 'valkeeper_instance_backup_scheduled{namespace="shop",valkey_namespace="shop",valkey="manual"}', values: 0x15}
      - {series: 'valkeeper_instance_created_timestamp_seconds{namespace="shop",valkey_namespace="shop",valkey="off"}', values: -900000x15}
      - {series: 'valkeeper_instance_backup_scheduled{namespace="shop",valkey_namespace="shop",valkey="off"}', values: 1x15}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="off",phase="Stopped"}', values: 1x15}
      - {series: 'valkeeper_instance_phase{namespace="shop",valkey_namespace="shop",valkey="late",phase="Stopped"}', values: 0x15}
    alert_rule_test:
      - {alertname: ValkeyBackupOverdue, eval_time: 9m}
      - alertname: ValkeyBackupOverdue
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: late, severity: warning}
            exp_annotations: {summary: "shop/late has a backup schedule, and no backup from the last 26 hours."}
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: never, severity: warning}
            exp_annotations: {summary: "shop/never has a backup schedule, and no backup from the last 26 hours."}

  - name: the exporter is out of reach, or the server is
    interval: 1m
    input_series:
      - {series: 'up{namespace="shop",valkey_namespace="shop",valkey="far",job="valkey",shard="0",pod="far-0-0"}', values: 0x15}
      - {series: 'up{namespace="shop",valkey_namespace="shop",valkey="shut",job="valkey",shard="0",pod="shut-0-0"}', values: 1x15}
      - {series: 'redis_up{namespace="shop",valkey_namespace="shop",valkey="shut",job="valkey",shard="0",pod="shut-0-0"}', values: 0x15}
      - {series: 'up{namespace="shop",valkey_namespace="shop",valkey="fine",job="valkey",shard="0",pod="fine-0-0"}', values: 1x15}
      - {series: 'redis_up{namespace="shop",valkey_namespace="shop",valkey="fine",job="valkey",shard="0",pod="fine-0-0"}', values: 1x15}
      - {series: 'redis_up{job="valkey",pod="not-ours"}', values: 0x15}
    alert_rule_test:
      - {alertname: ValkeyMemberNotScraped, eval_time: 9m}
      - alertname: ValkeyMemberNotScraped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: far, severity: warning, pod: far-0-0}
            exp_annotations: {summary: "shop/far-0-0 gives no metrics."}
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: shut, severity: warning, pod: shut-0-0}
            exp_annotations: {summary: "shop/shut-0-0 gives no metrics."}

  - name: only data that cannot be evicted fills a server
    interval: 1m
    input_series:
      - {series: 'redis_memory_used_bytes{namespace="shop",valkey_namespace="shop",valkey="store",job="valkey",shard="0",pod="store-0-0"}', values: 95x10}
      - {series: 'redis_mem_not_counted_for_eviction_bytes{namespace="shop",valkey_namespace="shop",valkey="store",job="valkey",shard="0",pod="store-0-0"}', values: 0x10}
      - {series: 'redis_memory_max_bytes{namespace="shop",valkey_namespace="shop",valkey="store",job="valkey",shard="0",pod="store-0-0"}', values: 100x10}
      - {series: 'redis_instance_info{namespace="shop",valkey_namespace="shop",valkey="store",job="valkey",shard="0",maxmemory_policy="noeviction",pod="store-0-0"}', values: 1x10}
      - {series: 'redis_memory_used_bytes{namespace="shop",valkey_namespace="shop",valkey="lru",job="valkey",shard="0",pod="lru-0-0"}', values: 95x10}
      - {series: 'redis_mem_not_counted_for_eviction_bytes{namespace="shop",valkey_namespace="shop",valkey="lru",job="valkey",shard="0",pod="lru-0-0"}', values: 0x10}
      - {series: 'redis_memory_max_bytes{namespace="shop",valkey_namespace="shop",valkey="lru",job="valkey",shard="0",pod="lru-0-0"}', values: 100x10}
      - {series: 'redis_instance_info{namespace="shop",valkey_namespace="shop",valkey="lru",job="valkey",shard="0",maxmemory_policy="allkeys-lru",pod="lru-0-0"}', values: 1x10}
      - {series: 'redis_memory_used_bytes{namespace="shop",valkey_namespace="shop",valkey="unbounded",job="valkey",shard="0",pod="unbounded-0-0"}', values: 95x10}
      - {series: 'redis_mem_not_counted_for_eviction_bytes{namespace="shop",valkey_namespace="shop",valkey="unbounded",job="valkey",shard="0",pod="unbounded-0-0"}', values: 0x10}
      - {series: 'redis_memory_max_bytes{namespace="shop",valkey_namespace="shop",valkey="unbounded",job="valkey",shard="0",pod="unbounded-0-0"}', values: 0x10}
      - {series: 'redis_instance_info{namespace="shop",valkey_namespace="shop",valkey="unbounded",job="valkey",shard="0",maxmemory_policy="noeviction",pod="unbounded-0-0"}', values: 1x10}
      - {series: 'redis_memory_used_bytes{namespace="shop",valkey_namespace="shop",valkey="syncing",job="valkey",shard="0",pod="syncing-0-0"}', values: 95x10}
      - {series: 'redis_mem_not_counted_for_eviction_bytes{namespace="shop",valkey_namespace="shop",valkey="syncing",job="valkey",shard="0",pod="syncing-0-0"}', values: 20x10}
      - {series: 'redis_memory_max_bytes{namespace="shop",valkey_namespace="shop",valkey="syncing",job="valkey",shard="0",pod="syncing-0-0"}', values: 100x10}
      - {series: 'redis_instance_info{namespace="shop",valkey_namespace="shop",valkey="syncing",job="valkey",shard="0",maxmemory_policy="noeviction",pod="syncing-0-0"}', values: 1x10}
    alert_rule_test:
      - {alertname: ValkeyMemoryNearlyFull, eval_time: 4m}
      - alertname: ValkeyMemoryNearlyFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: store, severity: warning, shard: "0"}
            exp_annotations: {summary: "Shard 0 of shop/store is at 95% of maxmemory."}

  - name: redirections and old errors are no refusals
    interval: 1m
    input_series:
      - {series: 'redis_errors_total{namespace="shop",valkey_namespace="shop",valkey="cache",job="valkey",shard="0",err="OOM",pod="cache-0-0"}', values: 0+5x10}
      - {series: 'redis_errors_total{namespace="shop",valkey_namespace="shop",valkey="cache",job="valkey",shard="0",err="MOVED",pod="cache-0-0"}', values: 0+5x10}
      - {series: 'redis_errors_total{namespace="shop",valkey_namespace="shop",valkey="cache",job="valkey",shard="0",err="MISCONF",pod="cache-0-0"}', values: 7x10}
    alert_rule_test:
      - {alertname: ValkeyRefusesWrites, eval_time: 3m}
      - alertname: ValkeyRefusesWrites
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: cache, severity: critical, shard: "0", err: OOM}
            exp_annotations: {summary: "Shard 0 of shop/cache answers writes with OOM."}

  - name: any of the three writes fails
    interval: 1m
    input_series:
      - {series: 'redis_aof_last_write_status{namespace="shop",valkey_namespace="shop",valkey="append",job="valkey",shard="0",pod="append-0-0"}', values: 0x10}
      - {series: 'redis_aof_last_bgrewrite_status{namespace="shop",valkey_namespace="shop",valkey="append",job="valkey",shard="0",pod="append-0-0"}', values: 1x10}
      - {series: 'redis_rdb_last_bgsave_status{namespace="shop",valkey_namespace="shop",valkey="append",job="valkey",shard="0",pod="append-0-0"}', values: 1x10}
      - {series: 'redis_aof_last_write_status{namespace="shop",valkey_namespace="shop",valkey="rewrite",job="valkey",shard="0",pod="rewrite-0-0"}', values: 1x10}
      - {series: 'redis_aof_last_bgrewrite_status{namespace="shop",valkey_namespace="shop",valkey="rewrite",job="valkey",shard="0",pod="rewrite-0-0"}', values: 0x10}
      - {series: 'redis_rdb_last_bgsave_status{namespace="shop",valkey_namespace="shop",valkey="rewrite",job="valkey",shard="0",pod="rewrite-0-0"}', values: 1x10}
      - {series: 'redis_aof_last_write_status{namespace="shop",valkey_namespace="shop",valkey="save",job="valkey",shard="0",pod="save-0-0"}', values: 1x10}
      - {series: 'redis_aof_last_bgrewrite_status{namespace="shop",valkey_namespace="shop",valkey="save",job="valkey",shard="0",pod="save-0-0"}', values: 1x10}
      - {series: 'redis_rdb_last_bgsave_status{namespace="shop",valkey_namespace="shop",valkey="save",job="valkey",shard="0",pod="save-0-0"}', values: 0x10}
      - {series: 'redis_aof_last_write_status{namespace="shop",valkey_namespace="shop",valkey="fine",job="valkey",shard="0",pod="fine-0-0"}', values: 1x10}
      - {series: 'redis_aof_last_bgrewrite_status{namespace="shop",valkey_namespace="shop",valkey="fine",job="valkey",shard="0",pod="fine-0-0"}', values: 1x10}
      - {series: 'redis_rdb_last_bgsave_status{namespace="shop",valkey_namespace="shop",valkey="fine",job="valkey",shard="0",pod="fine-0-0"}', values: 1x10}
    alert_rule_test:
      - {alertname: ValkeyPersistenceFails, eval_time: 4m}
      - alertname: ValkeyPersistenceFails
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: append, severity: warning, pod: append-0-0}
            exp_annotations: {summary: "shop/append-0-0 cannot write its data to disk."}
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: rewrite, severity: warning, pod: rewrite-0-0}
            exp_annotations: {summary: "shop/rewrite-0-0 cannot write its data to disk."}
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: save, severity: warning, pod: save-0-0}
            exp_annotations: {summary: "shop/save-0-0 cannot write its data to disk."}

  - name: connections run out
    interval: 1m
    input_series:
      - {series: 'redis_connected_clients{namespace="shop",valkey_namespace="shop",valkey="cache",job="valkey",shard="0",pod="cache-0-0"}', values: 50x4 96x10}
      - {series: 'redis_max_clients{namespace="shop",valkey_namespace="shop",valkey="cache",job="valkey",shard="0",pod="cache-0-0"}', values: 100x15}
    alert_rule_test:
      - {alertname: ValkeyTooManyClients, eval_time: 9m}
      - alertname: ValkeyTooManyClients
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: shop, valkey_namespace: shop, valkey: cache, severity: warning, pod: cache-0-0}
            exp_annotations: {summary: "shop/cache-0-0 is at 96% of maxclients."}

  - name: a user fails
    interval: 1m
    input_series:
      - {series: 'valkeeper_user_failed{namespace="valkeeper-system",valkey_namespace="shop",valkey="cache",user="app",reason="SecretMissing"}', values: 1x12 stale}
    alert_rule_test:
      - {alertname: ValkeyUserFailed, eval_time: 9m}
      - alertname: ValkeyUserFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: valkeeper-system, valkey_namespace: shop, valkey: cache, user: app, reason: SecretMissing, severity: warning}
            exp_annotations: {summary: "The user app of shop/cache has failed: SecretMissing."}
      - {alertname: ValkeyUserFailed, eval_time: 14m}
