# One cause gives one critical alert. Each runbook_url is a page of the manual: put the address of
# your copy before it.
groups:
  - name: kafka2pulsar
    rules:
      # A target is ours by its job's name, or once it has shown so, for as long as it is scraped.
      - record: kafka2pulsar:up
        expr: >-
          up{job=~".*kafka2pulsar.*"}
          or up and on (job, instance) (kafka2pulsar_build_info or kafka2pulsar:up)

      # A counter can be above zero at its first scrape, or as high as before a restart.
      - record: kafka2pulsar:is_new
        expr: time() - process_start_time_seconds < 15 * 60 and on (job, instance) kafka2pulsar:up

      # These two bridge the moments in which a connector tries again.
      - record: kafka2pulsar:failed
        expr: max by (namespace, name) (max_over_time(kafka2pulsar_connector_failed[2m])) == 1

      - record: kafka2pulsar:waiting
        expr: >-
          max by (namespace, name, awaits) (max_over_time(kafka2pulsar_waiting[2m])) == 1
          unless on (namespace, name) kafka2pulsar:failed

      # Short waits of several connectors must not add up to a long one.
      - record: kafka2pulsar:waiting_long
        expr: >-
          kafka2pulsar:waiting and kafka2pulsar:waiting offset 1m
          and kafka2pulsar:waiting offset 2m and kafka2pulsar:waiting offset 3m

      - record: kafka2pulsar:lost
        expr: >-
          kafka2pulsar_expired_records_total + kafka2pulsar_skipped_records_total
          + kafka2pulsar_dropped_messages_total

      - alert: Kafka2PulsarProcessDown
        expr: avg_over_time(kafka2pulsar:up[4m]) < 0.5 and kafka2pulsar:up
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The process at {{ $labels.instance }} is down, or keeps ending"
          runbook_url: docs/alerts.md#processdown

      - alert: Kafka2PulsarNotScraped
        expr: absent(kafka2pulsar:up)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no kafka2pulsar
          runbook_url: docs/alerts.md#notscraped

      - alert: Kafka2PulsarFailed
        expr: kafka2pulsar:failed
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Connector {{ $labels.name }} fails at every start"
          runbook_url: docs/alerts.md#failed

      - alert: Kafka2PulsarWaitsForPulsar
        expr: count(count by (namespace, name) (kafka2pulsar:waiting_long{awaits="pulsar"}))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} connectors wait for Pulsar"
          runbook_url: docs/alerts.md#waitsforpulsar

      - alert: Kafka2PulsarWaitsForKafka
        expr: count(count by (namespace, name) (kafka2pulsar:waiting_long{awaits="kafka"}))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} connectors wait for Kafka"
          runbook_url: docs/alerts.md#waitsforkafka

      - alert: Kafka2PulsarWaitsForRegistry
        expr: count(count by (namespace, name) (kafka2pulsar:waiting_long{awaits="registry"}))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} connectors wait for the schema registry"
          runbook_url: docs/alerts.md#waitsforregistry

      - alert: Kafka2PulsarHeld
        expr: >-
          kafka2pulsar:waiting{awaits=~"group|schema|record"}
          unless on (namespace, name) kafka2pulsar:waiting{awaits=~"kafka|pulsar|registry"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Connector {{ $labels.name }} is held up by a {{ $labels.awaits }}"
          runbook_url: docs/alerts.md#held

      - alert: Kafka2PulsarStalled
        expr: >-
          max by (namespace, name) (kafka2pulsar_connector_up + kafka2pulsar_connector_paused == 0)
          unless on (namespace, name) (kafka2pulsar:failed or kafka2pulsar:waiting)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Connector {{ $labels.name }} is not ready, though its servers answer"
          runbook_url: docs/alerts.md#stalled

      - alert: Kafka2PulsarRetentionNear
        expr: min by (namespace, name) (kafka2pulsar_retention_left_seconds < kafka2pulsar_lag_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Kafka may delete unread records of connector {{ $labels.name }} in
            {{ $value | humanizeDuration }}
          runbook_url: docs/alerts.md#retentionnear

      - alert: Kafka2PulsarRecordsLost
        expr: >-
          count by (namespace, name) (
          increase(kafka2pulsar:lost[15m]) > 0
          or (kafka2pulsar:lost > 0 unless last_over_time(kafka2pulsar:lost[30m] offset 15m))
          or (kafka2pulsar:lost > 0 and on (job, instance) kafka2pulsar:is_new))
        labels: {severity: critical}
        annotations:
          summary: "Records of connector {{ $labels.name }} were left out of Pulsar"
          runbook_url: docs/alerts.md#recordslost

      - alert: Kafka2PulsarBehind
        # `>= 0` leaves out partitions whose lag is unknown, which would make the sum NaN.
        expr: >-
          (max by (namespace, name) (kafka2pulsar_lag_seconds) > 15 * 60
          or sum by (namespace, name) (kafka2pulsar_lag_records >= 0) > 1e6)
          unless on (namespace, name) (kafka2pulsar:failed or kafka2pulsar:waiting)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Connector {{ $labels.name }} is far behind"
          runbook_url: docs/alerts.md#behind

      - alert: Kafka2PulsarBadRecords
        expr: >-
          count by (namespace, name) (
          increase(pulsar_source_source_exceptions_total[15m]) > 0
          or (pulsar_source_source_exceptions_total > 0
          unless last_over_time(pulsar_source_source_exceptions_total[30m] offset 15m))
          or (pulsar_source_source_exceptions_total > 0 and on (job, instance) kafka2pulsar:is_new))
        labels: {severity: warning}
        annotations:
          summary: "Connector {{ $labels.name }} meets records that it cannot send"
          runbook_url: docs/alerts.md#badrecords

      - alert: Kafka2PulsarRestarting
        expr: >-
          sum by (namespace, name) (increase(pulsar_source_system_exceptions_total[30m])) > 3
          unless on (namespace, name) kafka2pulsar:failed
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Connector {{ $labels.name }} has failed several times"
          runbook_url: docs/alerts.md#failed

      - alert: Kafka2PulsarLagUnknown
        expr: kafka2pulsar_lag_known == 0 and kafka2pulsar_connector_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Connector {{ $labels.name }} cannot measure all of its lag"
          runbook_url: docs/alerts.md#lagunknown

      - alert: Kafka2PulsarReloadFailed
        expr: kafka2pulsar_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The connectors' files have a mistake, so the old ones still run"
          runbook_url: docs/alerts.md#reloadfailed
