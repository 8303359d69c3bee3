//! `offsets`

use std::path::PathBuf;

use clap::Args;

use super::{Common, Failure, output};
use crate::commands::Place;
use crate::commands::offsets::{self, Move, Request};

#[derive(Args)]
pub struct Offsets {
    /// The connector's file
    file: PathBuf,
    /// earliest, latest, an offset, a time such as 2026-03-01T09:30:00Z or "15m ago", or committed
    /// to go on with a new target
    #[arg(long, value_name = "PLACE")]
    to: Place,
    /// Move only this Kafka topic
    #[arg(long)]
    topic: Option<String>,
    /// Move only this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Show the move without making it
    #[arg(long)]
    dry_run: bool,
    /// Start a changelog or join afresh even if undelivered output or rows are lost
    #[arg(long)]
    discard_state: bool,
}

impl Offsets {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let Self { file, to, topic, partition, dry_run, discard_state } = self;
        let report = offsets::set(
            &common.connector(&file)?,
            &Request { to, topic, partition, dry_run, discard_state },
        )?;
        if common.json {
            return output::json(&report);
        }
        let row = |Move { topic, partition, from, to, change }: &Move| {
            [
                topic.clone(),
                partition.to_string(),
                output::or_dash(*from),
                to.to_string(),
                format!("{change:+}"),
            ]
        };
        output::table(
            ["TOPIC", "PARTITION", "FROM", "TO", "CHANGE"],
            1,
            report.partitions.iter().map(row),
        )?;
        output::line("")?;
        let group = &report.group;
        output::text(match (dry_run, report.clears_state) {
            (true, false) => format!("Dry run: group {group} was not moved."),
            (true, true) => format!("Dry run: group {group} was not moved, nor its state cleared."),
            (false, false) => format!("Moved group {group}."),
            (false, true) => format!("Moved group {group}, and cleared its state."),
        })
    }
}
