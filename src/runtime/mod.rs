//! Workers that wire Kafka, formats and Pulsar together, and what starts and stops them.

mod copy;
mod crew;
pub mod error;
pub mod group_check;
mod patience;
pub mod restored;
mod supervisor;
pub mod tables;

pub use supervisor::{RunOptions, run};
