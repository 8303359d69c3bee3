//! Workers that wire Kafka, formats and Pulsar together, and what starts and stops them.

mod copy;
pub mod creation;
pub mod echo;
mod events;
pub mod group_check;
pub mod pulsar_hints;
pub mod sink;
mod supervisor;
pub mod tables;
mod tasks;
mod throttle;
mod waits;

pub use supervisor::{Files, RunOptions, run};
