//! `offsets`

use std::path::PathBuf;

use clap::Args;

use super::{Common, Failure, output};
use crate::commands::offsets::{self, Move, Request};

#[derive(Args)]
pub struct Offsets {
    /// The connector's file
    file: PathBuf,
    #[command(flatten)]
    request: Request,
}

impl Offsets {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let report = offsets::set(&common.connector(&self.file)?, &self.request)?;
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

pub const HEADER: [&str; 5] = ["TOPIC", "PARTITION", "FROM", "TO", "CHANGE"];

pub fn row(Move { topic, partition, from, to, change }: &Move) -> [String; 5] {
    let (from, change) = (output::or_dash(*from), format!("{change:+}"));
    [topic.clone(), partition.to_string(), from, to.to_string(), change]
}
