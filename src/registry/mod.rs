//! Schemas by id from a Confluent-compatible registry, cached and retried.

#[derive(Clone, Debug)]
pub struct RegistrySettings {}
