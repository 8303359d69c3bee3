# JSON from Confluent's JSON Schema serializer, without the registry's prefix.
topicName: persistent://public/default/invoices
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: invoices-bridge
  topic: invoices
  keyDeserializationClass: string
  valueDeserializationClass: json-schema
  consumerConfigProperties:
    schema.registry.url: ${SCHEMA_REGISTRY_URL:-http://localhost:8081}
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
