//! `restore`

use std::path::PathBuf;

use clap::Args;

use super::output::{self, count};
use super::{Common, Failure};
use crate::commands::restore::{self, FirstOffset, Request, RestoreReport, Routing};
use crate::config::Definition;
use crate::model::TopicName;

#[derive(Args)]
pub struct Restore {
    /// The file of the connector that wrote the messages
    file: PathBuf,
    /// Its target, or its dead-letter topic. A bare name is in the namespace of the file's
    #[arg(long, value_name = "PULSAR_TOPIC", value_parser = topic)]
    from: String,
    #[command(flatten)]
    request: Request,
}

fn topic(text: &str) -> Result<String, String> {
    text.parse::<TopicName>().map(|_| text.to_owned())
}

impl Restore {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let (Definition::Source(connector), request) = (common.one(&self.file)?, &self.request)
        else {
            let why = "restore takes the file of the source that wrote the messages, and this is a sink's";
            return Err(Failure::Usage(Some(why.into())));
        };
        let report = restore::restore(&connector, &self.from, request)?;
        if common.json { output::json(&report) } else { print(&report) }?;
        if report.held_back > 0 {
            return Err(format!(
                "{} held back, as {} has a later record of the same key, which compaction would \
                 lose. --allow-stale writes them all the same",
                count(report.held_back, "dead letter"),
                report.to
            )
            .into());
        }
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
    output::counts([
        (report.partial, "record", "left out, for want of the first lines"),
        (report.closed, "dead letter", "left out, as sent or dropped before"),
    ])?;
    for subject in &report.new_versions {
        let verb = if report.dry_run { "Would register" } else { "Registered" };
        output::text(format!("{verb} a schema under subject {subject}."))?;
    }
    let verb = if report.dry_run { "Dry run: would write" } else { "Wrote" };
    let (records, messages) = (count(report.records, "record"), count(report.messages, "message"));
    output::text(format!("{verb} {records} to {}, from {messages} of {}.", report.to, report.from))
}
