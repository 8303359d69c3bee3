# Numbers as a KeyValue of INT64 and DOUBLE, with the key in the message key.
topicName: persistent://public/default/prices
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: prices-bridge
  topic: prices
  keyDeserializationClass: long
  valueDeserializationClass: double
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
