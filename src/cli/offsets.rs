//! `offsets`

use std::path::PathBuf;

use clap::Args;

use super::{Common, Failure, output};
use crate::commands::offsets::{self, Move, Request};
use crate::commands::sink;
use crate::commands::sink::offsets::{SinkMove, SinkOffsetsReport};
use crate::config::Definition;

#[derive(Args)]
pub struct Offsets {
    /// The connector's file
    file: PathBuf,
    #[command(flatten)]
    request: Request,
}

impl Offsets {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let report = match common.one(&self.file)? {
            Definition::Source(connector) => offsets::set(&connector, &self.request)?,
            Definition::Sink(it) => {
                let report = sink::offsets::set(&it, &self.request)?;
                return if common.json { output::json(&report) } else { print_sink(&report) };
            }
        };
        if common.json {
            return output::json(&report);
        }
        output::table(HEADER, 1, report.partitions.iter().map(row))?;
        output::line("")?;
        let group = &report.group;
        output::text(match (report.dry_run, report.clears_state) {
            (true, false) => format!("Dry run: group {group} was not moved."),
            (true, true) => format!("Dry run: group {group} was not moved, nor its state cleared."),
            (false, false) => format!("Moved group {group}."),
            (false, true) => format!("Moved group {group}, and cleared its state."),
        })
    }
}

fn print_sink(
    SinkOffsetsReport { subscription, dry_run, partitions }: &SinkOffsetsReport,
) -> Result<(), Failure> {
    let row = |SinkMove { topic, partition, from, to }: &SinkMove| {
        let [from, to] = [from, to].map(|it| it.clone().unwrap_or_else(|| "(earliest)".into()));
        [topic.clone(), partition.to_string(), from, to]
    };
    output::short_table(
        ["TOPIC", "PARTITION", "WAS AFTER", "IS AFTER"],
        1,
        partitions.iter().map(row),
    )?;
    output::text(match dry_run {
        true => format!("Dry run: subscription {subscription} was not moved."),
        false => format!("Moved subscription {subscription}."),
    })
}

pub const HEADER: [&str; 5] = ["TOPIC", "PARTITION", "FROM", "TO", "CHANGE"];

pub fn row(Move { topic, partition, from, to, change }: &Move) -> [String; 5] {
    let (from, change) = (output::or_dash(*from), format!("{change:+}"));
    [topic.clone(), partition.to_string(), from, to.to_string(), change]
}
