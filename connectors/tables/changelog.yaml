# Upserts and deletes of accounts in, a changelog with retractions out. Each retraction takes
# updated_at from the change that caused it, so a store that keeps the latest write accepts it.
topicName: persistent://public/default/accounts-changelog
createTopic: {}   # with the deduplication that a table needs
configs:
  bootstrapServers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  groupId: accounts-changelog
  topic: accounts
  valueDeserializationClass: json
changelog:
  primary-key: id
  rowkind.field: op_type
  changelog-producer.preserve-sequence-on-retract: updated_at
pulsar:
  serviceUrl: ${PULSAR_URL:-pulsar://localhost:6650}
  adminUrl: ${PULSAR_ADMIN_URL:-http://localhost:8080}
