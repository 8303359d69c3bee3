//! Copies Kafka topics into Apache Pulsar.
//!
//! The product is the `kafka2pulsar` binary. The library is for programs that consume what it
//! wrote and want the Kafka headers back.

mod bridge;
mod cli;
mod commands;
mod config;
mod convert;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod kafka;
mod model;
mod observe;
mod pulsar;
mod registry;
mod runtime;
mod security;
mod sink;
mod store;
mod table;
mod wire;

pub use cli::main;
pub use convert::message::{HeadersError, KafkaHeader, kafka_headers};
