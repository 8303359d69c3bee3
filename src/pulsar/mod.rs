//! Pulsar's binary protocol and admin API.

pub mod admin;
mod batch;
mod client;
mod compression;
pub mod connection;
mod error;
pub mod frame;
mod keep_alive;
pub mod keeping;
mod producer;
pub mod reader;
mod routing;
mod schemas;
pub mod settings;
mod single;
mod socket;
mod topic;

pub use batch::Batch;
pub use client::Client;
pub use compression::{Compression, Compressor};
pub use error::{Error, ServerError};
pub use producer::{Producer, ProducerOptions, Reply};
pub use routing::partition_of_key;
pub use schemas::{SchemaVersion, key_value_shape};
pub use single::Single;
pub use topic::TopicName;
