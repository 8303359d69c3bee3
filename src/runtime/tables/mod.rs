//! The Kafka-to-Kafka step in front of the bridge, for a `changelog` or a `join`.
//!
//! ```text
//! inputs ─▶ task ─▶ one transaction { changed rows, positions, outputs } ─▶ outbox ─▶ the bridge
//! ```
//!
//! Outputs cannot go straight to Pulsar. A replay of the inputs may interleave otherwise, or find
//! them compacted, and would then contradict what Pulsar already has.

mod admin;
mod catch_up;
mod checkpoint;
mod context;
mod directory;
mod error;
mod finisher;
mod input_partition;
mod inputs;
mod member;
mod obstacles;
mod outbox;
mod own_topics;
mod pipeline;
mod placement;
mod plan;
mod reader;
mod replay;
mod reset;
mod rights;
mod start;
mod status;
mod task;
#[cfg(test)]
mod tests;
mod transaction;

pub use checkpoint::{is_tables, trial_run};
pub use member::{MemberOptions, run, stranger};
pub use obstacles::obstacles;
pub use outbox::Outbox;
pub use own_topics::trim_outbox;
pub use pipeline::Preview;
pub use plan::{bridge_source, input_topics, outbox_group, output_formats, target_topic};
pub use reset::{reset, reset_would_lose};
pub use rights::missing_rights;
