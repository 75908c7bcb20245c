# Example Prometheus alert rules for Millrace; reference/metrics.md explains the metrics.
# They assume one scrape job for each cluster, whose name starts with "millrace".
groups:
  - name: millrace
    rules:
      - alert: MillraceUnreachable
        expr: up{job=~"millrace.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."

      - alert: MillraceBrokerDown
        expr: max by (job) (millrace_cluster_brokers{state="down"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Brokers down: {{ $value }}. GET /v1/cluster names them."

      - alert: MillracePartitionsOffline
        expr: max by (job) (millrace_cluster_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions that can be neither read nor written: {{ $value }}."

      - alert: MillraceWritesRefused
        expr: count by (job, topic) (millrace_partition_in_sync_replicas < millrace_partition_min_in_sync_replicas) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.topic }} below min_in_sync: {{ $value }}."

      - alert: MillraceUnderReplicated
        expr: max by (job) (millrace_cluster_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Partitions with a replica down or behind: {{ $value }}."

      - alert: MillraceNoController
        expr: sum by (job) (millrace_controller) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No broker is the controller, so a failed leader is not replaced."

      - alert: MillraceEtcdLost
        expr: millrace_etcd_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost touch with etcd."

      - alert: MillraceEtcdNoLeader
        expr: millrace_etcd_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The etcd member in {{ $labels.instance }} does not reach a majority of the voters. See docs/guides/recovery.md."

      - alert: MillraceEtcdVotersMissing
        expr: >
          max by (job) (millrace_cluster_live_voters) > 0 and max by (job) (millrace_cluster_live_voters) < 3
          and sum by (job) (max by (job, state) (millrace_cluster_brokers)) >= 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Fewer than three voters are up, so the loss of one more stops failover and all changes of the metadata."

      - alert: MillraceEtcdLeaderFlapping
        expr: max by (job) (increase(millrace_etcd_leader_changes_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The embedded etcd has kept changing its leader for half an hour. Look for a slow disk or network."

      - alert: MillraceEtcdQuotaReached
        expr: max by (job) (millrace_etcd_space_alarm) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The embedded etcd takes no writes, and cannot free enough space. Raise --etcd-quota-bytes."

      # Only brokers that run an etcd member report its quota.
      - alert: MillraceExternalEtcdQuotaReached
        expr: sum by (job) (increase(millrace_etcd_quota_refusals_total[5m])) > 0 unless on (job) millrace_etcd_quota_bytes
        labels: {severity: critical}
        annotations:
          summary: "The external etcd takes no writes. Compact and defragment it, and clear its alarm."

      # History makes the size in use rise and fall, so its minimum is what compaction cannot free.
      - alert: MillraceEtcdFilling
        expr: min_over_time(millrace_etcd_in_use_bytes[15m]) / millrace_etcd_quota_bytes > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The metadata fills {{ $value | humanizePercentage }} of the quota of the etcd member in {{ $labels.instance }}."

      - alert: MillraceMetadataOutdated
        expr: millrace_metadata_outdated == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped serving, because etcd holds older metadata than it has used. See docs/guides/recovery.md."

      - alert: MillraceLeadersFlapping
        expr: sum by (job) (increase(millrace_leader_changes_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Leaders have kept changing for half an hour."

      - alert: MillraceDiskFull
        expr: millrace_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes for lack of disk space."

      - alert: MillraceDiskFilling
        expr: predict_linear(millrace_disk_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within 6 hours."

      - alert: MillraceSlowDisk
        expr: histogram_quantile(0.99, rate(millrace_fsync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the fsyncs of {{ $labels.instance }} take more than 250 ms."

      - alert: MillraceCompactionLate
        expr: max by (job, instance, topic) (millrace_compaction_delay_seconds) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} late in compacting {{ $labels.topic }}, so its files may still hold deleted values."

      - alert: MillraceRequestsFailing
        expr: >
          sum by (job, instance) (rate(millrace_http_request_duration_seconds_count{code=~"429|5.."}[5m]))
          / sum by (job, instance) (rate(millrace_http_request_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails or turns away over 5% of its requests."

      - alert: MillraceGroupFallingBehind
        expr: >
          sum by (job, topic, group) (millrace_group_lag_records) > 10000
          and sum by (job, topic, group) (millrace_group_lag_records) >= sum by (job, topic, group) (millrace_group_lag_records offset 10m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is over 10,000 records behind on {{ $labels.topic }}, and is not catching up."

      # This also finds a group that has stopped on a quiet topic, whose lag stays small.
      - alert: MillraceGroupBacklogOld
        expr: >
          max by (job, topic, group) (millrace_group_oldest_unread_age_seconds) > 900
          and max by (job, topic, group) (millrace_group_oldest_unread_age_seconds) > max by (job, topic, group) (millrace_group_oldest_unread_age_seconds offset 10m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A record of {{ $labels.topic }} has waited {{ $value | humanizeDuration }} for group {{ $labels.group }}, which is not catching up."

      - alert: MillraceLagUnknown
        expr: millrace_group_lag_complete == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot work out its share of the groups' lag, so the sums are too low."

      # A queue's series move between brokers with its owner, so these rules take the max over all brokers.
      - alert: MillraceQueueOffline
        expr: max by (job, topic, queue) (millrace_queue_offline) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.queue }} of {{ $labels.topic }} has no owner that answers, so its workers get nothing."

      - alert: MillraceQueueWritesRefused
        expr: max by (job, topic, queue) (millrace_queue_in_sync_replicas < millrace_queue_min_in_sync_replicas)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The log of queue {{ $labels.queue }} of {{ $labels.topic }} is below min_in_sync, so receives and outcomes fail."

      # increase() would miss records that expire just as the queue moves, because the new owner's series starts with them.
      - alert: MillraceQueueRecordsExpired
        expr: >
          max by (job, topic, queue) (millrace_queue_expired_records_total)
          - min by (job, topic, queue) (min_over_time(millrace_queue_expired_records_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Records that retention removed in the last hour before queue {{ $labels.queue }} of {{ $labels.topic }} finished them: {{ $value }}."

      - alert: MillraceQueueBacklogOld
        expr: >
          max by (job, topic, queue) (millrace_queue_oldest_due_age_seconds) > 900
          unless max by (job, topic, queue) (millrace_queue_paused) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A record in queue {{ $labels.queue }} of {{ $labels.topic }} has been due for {{ $value | humanizeDuration }}."

      - alert: MillraceQueueStalled
        expr: max by (job, topic, queue) (millrace_queue_stalled) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} of {{ $labels.topic }} is at a limit on open records, and reads no new ones."

      - alert: MillraceQueuePushBackingOff
        expr: max by (job, topic, queue) (millrace_queue_push_backing_off) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The endpoint of queue {{ $labels.queue }} of {{ $labels.topic }} is unavailable. The queue's push_status says why."

      - alert: MillraceQueuePushGone
        expr: >
          max by (job, topic, queue) (millrace_queue_paused) == 1
          and max by (job, topic, queue) (millrace_queue_push_requests_total{result="gone"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} of {{ $labels.topic }} is paused, and its endpoint has answered 410 Gone."

      - alert: MillraceQueueDeadRecords
        expr: max by (job, topic, queue) (millrace_queue_dead_records) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Dead records in queue {{ $labels.queue }} of {{ $labels.topic }}: {{ $value }}. Redrive or discard them."
