# A KeyValue of INT16 and BOOLEAN.
topicName: persistent://public/default/switches
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: switches-bridge
  topic: switches
  keyDeserializationClass: short
  valueDeserializationClass: boolean
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
