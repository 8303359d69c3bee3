//! Kafka's headers as Pulsar's properties, and back.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::{HeadersError, KafkaHeader, kafka_headers};
pub(super) use read::{each_listed, read, read_any};
pub use write::HeaderWriter;
