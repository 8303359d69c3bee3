//! The `process_*` metrics that Prometheus' own clients serve.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

#[derive(Debug)]
pub struct Process;

impl Collector for Process {
    /// A figure that the system does not give is left out.
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let now = metrics_process::collector::collect();
        if let Some(seconds) = now.cpu_seconds_total {
            let (name, help) = ("process_cpu_seconds", "User and system CPU time");
            let metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            ConstCounter::new(seconds).encode(metric)?;
        }
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Resident memory", now.resident_memory_bytes),
            ("process_virtual_memory_bytes", "Virtual memory", now.virtual_memory_bytes),
            ("process_open_fds", "Open file descriptors", now.open_fds),
            ("process_max_fds", "The limit on them", now.max_fds),
            ("process_threads", "Threads", now.threads),
            ("process_start_time_seconds", "The start, in Unix seconds", now.start_time_seconds),
        ] {
            if let Some(value) = value.and_then(|it| i64::try_from(it).ok()) {
                encoder
                    .encode_descriptor(name, help, None, MetricType::Gauge)?
                    .encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}
