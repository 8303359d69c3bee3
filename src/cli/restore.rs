//! `restore`

use std::path::PathBuf;

use clap::Args;

use super::output::{self, count};
use super::{Common, Failure};
use crate::commands::parse_time;
use crate::commands::restore::{self, FirstOffset, Request, RestoreReport, Routing};
use crate::model::TopicName;

#[derive(Args)]
pub struct Restore {
    /// The file of the connector that wrote the messages
    file: PathBuf,
    /// Its target, or its dead-letter topic. A bare name is in the namespace of the file's
    #[arg(long, value_name = "PULSAR_TOPIC", value_parser = topic)]
    from: String,
    /// The topic to append to, which must exist
    #[arg(long, value_name = "KAFKA_TOPIC")]
    to: String,
    /// Only what was published from this time on, such as 2026-03-01T09:30:00Z or "15m ago"
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<i64>,
    /// Only what came from this Kafka topic
    #[arg(long, value_name = "KAFKA_TOPIC")]
    origin: Option<String>,
    /// Only what was published to Pulsar directly, as after a cut-over. It is not copied back
    #[arg(long, conflicts_with = "origin")]
    native: bool,
    /// Write to a topic that the connector would copy back
    #[arg(long, alias = "force")]
    allow_loop: bool,
    /// Write records that the topic's retention deletes at once, and leave out partial ones
    #[arg(long)]
    allow_expired: bool,
    /// Convert and count every message, but write nothing
    #[arg(long)]
    dry_run: bool,
}

fn topic(text: &str) -> Result<String, String> {
    text.parse::<TopicName>().map(|_| text.to_owned())
}

fn time(text: &str) -> Result<i64, String> {
    parse_time(text).map_err(|forms| format!("write {forms}"))
}

impl Restore {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let Self { file, from, to, since, origin, native, allow_loop, allow_expired, dry_run } =
            self;
        let connector = common.connector(&file)?;
        let from = restore::topic_of_file(&connector, &from, origin.as_ref().unwrap_or(&to))?;
        let request = Request {
            from,
            to,
            since_ms: since,
            origin,
            native,
            allow_loop,
            allow_expired,
            dry_run,
        };
        let report = restore::restore(&connector, &request)?;
        if common.json { output::json(&report) } else { print(&report) }?;
        match report.cut_short {
            0 => Ok(()),
            short => Err(format!(
                "{} without the last lines, before the whole one. The log names each",
                count(short, "record")
            )
            .into()),
        }
    }
}

fn print(report: &RestoreReport) -> Result<(), Failure> {
    if !report.first_offsets.is_empty() {
        let row = |it: &FirstOffset| [it.partition.to_string(), it.offset.to_string()];
        output::table(
            ["SOURCE PARTITION", "FIRST OFFSET"],
            0,
            report.first_offsets.iter().map(row),
        )?;
        output::line("")?;
        if report.routing == Routing::Key {
            output::text(format!(
                "{} has another number of partitions, so keys decide.",
                report.to
            ))?;
        }
    }
    output::counts([(report.partial, "record", "left out, for want of the first lines")])?;
    let verb = if report.dry_run { "Dry run: would write" } else { "Wrote" };
    let (records, messages) = (count(report.records, "record"), count(report.messages, "message"));
    output::text(format!("{verb} {records} to {}, from {messages} of {}.", report.to, report.from))
}
