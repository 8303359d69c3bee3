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
        let words = self.words(common);
        let report = cutover::check(&common.connectors(&self.paths)?, &self.request, &words)?;
        if common.json { output::json(&report) } else { print(&report) }?;
        if report.ok { Ok(()) } else { Err(Failure::Job(None)) }
    }

    fn words(&self, common: &Common) -> Words {
        let Request { quiet_for, ignore_group, subscriptions, scope } = &self.request;
        let flag = |name: &str, value: &str| format!(" {}", flag_word(name, value));
        let since = scope.since.map(|time| flag("--since", &time_text(time)));
        let ignored = ignore_group.iter().map(|group| flag("--ignore-group", group));
        let named = subscriptions
            .named
            .iter()
            .map(|(group, name)| flag("--subscription", &format!("{group}={name}")));
        Words {
            files: common.loader(&common.flags()).words(&self.paths),
            topics: common.topics.iter().map(|topic| flag("--topic", topic)).collect(),
            scope: since.unwrap_or_default()
                + if scope.allow_expired { " --allow-expired" } else { "" },
            gate: ignored
                .chain(named)
                .chain([flag("--quiet-for", &quiet_for.to_string())])
                .collect(),
        }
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
        "Ready: {topics} can do without Kafka. Quiet for {} s, {} verified, {} subscribed and {} ignored.",
        report.quiet_seconds,
        count(report.verified.iter().map(|it| it.total.compared).sum(), "record"),
        count(report.groups.len() as u64, "group"),
        report.ignored_groups.len()
    ))
}
