# Each Avro topic that matches, exactly once, to a Kafka topic of its name.
topicsPattern: persistent://public/shop/.*
sourceSubscriptionPosition: Earliest
processingGuarantees: EFFECTIVELY_ONCE
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  topic: "{topic}"
  valueSerializerClass: io.confluent.kafka.serializers.KafkaAvroSerializer
  producerConfigProperties:
    schema.registry.url: ${SCHEMA_REGISTRY_URL:-http://localhost:8081}
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
createTopic: {}
errors:
  policy: dead-letter
