//! Workers that wire Kafka, formats and Pulsar together, and what starts and stops them.

mod connector_run;
mod copy;
pub mod error;
pub mod group_check;
pub mod restored;
mod stall;
mod supervisor;
pub mod tables;

pub use supervisor::{RunOptions, run};
