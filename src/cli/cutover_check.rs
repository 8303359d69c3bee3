//! `cutover-check`

use std::path::PathBuf;

use clap::Args;

use super::output::{self, count};
use super::{Common, Failure};
use crate::commands::cutover::{self, CutoverReport, Request, Words};
use crate::commands::time_text;
use crate::model::text::flag_word;

const SHOWN_OF_A_KIND: usize = 10;

#[derive(Args)]
pub struct CutoverCheck {
    /// Connectors' files, or directories of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    request: Request,
}

impl CutoverCheck {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let scope = self.request.scope;
        let flags = common.topics.iter().map(|topic| flag_word("--topic", topic));
        let flags = flags.chain(scope.since.map(|time| flag_word("--since", &time_text(time))));
        let flags = flags.chain(scope.allow_expired.then(|| "--allow-expired".into()));
        let scope = flags.fold(String::new(), |all, flag| all + " " + &flag);
        let words = Words { files: common.words(&self.paths), scope };
        let report = cutover::check(&common.connectors(&self.paths)?, &self.request, &words)?;
        if common.json { output::json(&report) } else { print(&report) }?;
        if report.ok { Ok(()) } else { Err(Failure::Job(None)) }
    }
}

fn print(report: &CutoverReport) -> Result<(), Failure> {
    for same_kind in report.obstacles.chunk_by(|a, b| a.kind == b.kind) {
        for obstacle in same_kind.iter().take(SHOWN_OF_A_KIND) {
            output::text(format!("{}:", obstacle.message))?;
            output::text(format!("    {}", obstacle.command))?;
        }
        if let Some(more @ 1..) = same_kind.len().checked_sub(SHOWN_OF_A_KIND) {
            output::line(format_args!("and {more} more of that kind, which --json lists"))?;
        }
    }
    let topics = count(report.topics as u64, "topic");
    if !report.ok {
        let obstacles = count(report.obstacles.len() as u64, "obstacle");
        return output::line(format_args!("\nNot ready: {obstacles} in {topics}."));
    }
    output::line(format_args!(
        "Ready: {topics} can do without Kafka. Quiet for {} s, {} verified, {} moved and {} ignored.",
        report.quiet_seconds,
        count(report.verified.iter().map(|it| it.total.compared).sum(), "record"),
        count(report.groups.len() as u64, "group"),
        report.ignored_groups.len()
    ))
}
