//! Pulsar's binary protocol and admin API.

pub mod admin;
mod compression;
pub mod reader;
pub mod settings;
mod topic;

pub use compression::Compression;
pub use topic::TopicName;
