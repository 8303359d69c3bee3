# Any keys and values, byte for byte and with no schema.
topicName: persistent://public/default/blobs
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: blobs-bridge
  topic: blobs
  keyDeserializationClass: bytes
  valueDeserializationClass: bytes
  keyValueEncoding: NONE
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
