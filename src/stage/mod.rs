//! The Kafka-to-Kafka step in front of the bridge, for a `changelog` or a `join`.
//!
//! ```text
//! inputs ─▶ task ─▶ one transaction { changed rows, positions, outputs } ─▶ outbox ─▶ the bridge
//! ```
//!
//! Outputs cannot go straight to Pulsar. A replay of the inputs may interleave otherwise, or find
//! them compacted, and would then contradict what Pulsar already has.

mod admin;
mod assignment;
mod checkpoint;
mod crew;
mod directory;
mod finisher;
mod halt;
mod inputs;
mod outbox;
mod pipeline;
mod plan;
mod restore;
mod rights;
mod status;
mod task;
#[cfg(test)]
mod tests;
mod transaction;

pub use admin::reset;
pub use crew::{StageOptions, run};
pub use outbox::{Outbox, Outputs};
pub use pipeline::Preview;
pub use plan::{bridge_source, input_topics, output_formats, target_topic};
pub use rights::missing_rights;
