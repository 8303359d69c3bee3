# promtool test rules deploy/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="kafka2pulsar", instance="never-seen"}', values: 0x200}
      - {series: 'up{job="pods", instance="seen-once"}', values: 1 0x199}
      - {series: 'kafka2pulsar_build_info{job="pods", instance="seen-once"}', values: 1 stale}
      - {series: 'up{job="pods", instance="another-program"}', values: 0x200}
      - {series: 'up{job="kafka2pulsar", instance="removed"}', values: 0x100 stale}
      - {series: 'up{job="kafka2pulsar", instance="a"}', values: 1x200}
      - {series: 'process_start_time_seconds{job="kafka2pulsar", instance="a"}', values: 0x190 11460x9}
      - {series: 'kafka2pulsar_connector_up{name="renamed"}', values: 1x100 stale}
      - {series: 'kafka2pulsar_connector_up{name="cut-off"}', values: 0x200}
      - {series: 'kafka2pulsar_connector_paused{name="cut-off"}', values: 0x200}
      - {series: 'kafka2pulsar_waiting{name="cut-off", awaits="pulsar"}', values: 1x200}
      - {series: 'kafka2pulsar_waiting{name="cut-off", awaits="kafka"}', values: 0x200}
      - {series: 'kafka2pulsar_waiting{name="cut-off-too", awaits="pulsar"}', values: 1x200}
      - {series: 'kafka2pulsar_lag_seconds{name="cut-off"}', values: 0+60x200}
      - {series: 'kafka2pulsar_retention_left_seconds{name="cut-off"}', values: 600000-60x200}
      - {series: 'kafka2pulsar_connector_up{name="stuck"}', values: 0x200}
      - {series: 'kafka2pulsar_connector_paused{name="stuck"}', values: 0x200}
      - {series: 'kafka2pulsar_connector_up{name="paused"}', values: 0x200}
      - {series: 'kafka2pulsar_connector_paused{name="paused"}', values: 1x200}
      - {series: 'kafka2pulsar_connector_up{name="blind"}', values: 1x200}
      - {series: 'kafka2pulsar_lag_known{name="blind"}', values: 0x200}
      - {series: 'kafka2pulsar_lag_records{name="steady"}', values: 5e7+0x200}
      - {series: 'kafka2pulsar_lag_records{name="steady", partition="1"}', values: NaN+0x200}
      - {series: 'pulsar_source_system_exceptions_total{name="shaky"}', values: 0+1x200}
      - {series: kafka2pulsar_reload_failed, values: 1x200}
      - {series: 'kafka2pulsar_expired_records_total{name="long-ago"}', values: 4x200}
      - {series: 'kafka2pulsar_skipped_records_total{name="long-ago"}', values: 0x200}
      - {series: 'kafka2pulsar_dropped_messages_total{name="long-ago"}', values: 0x200}
      - {series: 'kafka2pulsar_expired_records_total{name="born-so"}', values: _x195 0x5}
      - {series: 'kafka2pulsar_skipped_records_total{name="born-so"}', values: _x195 1000x5}
      - {series: 'kafka2pulsar_dropped_messages_total{name="born-so"}', values: _x195 0x5}
      - {series: 'kafka2pulsar_expired_records_total{name="again", job="kafka2pulsar", instance="a"}', values: 0x200}
      - {series: 'kafka2pulsar_skipped_records_total{name="again", job="kafka2pulsar", instance="a"}', values: 1000x200}
      - {series: 'kafka2pulsar_dropped_messages_total{name="again", job="kafka2pulsar", instance="a"}', values: 0x200}
    promql_expr_test:
      - expr: count by (alertname, name, instance) (ALERTS{alertstate="firing"})
        eval_time: 200m
        exp_samples:
          - {labels: '{alertname="Kafka2PulsarProcessDown", instance="never-seen"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarProcessDown", instance="seen-once"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarWaitsForPulsar"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarStalled", name="stuck"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarLagUnknown", name="blind"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarBehind", name="steady"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarRestarting", name="shaky"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarReloadFailed"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarRecordsLost", name="born-so"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarRecordsLost", name="again"}', value: 1}
  - interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="Kafka2PulsarNotScraped"}', value: 1}
  - name: a missed scrape long after a loss, and short waits in turn, page nobody
    interval: 1m
    input_series:
      - {series: 'up{job="kafka2pulsar", instance="a"}', values: 1x59 0 1x40}
      - {series: 'kafka2pulsar_skipped_records_total{name="a"}', values: 1x59 stale 1x40}
      - {series: 'kafka2pulsar_expired_records_total{name="a"}', values: 0x59 stale 0x40}
      - {series: 'kafka2pulsar_dropped_messages_total{name="a"}', values: 0x59 stale 0x40}
      - {series: 'kafka2pulsar_waiting{name="a", awaits="pulsar"}', values: 0x60 1 0x40}
      - {series: 'kafka2pulsar_waiting{name="b", awaits="pulsar"}', values: 0x62 1 0x40}
      - {series: 'kafka2pulsar_waiting{name="c", awaits="pulsar"}', values: 0x64 1 0x40}
      - {series: 'kafka2pulsar_waiting{name="twice", awaits="kafka"}', values: 0x60 1 0 0 0 1 0x40}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[50m])
        eval_time: 100m
        exp_samples: []
