//! Pulsar's binary protocol and admin API.

pub mod admin;
mod client;
pub mod connection;
mod consumer;
mod error;
mod keep_alive;
pub mod keeping;
mod producer;
pub mod reader;
mod schemas;
pub mod settings;
mod socket;
mod subscriber;
mod writer;

pub use client::Client;
pub use consumer::Standing;
pub use error::{Error, ServerError};
pub use producer::{Producer, ProducerOptions, Reply};
pub use schemas::key_value_shape;
pub use subscriber::{Heard, Subscriber};
pub use writer::Writer;
