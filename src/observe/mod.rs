//! What operators see: logs, probes, status and metrics.

mod flood;
pub mod logs;
mod metrics;
mod monitor;
mod server;
mod status;

pub use monitor::{ConnectorMonitor, Monitor, WorkerMonitor};
