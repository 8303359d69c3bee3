//! Schemas by id from a Confluent-compatible registry or AWS Glue's, cached and retried.

mod api;
mod cache;
mod glue;
mod http;
mod login;
mod misses;
mod registrar;
mod settings;

pub use cache::Registry;
pub use registrar::Registrar;
pub use settings::RegistrySettings;
