//! Runs the [`Task`](crate::table::Task)s of a `changelog` or a `join`: the Kafka-to-Kafka step in
//! front of the bridge.

mod catch_up;
pub mod completeness;
mod input_partition;
mod inputs;
mod member;
pub mod own_topics;
pub mod placement;
pub mod start;
mod task;
mod transaction;

pub use member::{run, stranger};
pub use own_topics::trim_outbox;

use crate::kafka::{Error, StandaloneConsumer};

/// An end, a question and a partition whose queue has run dry all wait behind the fetch in progress.
const FETCH_PROMPTLY: (&str, &str) = ("fetch.wait.max.ms", "50");

/// A client for the state topic and the outbox. The user's `isolation.level` is for the inputs.
pub fn own_reader(beside: &StandaloneConsumer, memory: usize) -> Result<StandaloneConsumer, Error> {
    beside.sibling(memory, &[FETCH_PROMPTLY, ("isolation.level", "read_committed")])
}
