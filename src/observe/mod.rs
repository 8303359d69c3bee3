//! What operators see: logs, probes, status and metrics.

mod flood;
pub mod logs;
mod metrics;
mod monitor;
pub mod progress;
mod server;
mod status;

pub use monitor::{ConnectorMonitor, Monitor, WorkerMonitor};
