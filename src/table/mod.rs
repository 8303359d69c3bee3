//! Rows, the `changelog` and `join` operators, their store, and the task that commits them.
//! It has no I/O and no clock.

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
mod plan;
mod row;
mod schema_ids;
mod settings;
mod shape;
mod spelling;
mod store;
mod task;
#[cfg(test)]
pub mod testing;
mod value;
mod wrapped_keys;

pub use operator::*;
pub use plan::{Names, Plan};
pub use settings::*;
#[cfg(test)]
pub use store::RowId;
pub use store::{Disk, Keys, StateKey, Store, StoreError};
pub use task::*;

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
