# Plain JSON under UUID keys: checked, and copied as it is.
topicName: persistent://public/default/sessions
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: sessions-bridge
  topic: sessions
  keyDeserializationClass: uuid
  valueDeserializationClass: json
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
