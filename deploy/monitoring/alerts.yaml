groups:
  - name: kafka2pulsar
    rules:
      - alert: Kafka2PulsarGone
        # A process exits when all its connectors have failed, and its metrics go with it.
        expr: >-
          max by (namespace, name) (max_over_time(kafka2pulsar_connector_up[1h]))
          unless max by (namespace, name) (kafka2pulsar_connector_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No process runs connector {{ $labels.name }}"
          description: The last lines of its log give the cause.

      - alert: Kafka2PulsarDown
        expr: kafka2pulsar_connector_up == 0 unless kafka2pulsar_connector_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Connector {{ $labels.name }} has failed, or waits for a server"
          description: /readyz gives the cause. Records wait in Kafka for as long as its retention.

      - alert: Kafka2PulsarReloadFailed
        expr: kafka2pulsar_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The connectors' files have a mistake, so the old ones still run"
          description: /status lists the mistakes. A restart would fail on them.

      - alert: Kafka2PulsarStalled
        # `>= 0` leaves out partitions whose lag is unknown, which would make the sum NaN.
        expr: >-
          sum by (namespace, name) (kafka2pulsar_lag_records >= 0) > 0
          and sum by (namespace, name) (increase(pulsar_source_written_total[10m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Connector {{ $labels.name }} has records waiting, and writes none"
          description: Look for a full backlog quota in Pulsar, or a registry that is down.

      - alert: Kafka2PulsarLagUnknown
        expr: kafka2pulsar_lag_known == 0 and kafka2pulsar_connector_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Connector {{ $labels.name }} cannot measure all of its lag"
          description: /status lists its partitions. Look for one without a leader.

      - alert: Kafka2PulsarFallingBehind
        expr: >-
          sum by (namespace, name) (kafka2pulsar_lag_records >= 0) > 10000
          and sum by (namespace, name) (deriv(kafka2pulsar_lag_records[15m]) > -Inf) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The lag of connector {{ $labels.name }} keeps growing"
          description: If delivery latency is high, Pulsar is the limit. If not, add replicas.

      - alert: Kafka2PulsarRecordsLost
        # A loss is mostly found at the start, so the series is born above zero and never rises.
        expr: >-
          increase(kafka2pulsar_expired_records_total[15m]) > 0
          or (kafka2pulsar_expired_records_total > 0 unless kafka2pulsar_expired_records_total offset 15m)
          or increase(kafka2pulsar_dropped_messages_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Records of connector {{ $labels.name }} will never reach Pulsar"
          description: Kafka's retention removed them first, or ATMOST_ONCE gave them up.

      - alert: Kafka2PulsarBadRecords
        expr: increase(pulsar_source_source_exceptions_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Connector {{ $labels.name }} meets records that it cannot send"
          description: The log gives topic, partition, offset and cause.

      - alert: Kafka2PulsarRestarting
        expr: increase(pulsar_source_system_exceptions_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Connector {{ $labels.name }} fails again and again"
          description: /status has its last error.
