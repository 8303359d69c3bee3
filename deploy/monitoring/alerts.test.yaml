# promtool test rules deploy/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'kafka2pulsar_connector_up{name="well"}', values: 1x30}
      - {series: 'kafka2pulsar_lag_records{name="well"}', values: 5x30}
      - {series: 'pulsar_source_written_total{name="well"}', values: 0+9x30}
      - {series: 'kafka2pulsar_connector_up{name="gone"}', values: 1x5}
      - {series: 'kafka2pulsar_connector_up{name="held"}', values: 0x30}
      - {series: 'kafka2pulsar_lag_records{name="held"}', values: 20000+9x30}
      - {series: 'kafka2pulsar_lag_records{name="held", partition="1"}', values: NaN+0x30}
      - {series: 'kafka2pulsar_lag_known{name="held"}', values: 0x30}
      - {series: 'kafka2pulsar_lag_known{name="well"}', values: 1x30}
      - {series: 'kafka2pulsar_connector_up{name="blind"}', values: 1x30}
      - {series: 'kafka2pulsar_lag_known{name="blind"}', values: 0x30}
      - {series: 'pulsar_source_written_total{name="held"}', values: 7x30}
      - {series: 'kafka2pulsar_expired_records_total{name="late"}', values: 0x25 4x5}
      - {series: 'kafka2pulsar_expired_records_total{name="reborn"}', values: _x25 4x5}
      - {series: 'kafka2pulsar_expired_records_total{name="well"}', values: 4x30}
      - {series: 'pulsar_source_source_exceptions_total{name="dirty"}', values: 0+1x30}
      - {series: 'pulsar_source_system_exceptions_total{name="shaky"}', values: 0+1x30}
      - {series: 'kafka2pulsar_connector_up{name="paused"}', values: 0x30}
      - {series: 'kafka2pulsar_connector_paused{name="paused"}', values: 1x30}
      - {series: kafka2pulsar_reload_failed, values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="Kafka2PulsarReloadFailed"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarGone", name="gone"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarDown", name="held"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarStalled", name="held"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarLagUnknown", name="blind"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarFallingBehind", name="held"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarRecordsLost", name="late"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarRecordsLost", name="reborn"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarBadRecords", name="dirty"}', value: 1}
          - {labels: '{alertname="Kafka2PulsarRestarting", name="shaky"}', value: 1}
