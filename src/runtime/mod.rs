//! Workers that wire Kafka, formats and Pulsar together, and what starts and stops them.

mod crew;
mod fault;
mod group_check;
pub mod preflight;
mod supervisor;
mod worker;

pub use supervisor::{RunOptions, run};
