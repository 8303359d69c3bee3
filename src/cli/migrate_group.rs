//! `migrate-group`

use std::path::PathBuf;

use clap::Args;

use super::output::{self, count};
use super::{Common, Failure};
use crate::commands::group::{self, GroupReport, PartitionReport, Request};

#[derive(Args)]
pub struct MigrateGroup {
    /// The file of the connector that copies the group's topics
    file: PathBuf,
    #[command(flatten)]
    request: Request,
}

impl MigrateGroup {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let report = group::migrate(&common.connector(&self.file)?, &self.request)?;
        if common.json { output::json(&report) } else { print(&report) }?;
        if report.uncovered_topics.is_empty() {
            return Ok(());
        }
        let topics = Vec::from_iter(report.uncovered_topics).join(", ");
        Err(format!(
            "group {} also reads topics that this file does not copy, so only part of it is covered: \
             {topics}. Run migrate-group with their files too. --ignore-topic leaves one out",
            report.group
        )
        .into())
    }
}

fn print(report: &GroupReport) -> Result<(), Failure> {
    let row = |PartitionReport { topic, after, seen_again, .. }: &PartitionReport| {
        [
            topic.clone(),
            after.clone().unwrap_or_else(|| "(earliest)".into()),
            seen_again.to_string(),
        ]
    };
    output::table(["TOPIC", "STARTS AFTER", "SEEN AGAIN"], 1, report.partitions.iter().map(row))?;
    output::line("")?;
    let GroupReport { group, subscription, .. } = report;
    output::counts([
        (report.missing, "unread record", "not in Pulsar"),
        (report.bad, "unread record", "found to be bad, and so never sent to the target"),
        (
            report.without_origin,
            "message",
            "found without the origin properties, which the subscription gets too",
        ),
    ])?;
    let (unread, again) = (count(report.unread, "record"), count(report.seen_again, "record"));
    output::text(format!("Group {group} has {unread} to read. It will see {again} again."))?;
    output::text(match report.dry_run {
        true => format!("Dry run: subscription {subscription} was not placed."),
        false => format!("Placed subscription {subscription}."),
    })
}
