//! Key and value formats: Kafka's bytes to a payload and its schema.

mod settings;

pub use settings::*;
