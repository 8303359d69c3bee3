global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: kafka2pulsar
    static_configs:
      - targets: ["bridge:9090"]
