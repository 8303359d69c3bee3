//! What operators see: logs, probes, status and metrics.

mod age;
mod escape;
mod flood;
mod lag;
mod listen;
pub mod logs;
mod metrics;
mod monitor;
mod process;
pub mod progress;
mod server;
mod status;
pub mod stderr;
mod summary;

pub use age::Dated;
pub use escape::inert_json;
pub use listen::{everywhere, listen};
pub use monitor::{ConnectorMonitor, Info, Monitor, WorkerMonitor};
pub use summary::ConnectorSummary;
