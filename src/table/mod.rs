//! Rows, the `changelog` and `join` operators, and their store. Nothing here knows Kafka or Pulsar.

mod avro;
mod changelog;
mod check;
pub mod codec;
mod debezium;
mod join;
mod json;
mod operator;
mod row;
mod settings;
mod shape;
mod store;
#[cfg(test)]
pub mod testing;
mod value;

pub use operator::*;
pub use settings::*;
pub use shape::{put_schema, read_schema};
pub use store::{Disk, StateKey, Store, StoreError};
