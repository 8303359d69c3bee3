//! A Kafka record to Pulsar messages, and back. Nothing here blocks or touches a socket.

pub mod format;
pub mod message;
