# Schemaless JSON, made canonical: no whitespace, keys in order, every digit kept.
topicName: persistent://public/default/clicks
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: clicks-bridge
  topic: clicks
  keyDeserializationClass: string
  valueDeserializationClass: variant
  raw.charset: UTF-8
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
