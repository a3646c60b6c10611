# Each rule is quiet just before its condition is met, and fires then. Samples are a minute apart.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'gimbal_serving{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 1x9 0x40
      - series: 'gimbal_serving{cluster="c", node_type="broker", node_id="b2", replica_group="g1"}'
        values: 0x50
    alert_rule_test:
      - { alertname: GimbalNotServing, eval_time: 10m }
      - alertname: GimbalNotServing
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, replica_group: g1 }
            exp_annotations:
              summary: "Replica group g1 serves no request. `gimbal status` says what it waits for."

  - interval: 1m
    input_series:
      - series: 'gimbal_brokers_awaiting_recovery{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 0x9 1x40
    alert_rule_test:
      - { alertname: GimbalBrokerAwaitsRecovery, eval_time: 14m }
      - alertname: GimbalBrokerAwaitsRecovery
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c }
            exp_annotations:
              summary: "A broker waits with a log that may hold messages which the cluster lacks. `gimbal status` names it."

  # Dead brokers export nothing.
  - interval: 1m
    input_series:
      - series: 'gimbal_broker_live{cluster="c", node_type="controller", node_id="1", replica_group="g1", broker="b1"}'
        values: 1x9 0x40
    alert_rule_test:
      - { alertname: GimbalNotServing, eval_time: 10m }
      - alertname: GimbalNotServing
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, replica_group: g1 }
            exp_annotations:
              summary: "Replica group g1 serves no request. `gimbal status` says what it waits for."

  - interval: 1m
    input_series:
      - series: 'gimbal_controllers_reached{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 1x9 0x40
      - series: 'gimbal_controllers_reached{cluster="c", node_type="broker", node_id="b2", replica_group="g1"}'
        values: 0x50
    alert_rule_test:
      - { alertname: GimbalControllersDown, eval_time: 11m }
      - alertname: GimbalControllersDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c }
            exp_annotations:
              summary: "No broker reaches a controller that leads, so no master can be elected. Start a majority of them."

  - interval: 1m
    input_series:
      - series: 'gimbal_disk_full{cluster="c", node_type="broker", node_id="b1", replica_group="g1", broker="b2"}'
        values: 0x9 1x40
    alert_rule_test:
      - { alertname: GimbalDiskFull, eval_time: 10m }
      - alertname: GimbalDiskFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, replica_group: g1, broker: b2 }
            exp_annotations:
              summary: "The disk of b2 is full. Free some space, or lower --retention-size."

  - interval: 1m
    input_series:
      - series: 'gimbal_disk_slow{cluster="c", node_type="broker", node_id="b1", replica_group="g1", broker="b2"}'
        values: 0x9 1x40
    alert_rule_test:
      - { alertname: GimbalSlowDisk, eval_time: 14m }
      - alertname: GimbalSlowDisk
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1, broker: b2 }
            exp_annotations:
              summary: "The disk of b2 takes over 400 ms to sync. See whether it is throttled or failing."

  - interval: 1m
    input_series:
      - series: 'gimbal_clock_ahead_seconds{cluster="c", node_type="broker", node_id="b1", replica_group="g1", broker="b2"}'
        values: 0.5x9 -20x40
    alert_rule_test:
      - { alertname: GimbalWrongClock, eval_time: 14m }
      - alertname: GimbalWrongClock
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1, broker: b2 }
            exp_annotations:
              summary: "The clock of b2 differs from its replica group's. Set it right."

  - interval: 1m
    input_series:
      - series: 'gimbal_setting_differs{cluster="c", node_type="broker", node_id="b1", replica_group="g1", setting="retention", broker="b1"}'
        values: 0x50
      - series: 'gimbal_setting_differs{cluster="c", node_type="broker", node_id="b1", replica_group="g1", setting="retention", broker="b4"}'
        values: 0x9 1x40
    alert_rule_test:
      - { alertname: GimbalSettingDiffers, eval_time: 39m }
      - alertname: GimbalSettingDiffers
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1, setting: retention, broker: b4 }
            exp_annotations:
              summary: "The --retention of b4 is not in force. Start every broker of g1 with the same value."

  - interval: 1m
    input_series:
      - series: 'gimbal_state_mismatches_total{cluster="c", node_type="broker", node_id="b1", replica_group="g1", broker="b2"}'
        values: 0x9 1x40
    alert_rule_test:
      - { alertname: GimbalStateMismatch, eval_time: 9m }
      - alertname: GimbalStateMismatch
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, replica_group: g1, broker: b2 }
            exp_annotations:
              summary: "The state of b2 differed from its master's. Keep the logs of both, and report it as a bug."

  - interval: 1m
    input_series:
      - series: 'gimbal_expired_unread_messages_total{cluster="c", node_type="broker", node_id="b1", replica_group="g1", topic="orders", consumer_group="billing"}'
        values: 7x9 9x40
      - series: 'gimbal_expired_unread_messages_total{cluster="c", node_type="broker", node_id="b1", replica_group="g1", topic="unread"}'
        values: 0+5x50
    alert_rule_test:
      - { alertname: GimbalMessagesExpiredUnread, eval_time: 9m }
      - alertname: GimbalMessagesExpiredUnread
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, topic: orders, consumer_group: billing }
            exp_annotations:
              summary: "Retention removed messages of orders before billing read them. Start its consumers, or raise the retention."

  - interval: 1m
    input_series:
      - series: 'gimbal_controller_live{cluster="c", node_type="controller", node_id="1", controller="3"}'
        values: 1x9 0x40
    alert_rule_test:
      - { alertname: GimbalControllerDown, eval_time: 14m }
      - alertname: GimbalControllerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, controller: "3" }
            exp_annotations:
              summary: "Controller 3 is down. Start or replace it."

  - interval: 1m
    input_series:
      - series: 'gimbal_broker_live{cluster="c", node_type="controller", node_id="1", replica_group="g1", broker="b2"}'
        values: 1x9 0x40
    alert_rule_test:
      - { alertname: GimbalBrokerDown, eval_time: 14m }
      - alertname: GimbalBrokerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1, broker: b2 }
            exp_annotations:
              summary: "Broker b2 is down. Start or replace it."

  - interval: 1m
    input_series:
      - series: 'gimbal_sync_set_size{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 3x9 2x40
      - series: 'gimbal_replicas{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 3x50
    alert_rule_test:
      - { alertname: GimbalSyncSetShrunk, eval_time: 19m }
      - alertname: GimbalSyncSetShrunk
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1 }
            exp_annotations:
              summary: "A replica of g1 is out of the sync set. `gimbal status` shows which."

  - interval: 1m
    input_series:
      - series: 'gimbal_replica_lag_bytes{cluster="c", node_type="broker", node_id="b1", replica_group="g1", broker="b2"}'
        values: 200000000x9 300000000x40
    alert_rule_test:
      - { alertname: GimbalReplicaLagging, eval_time: 19m }
      - alertname: GimbalReplicaLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1, broker: b2 }
            exp_annotations:
              summary: "b2 is over 256 MiB behind its master. Check its disk and network."

  - interval: 1m
    input_series:
      - series: 'gimbal_elections_total{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 1x19 2 3 4x20 5+1x10
    alert_rule_test:
      - { alertname: GimbalFrequentElections, eval_time: 25m }
      - alertname: GimbalFrequentElections
        eval_time: 47m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1 }
            exp_annotations:
              summary: "g1 keeps changing its master. `gimbal elections` gives the reasons."

  - interval: 1m
    input_series:
      - series: 'gimbal_lost_messages_total{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 0x9 1x90
    alert_rule_test:
      - { alertname: GimbalLostMessages, eval_time: 9m }
      - alertname: GimbalLostMessages
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, replica_group: g1 }
            exp_annotations:
              summary: "Damage that no replica could mend has taken messages of g1. gimbal status names them; check the disks."
      - { alertname: GimbalLostMessages, eval_time: 80m }

  - interval: 1m
    input_series:
      - series: 'gimbal_corrupt_batches{cluster="c", node_type="broker", node_id="b1", replica_group="g1", broker="b2"}'
        values: 0x9 1x40
    alert_rule_test:
      - { alertname: GimbalCorruptBatches, eval_time: 19m }
      - alertname: GimbalCorruptBatches
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1, broker: b2 }
            exp_annotations:
              summary: "b2 has damage in its log that no replica has mended. Check its disk."

  - interval: 1m
    input_series:
      - series: 'rocketmq_consumer_lag_latency_milliseconds{cluster="c", node_type="broker", node_id="b1", replica_group="g1", topic="orders", consumer_group="billing"}'
        values: 0+60000x50
    alert_rule_test:
      - { alertname: GimbalConsumerLag, eval_time: 20m }
      - alertname: GimbalConsumerLag
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, topic: orders, consumer_group: billing }
            exp_annotations:
              summary: "A message of orders has waited over 15 minutes for billing. The console names the cause."

  - interval: 1m
    input_series:
      - series: 'gimbal_longest_queue_stall_seconds{cluster="c", node_type="broker", node_id="b1", replica_group="g1", topic="orders", consumer_group="billing"}'
        values: 0x9 0+60x40
    alert_rule_test:
      - { alertname: GimbalQueueStalled, eval_time: 13m }
      - alertname: GimbalQueueStalled
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, topic: orders, consumer_group: billing }
            exp_annotations:
              summary: "A queue of orders stands still for billing. `gimbal group describe` says which, and why."

  - interval: 1m
    input_series:
      - series: 'gimbal_measured{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 1x9 0x40
    alert_rule_test:
      - { alertname: GimbalNotMeasured, eval_time: 14m }
      - alertname: GimbalNotMeasured
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1 }
            exp_annotations:
              summary: "The master of g1 reports no lag or traffic, so the alerts on those are blind. See `gimbal status`."

  - interval: 1m
    input_series:
      - series: 'gimbal_parked_keys{cluster="c", node_type="broker", node_id="b1", replica_group="g1", topic="orders", consumer_group="billing"}'
        values: 0x9 2x40
    alert_rule_test:
      - { alertname: GimbalParkedKeys, eval_time: 10m }
      - alertname: GimbalParkedKeys
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, topic: orders, consumer_group: billing }
            exp_annotations:
              summary: "billing has parked keys in orders. Mend the consumer, then release them."

  - interval: 1m
    input_series:
      - series: 'rocketmq_send_to_dlq_messages_total{cluster="c", node_type="broker", node_id="b1", replica_group="g1", topic="orders", consumer_group="billing"}'
        values: 5x4 stale
      - series: 'rocketmq_send_to_dlq_messages_total{cluster="c", node_type="broker", node_id="b2", replica_group="g1", topic="orders", consumer_group="billing"}'
        values: _x5 5x4 6x40
    alert_rule_test:
      - { alertname: GimbalDeadLetters, eval_time: 9m }
      - alertname: GimbalDeadLetters
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, topic: orders, consumer_group: billing }
            exp_annotations:
              summary: "billing gave up on messages of orders. Redrive or purge them."

  - interval: 1m
    input_series:
      - series: 'gimbal_oldest_undecided_transaction_seconds{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 0+60x50
    alert_rule_test:
      - { alertname: GimbalUndecidedTransaction, eval_time: 10m }
      - alertname: GimbalUndecidedTransaction
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1 }
            exp_annotations:
              summary: "A transaction in g1 has been undecided for 10 minutes. Start a producer of its topic, or decide it."

  - interval: 1m
    input_series:
      - series: 'gimbal_exhausted_transactions{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 0x9 1x40
    alert_rule_test:
      - { alertname: GimbalExhaustedTransactions, eval_time: 9m }
      - alertname: GimbalExhaustedTransactions
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, replica_group: g1 }
            exp_annotations:
              summary: "Transactions in g1 ran out of checks. Commit them or roll them back."

  - interval: 1m
    input_series:
      - series: 'gimbal_security_file_problem{cluster="c", node_type="broker", node_id="b1", node="controller 2", setting="tls-cert"}'
        values: 0x9 1x40
      - series: 'gimbal_certificate_expiry_timestamp_seconds{cluster="c", node_type="broker", node_id="b1", node="controller 2"}'
        values: 1230x50
    alert_rule_test:
      - { alertname: GimbalSecurityFile, eval_time: 10m }
      - alertname: GimbalSecurityFile
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, node: controller 2, setting: tls-cert }
            exp_annotations:
              summary: "The file of --tls-cert on controller 2 has a problem. `gimbal status` says which."
      - { alertname: GimbalCertificateExpired, eval_time: 20m }
      - alertname: GimbalCertificateExpired
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, node: controller 2 }
            exp_annotations:
              summary: "The certificate of controller 2 has expired. Renew it."

  - interval: 1m
    input_series:
      - series: 'gimbal_refused_connections_total{cluster="c", node_type="broker", node_id="b1", replica_group="g1"}'
        values: 0x9 3x40
    alert_rule_test:
      - { alertname: GimbalConnectionsRefused, eval_time: 9m }
      - alertname: GimbalConnectionsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, node_id: b1 }
            exp_annotations:
              summary: "b1 turns clients away. Raise its --max-connections and its limit on open files."
      - { alertname: GimbalConnectionsRefused, eval_time: 20m }

  - interval: 1m
    input_series:
      - { series: 'gimbal_refused_clients{cluster="c", node_id="b1"}', values: "0 1x10" }
    alert_rule_test:
      - { alertname: GimbalRefusedClients, eval_time: 5m }
      - alertname: GimbalRefusedClients
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c }
            exp_annotations:
              summary: "Clients are refused, and their applications may not know. `gimbal status` says why."
