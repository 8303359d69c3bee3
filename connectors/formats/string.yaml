# Text. The key is the message key, and the schema is STRING.
topicName: persistent://public/default/logs
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: logs-bridge
  topic: logs
  keyDeserializationClass: string
  valueDeserializationClass: string
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
