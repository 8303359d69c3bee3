//! The Kafka-to-Kafka step that runs a table operator in front of the bridge.
