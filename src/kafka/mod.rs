//! Consuming, committing and Java-to-librdkafka settings.

pub mod settings;
