# Avro keys and values from a schema registry, as Debezium writes them.
topicName: persistent://public/default/customers
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: customers-bridge
  topic: customers
  keyDeserializationClass: avro
  valueDeserializationClass: avro
  consumerConfigProperties:
    schema.registry.url: ${SCHEMA_REGISTRY_URL:-http://localhost:8081}
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
