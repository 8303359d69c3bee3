//! Java's Kafka properties as librdkafka's.

#[derive(Clone, Debug)]
pub struct KafkaClientSettings {}
