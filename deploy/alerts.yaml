# Prometheus alert rules. Test them with `promtool test rules alerts-test.yaml`.
# Each drops the node's labels, so that an alert lasts through a change of master.
groups:
  - name: gimbal
    rules:
      - alert: GimbalNotServing
        expr: >-
          max by (cluster, replica_group) (gimbal_serving{node_type="broker"}) == 0
          or max by (cluster, replica_group) (gimbal_broker_live) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Replica group {{ $labels.replica_group }} serves no request. `gimbal status` says what it waits for."

      - alert: GimbalControllersDown
        expr: max by (cluster) (gimbal_controllers_reached) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No broker reaches a controller that leads, so no master can be elected. Start a majority of them."

      - alert: GimbalDiskFull
        expr: max by (cluster, replica_group, broker) (gimbal_disk_full) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.broker }} is full. Free some space, or lower --retention-size."

      - alert: GimbalLostMessages
        expr: max by (cluster, replica_group) (increase(gimbal_lost_messages_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Damage that no replica could mend has taken messages of {{ $labels.replica_group }}. gimbal status names them; check the disks."

      - alert: GimbalStateMismatch
        expr: max by (cluster, replica_group, broker) (increase(gimbal_state_mismatches_total[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "The state of {{ $labels.broker }} differed from its master's. Keep the logs of both, and report it as a bug."

      - alert: GimbalMessagesExpiredUnread
        expr: sum by (cluster, topic, consumer_group) (increase(gimbal_expired_unread_messages_total{consumer_group!=""}[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Retention removed messages of {{ $labels.topic }} before {{ $labels.consumer_group }} read them. Start its consumers, or raise the retention."

      - alert: GimbalCertificateExpired
        expr: max by (cluster, node) (gimbal_certificate_expiry_timestamp_seconds) < time()
        labels: { severity: critical }
        annotations:
          summary: "The certificate of {{ $labels.node }} has expired. Renew it."

      - alert: GimbalBrokerAwaitsRecovery
        expr: max by (cluster) (gimbal_brokers_awaiting_recovery) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A broker waits with a log that may hold messages which the cluster lacks. `gimbal status` names it."

      - alert: GimbalControllerDown
        expr: max by (cluster, controller) (gimbal_controller_live) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Controller {{ $labels.controller }} is down. Start or replace it."

      - alert: GimbalBrokerDown
        expr: max by (cluster, replica_group, broker) (gimbal_broker_live) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Broker {{ $labels.broker }} is down. Start or replace it."

      - alert: GimbalSyncSetShrunk
        expr: max by (cluster, replica_group) (gimbal_sync_set_size) < max by (cluster, replica_group) (gimbal_replicas)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A replica of {{ $labels.replica_group }} is out of the sync set. `gimbal status` shows which."

      - alert: GimbalReplicaLagging
        expr: max by (cluster, replica_group, broker) (gimbal_replica_lag_bytes) > 256 * 1024 * 1024
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.broker }} is over 256 MiB behind its master. Check its disk and network."

      - alert: GimbalFrequentElections
        expr: max by (cluster, replica_group) (increase(gimbal_elections_total[15m])) > 4
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.replica_group }} keeps changing its master. `gimbal elections` gives the reasons."

      - alert: GimbalCorruptBatches
        expr: max by (cluster, replica_group, broker) (gimbal_corrupt_batches) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.broker }} has damage in its log that no replica has mended. Check its disk."

      - alert: GimbalSlowDisk
        expr: max by (cluster, replica_group, broker) (gimbal_disk_slow) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.broker }} takes over 400 ms to sync. See whether it is throttled or failing."

      - alert: GimbalWrongClock
        expr: max by (cluster, replica_group, broker) (abs(gimbal_clock_ahead_seconds)) >= 2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.broker }} differs from its replica group's. Set it right."

      - alert: GimbalSettingDiffers
        expr: max by (cluster, replica_group, broker, setting) (gimbal_setting_differs) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The --{{ $labels.setting }} of {{ $labels.broker }} is not in force. Start every broker of {{ $labels.replica_group }} with the same value."

      - alert: GimbalSecurityFile
        expr: max by (cluster, node, setting) (gimbal_security_file_problem) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The file of --{{ $labels.setting }} on {{ $labels.node }} has a problem. `gimbal status` says which."

      - alert: GimbalConnectionsRefused
        expr: sum by (cluster, node_id) (increase(gimbal_refused_connections_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node_id }} turns clients away. Raise its --max-connections and its limit on open files."

      - alert: GimbalConsumerLag
        expr: max by (cluster, topic, consumer_group) (rocketmq_consumer_lag_latency_milliseconds) > 15 * 60 * 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message of {{ $labels.topic }} has waited over 15 minutes for {{ $labels.consumer_group }}. The console names the cause."

      - alert: GimbalRefusedClients
        expr: max by (cluster) (gimbal_refused_clients) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Clients are refused, and their applications may not know. `gimbal status` says why."

      - alert: GimbalQueueStalled
        expr: max by (cluster, topic, consumer_group) (gimbal_longest_queue_stall_seconds) > 120
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A queue of {{ $labels.topic }} stands still for {{ $labels.consumer_group }}. `gimbal group describe` says which, and why."

      - alert: GimbalNotMeasured
        expr: max by (cluster, replica_group) (gimbal_measured) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The master of {{ $labels.replica_group }} reports no lag or traffic, so the alerts on those are blind. See `gimbal status`."

      - alert: GimbalParkedKeys
        expr: sum by (cluster, topic, consumer_group) (gimbal_parked_keys) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} has parked keys in {{ $labels.topic }}. Mend the consumer, then release them."

      - alert: GimbalDeadLetters
        expr: sum by (cluster, topic, consumer_group) (increase(rocketmq_send_to_dlq_messages_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} gave up on messages of {{ $labels.topic }}. Redrive or purge them."

      - alert: GimbalUndecidedTransaction
        expr: max by (cluster, replica_group) (gimbal_oldest_undecided_transaction_seconds) > 600
        labels: { severity: warning }
        annotations:
          summary: "A transaction in {{ $labels.replica_group }} has been undecided for 10 minutes. Start a producer of its topic, or decide it."

      - alert: GimbalExhaustedTransactions
        expr: max by (cluster, replica_group) (gimbal_exhausted_transactions) > 0
        labels: { severity: warning }
        annotations:
          summary: "Transactions in {{ $labels.replica_group }} ran out of checks. Commit them or roll them back."
