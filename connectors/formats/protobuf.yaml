# Protobuf from a schema registry, as PROTOBUF_NATIVE.
topicName: persistent://public/default/shipments
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: shipments-bridge
  topic: shipments
  keyDeserializationClass: string
  valueDeserializationClass: protobuf
  consumerConfigProperties:
    schema.registry.url: ${SCHEMA_REGISTRY_URL:-http://localhost:8081}
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
