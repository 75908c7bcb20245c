# For promtool test rules: every alert fires on a sick cluster, and none on a healthy one.
rule_files: [../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="millrace"}', values: 0x60}
      - {series: 'millrace_cluster_brokers{state="down"}', values: 1x60}
      - {series: millrace_cluster_offline_partitions, values: 1x60}
      - {series: millrace_cluster_under_replicated_partitions, values: 1x60}
      - {series: 'millrace_partition_in_sync_replicas{topic="t",partition="0"}', values: 1x60}
      - {series: 'millrace_partition_min_in_sync_replicas{topic="t",partition="0"}', values: 2x60}
      - {series: millrace_controller, values: 0x60}
      - {series: millrace_etcd_connected, values: 0x60}
      - {series: millrace_metadata_outdated, values: 1x60}
      - {series: 'millrace_cluster_brokers{state="alive"}', values: 2x60}
      - {series: millrace_cluster_live_voters, values: 2x60}
      - {series: millrace_etcd_has_leader, values: 0x60}
      - {series: millrace_etcd_leader_changes_total, values: 0+1x60}
      - {series: millrace_etcd_space_alarm, values: 1x60}
      - {series: 'millrace_etcd_quota_refusals_total{job="external"}', values: 0+1x60}
      - {series: millrace_etcd_in_use_bytes, values: 60x60}
      - {series: millrace_etcd_quota_bytes, values: 100x60}
      - {series: millrace_leader_changes_total, values: 0+1x60}
      - {series: millrace_disk_full, values: 1x60}
      - {series: 'millrace_compaction_delay_seconds{topic="t",partition="0"}', values: 0+60x60}
      - {series: millrace_disk_free_bytes, values: 1000-10x60}
      - {series: 'millrace_fsync_duration_seconds_bucket{le="0.25"}', values: 0+90x60}
      - {series: 'millrace_fsync_duration_seconds_bucket{le="0.5"}', values: 0+100x60}
      - {series: 'millrace_fsync_duration_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'millrace_http_request_duration_seconds_count{code="200"}', values: 0+90x60}
      - {series: 'millrace_http_request_duration_seconds_count{code="503"}', values: 0+10x60}
      - {series: 'millrace_group_lag_records{instance="a",topic="t",group="g"}', values: 6000x60}
      - {series: 'millrace_group_lag_records{instance="b",topic="t",group="g"}', values: 6000+1x60}
      - {series: 'millrace_group_oldest_unread_age_seconds{instance="a",topic="t",group="g"}', values: 0+60x60}
      - {series: millrace_group_lag_complete, values: 0x60}
      - {series: 'millrace_queue_offline{instance="a",topic="t",queue="down"}', values: 1x60}
      - {series: 'millrace_queue_in_sync_replicas{instance="a",topic="t",queue="q"}', values: 1x60}
      - {series: 'millrace_queue_min_in_sync_replicas{instance="a",topic="t",queue="q"}', values: 2x60}
      - {series: 'millrace_queue_stalled{instance="a",topic="t",queue="q"}', values: 1x60}
      - {series: 'millrace_queue_push_backing_off{instance="a",topic="t",queue="q"}', values: 1x60}
      - {series: 'millrace_queue_push_requests_total{instance="a",topic="t",queue="q",result="gone"}', values: 1x60}
      - {series: 'millrace_queue_push_requests_total{instance="a",topic="t",queue="gone",result="gone"}', values: 1x60}
      - {series: 'millrace_queue_paused{instance="a",topic="t",queue="gone"}', values: 1x60}
      - {series: 'millrace_queue_dead_records{instance="a",topic="t",queue="q"}', values: 3x60}
      - {series: 'millrace_queue_paused{instance="a",topic="t",queue="q"}', values: 0x60}
      - {series: 'millrace_queue_oldest_due_age_seconds{instance="a",topic="t",queue="q"}', values: 0+60x60}
      # The records expire just as the queue moves to another broker.
      - {series: 'millrace_queue_expired_records_total{instance="a",topic="t",queue="q"}', values: 0x30 stale}
      - {series: 'millrace_queue_expired_records_total{instance="b",topic="t",queue="q"}', values: _x31 5x30}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 60m
        exp_samples: [{value: 31}]

  # One failover, a group that is catching up, and clients' own mistakes.
  - interval: 1m
    input_series:
      - {series: 'up{job="millrace"}', values: 1x60}
      - {series: 'millrace_cluster_brokers{state="alive"}', values: 3x60}
      - {series: 'millrace_cluster_brokers{state="down"}', values: 0x20 1x2 0x40}
      - {series: millrace_cluster_offline_partitions, values: 0x20 1 0x40}
      - {series: millrace_cluster_under_replicated_partitions, values: 0x20 1x4 0x40}
      - {series: 'millrace_partition_in_sync_replicas{topic="t",partition="0"}', values: 2x60}
      - {series: 'millrace_partition_min_in_sync_replicas{topic="t",partition="0"}', values: 2x60}
      - {series: 'millrace_controller{instance="a"}', values: 0x60}
      - {series: 'millrace_controller{instance="b"}', values: 1x60}
      - {series: millrace_etcd_connected, values: 1x60}
      - {series: millrace_cluster_live_voters, values: 3x20 2x2 3x40}
      - {series: millrace_etcd_has_leader, values: 1x20 0 1x40}
      - {series: millrace_etcd_leader_changes_total, values: 1x20 2x40}
      - {series: millrace_etcd_space_alarm, values: 0x30 1 0x30}
      - {series: millrace_etcd_quota_refusals_total, values: 0x30 4x30}
      - {series: millrace_etcd_in_use_bytes, values: 5x20 90x10 5x30}
      - {series: millrace_etcd_quota_bytes, values: 100x60}
      - {series: millrace_leader_changes_total, values: 0x20 50x40}
      - {series: millrace_disk_full, values: 0x60}
      - {series: 'millrace_compaction_delay_seconds{topic="t",partition="0"}', values: 0x20 3600x5 0x35}
      - {series: millrace_disk_free_bytes, values: 1000-1x60}
      - {series: 'millrace_fsync_duration_seconds_bucket{le="0.25"}', values: 0+100x60}
      - {series: 'millrace_fsync_duration_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'millrace_http_request_duration_seconds_count{code="404"}', values: 0+90x60}
      - {series: 'millrace_http_request_duration_seconds_count{code="503"}', values: 0+1x60}
      - {series: 'millrace_group_lag_records{topic="t",group="g"}', values: 90000-100x60}
      - {series: 'millrace_group_oldest_unread_age_seconds{topic="t",group="g"}', values: 9000-100x60}
      - {series: millrace_group_lag_complete, values: 1x60}
      # A paused queue fails over, with a total of expired records from long ago.
      - {series: 'millrace_queue_offline{instance="b",topic="t",queue="q"}', values: _x21 1 0x40}
      - {series: 'millrace_queue_in_sync_replicas{instance="b",topic="t",queue="q"}', values: _x22 2x40}
      - {series: 'millrace_queue_min_in_sync_replicas{instance="b",topic="t",queue="q"}', values: _x22 2x40}
      - {series: 'millrace_queue_expired_records_total{instance="a",topic="t",queue="q"}', values: 7x20 stale}
      - {series: 'millrace_queue_expired_records_total{instance="b",topic="t",queue="q"}', values: _x22 7x40}
      - {series: 'millrace_queue_paused{instance="a",topic="t",queue="q"}', values: 1x20 stale}
      - {series: 'millrace_queue_paused{instance="b",topic="t",queue="q"}', values: _x22 1x40}
      - {series: 'millrace_queue_oldest_due_age_seconds{instance="a",topic="t",queue="q"}', values: 1000+60x20 stale}
      - {series: 'millrace_queue_oldest_due_age_seconds{instance="b",topic="t",queue="q"}', values: _x22 2320+60x40}
      - {series: 'millrace_queue_stalled{instance="b",topic="t",queue="q"}', values: _x22 0x40}
      - {series: 'millrace_queue_dead_records{instance="b",topic="t",queue="q"}', values: _x22 0x10 1x2 0x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []
