# Avro orders with numeric keys, as scripts/demo runs them.
name: demo
topicName: persistent://public/default/orders
processingGuarantees: ATLEAST_ONCE
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: orders-bridge
  topic: orders
  keyDeserializationClass: org.apache.kafka.common.serialization.LongDeserializer
  valueDeserializationClass: io.confluent.kafka.serializers.KafkaAvroDeserializer
  consumerConfigProperties:
    schema.registry.url: ${SCHEMA_REGISTRY_URL:-http://localhost:8081}
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
