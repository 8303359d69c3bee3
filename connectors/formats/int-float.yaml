# Numbers as a KeyValue of INT32 and FLOAT.
topicName: persistent://public/default/readings
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: readings-bridge
  topic: readings
  keyDeserializationClass: int
  valueDeserializationClass: float
  raw.endianness: big-endian
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
