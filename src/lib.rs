//! Copies Kafka topics into Apache Pulsar.
//!
//! The product is the `kafka2pulsar` binary. The library is for programs that consume what it
//! wrote and want the Kafka headers back.

mod cli;
mod config;
mod delivery;
mod format;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod kafka;
mod message;
mod migration;
mod observe;
mod patience;
mod pulsar;
mod record;
mod registry;
mod runtime;
mod schema;
mod security;
mod stage;
mod table;
mod text;
mod varint;

pub use cli::main;
pub use message::{HeadersError, KafkaHeader, kafka_headers};
