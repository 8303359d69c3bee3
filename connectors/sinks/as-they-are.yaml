# Keys and values as they are, to a Kafka topic that exists.
inputs: [persistent://public/default/orders]
sourceSubscriptionPosition: Earliest
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  topic: orders
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
