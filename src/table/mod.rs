//! Rows, the `changelog` and `join` operators, and their store. Nothing here knows Kafka or Pulsar.

mod changelog;
mod check;
pub mod codec;
mod connect;
mod debezium;
mod event;
mod join;
mod json;
mod key;
mod moved;
mod note;
mod operator;
mod placeholder;
mod row;
mod schema_ids;
mod settings;
mod shape;
mod spelling;
mod store;
#[cfg(test)]
pub mod testing;
mod value;
mod wrapped_keys;

pub use operator::*;
pub use settings::*;
pub use shape::{put_schema, read_schema};
pub use store::{Disk, StateKey, Store, StoreError};

use crate::convert::format::Formats;

pub fn new_operator(
    settings: &OperatorSettings,
    formats: &Formats,
    store: &Store,
) -> Result<Box<dyn Operator>, StoreError> {
    Ok(match settings.clone() {
        OperatorSettings::Changelog(it) => Box::new(changelog::Changelog::new(it, formats, store)?),
        OperatorSettings::Join(it) => Box::new(join::Join::new(it, store)?),
    })
}
