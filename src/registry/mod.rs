//! Schemas by id from a Confluent-compatible registry, cached and retried.

mod api;
mod cache;
mod http;
mod login;
mod misses;
mod model;
mod settings;

pub use cache::{Answer, Registry};
pub use model::{Query, Reference, RegisteredSchema, SchemaId};
pub use schema_registry_converter::schema_registry_common::SchemaType;
pub use settings::RegistrySettings;
