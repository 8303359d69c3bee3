//! Kafka's headers as Pulsar's properties, and back.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub(super) use read::read;
pub use read::{HeadersError, KafkaHeader, kafka_headers};
pub use write::HeaderWriter;
