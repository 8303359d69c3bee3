//! Schemas by id from a Confluent-compatible registry, cached and retried.

mod api;
mod cache;
mod http;
mod login;
mod misses;
mod settings;

pub use cache::Registry;
pub use settings::RegistrySettings;
