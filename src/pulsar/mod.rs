//! Pulsar's binary protocol and admin API.

mod compression;
pub mod settings;
mod topic;

pub use compression::Compression;
pub use topic::TopicName;
