# Each order with its customer, from two Debezium topics in Avro. A change to a customer updates
# all of that customer's orders, and each result keeps the headers of its order.
topicName: persistent://public/default/enriched-orders
createTopic: {}   # with the deduplication that a table needs
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: enriched-orders
  topic: shop.public.orders
  keyDeserializationClass: avro
  valueDeserializationClass: avro
  consumerConfigProperties:
    schema.registry.url: ${SCHEMA_REGISTRY_URL:-http://localhost:8081}
join:
  type: left
  as: order
  envelope: debezium
  with:
    - {topic: shop.public.customers, as: customer, foreignKey: customer_id}
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
  adminUrl: ${PULSAR_ADMIN_URL:-http://localhost:8080}
