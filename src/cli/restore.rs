//! `restore`

use std::path::PathBuf;

use clap::Args;

use super::output::count;
use super::{Common, Failure, output};
use crate::migration::parse_time;
use crate::migration::restore::{self, Request};
use crate::pulsar::TopicName;

#[derive(Args)]
pub struct Restore {
    /// The file of the connector that wrote the messages
    file: PathBuf,
    /// Its target, or its dead-letter topic
    #[arg(long, value_name = "PULSAR_TOPIC")]
    from: TopicName,
    /// The topic to append to, which must exist
    #[arg(long, value_name = "KAFKA_TOPIC")]
    to: String,
    /// Only what was published from this time on, such as 2026-03-01T09:30:00Z or "15m ago"
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<i64>,
    /// Only what came from this Kafka topic
    #[arg(long, value_name = "KAFKA_TOPIC")]
    origin: Option<String>,
    /// Only what was published to Pulsar directly, as after a cut-over
    #[arg(long, conflicts_with = "origin")]
    native: bool,
    /// Write to a topic that the connector would copy back
    #[arg(long, alias = "force")]
    allow_loop: bool,
    /// Convert and count every message, but write nothing
    #[arg(long)]
    dry_run: bool,
}

fn time(text: &str) -> Result<i64, String> {
    parse_time(text).map_err(|forms| format!("write {forms}"))
}

impl Restore {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let Self { file, from, to, since, origin, native, allow_loop, dry_run } = self;
        let request = Request { from, to, since_ms: since, origin, native, allow_loop, dry_run };
        let report = restore::restore(&common.connector(&file)?, &request)?;
        if common.json {
            return output::json(&report);
        }
        if report.partial > 0 {
            output::line(format_args!(
                "{} without their first lines",
                count(report.partial, "record")
            ))?;
        }
        let verb = if dry_run { "Dry run: would write" } else { "Wrote" };
        let (records, messages) =
            (count(report.records, "record"), count(report.messages, "message"));
        output::text(format!(
            "{verb} {records} to {}, from {messages} of {}.",
            report.to, report.from
        ))
    }
}
