name: orders
topicName: persistent://public/default/orders
processingGuarantees: EFFECTIVELY_ONCE
configs:
  bootstrapServers: kafka:19092
  groupId: orders-bridge
  topic: orders
  valueDeserializationClass: string
pulsar:
  serviceUrl: pulsar://pulsar:6650
  adminUrl: http://pulsar:8080
createTopic:
  partitions: kafka
producerConfig:
  initialSubscriptionName: reader
