//! `migrate-group`

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use serde::Serialize;

use super::output::{self, count};
use super::{Common, Failure, offsets};
use crate::commands::Error;
use crate::commands::group::{self, GroupReport, Offset, PartitionReport, Request, ReverseReport};
use crate::commands::readers::{self, Subscriptions};
use crate::config::Connector;
use crate::model::text::some_of;

const SETTING: &str = "acknowledgmentAtBatchIndexLevelEnabled";

#[derive(Args)]
pub struct MigrateGroup {
    /// The files of the connectors that copy the group's topics, or directories of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// The Kafka group whose consumers have been stopped
    #[arg(long, required_unless_present = "all_groups")]
    group: Option<String>,
    /// Move each group that reads these topics to a subscription of its name
    #[arg(long, conflicts_with_all = ["group", "subscription", "subscribe", "move_existing"])]
    all_groups: bool,
    /// A group that --all-groups is to leave alone. May be repeated
    #[arg(long, value_name = "GROUP", conflicts_with = "group")]
    ignore_group: Vec<String>,
    /// Go back: set the group's offsets to where its subscription stands
    #[arg(long, conflicts_with_all = ["all_groups", "subscribe", "move_existing", "whole_batches"])]
    reverse: bool,
    #[command(flatten)]
    request: Request,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Placed(Box<GroupReport>),
    Failed { group: String, error: String },
}

impl MigrateGroup {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let all = common.connectors(&self.paths)?;
        let connectors =
            group::followable(all.iter().filter(|it| it.has_chosen()).cloned().collect())?;
        let Some(group) = &self.group else { return self.move_all(common, &all, &connectors) };
        if self.reverse {
            let report = group::move_back(&connectors, group, &self.request)?;
            if common.json { output::json(&report) } else { print_reverse(&report) }?;
            return Ok(check_gone_back(&report)?);
        }
        let report = group::migrate(&connectors, group, &self.request)?;
        if common.json { output::json(&report) } else { print(&report) }?;
        Ok(check_covered(&report)?)
    }

    fn move_all(
        &self,
        common: &Common,
        all: &[Connector],
        connectors: &[Connector],
    ) -> Result<(), Failure> {
        let mut groups = readers::groups(all, &Subscriptions::default())?;
        groups.retain(|it| !self.ignore_group.contains(&it.group));
        // Those that have stopped do not wait for the others.
        groups.sort_by_key(|it| it.members > 0);
        let (mut outcomes, mut errors, mut outage) = (Vec::new(), Vec::new(), None);
        for group in groups.into_iter().map(|it| it.group).unique() {
            let outcome = match outage.clone() {
                Some(cause) => Err(Error::Unreachable(cause)),
                None => group::migrate(connectors, &group, &self.request),
            };
            if let Err(Error::Unreachable(cause)) = &outcome {
                outage = Some(cause.clone());
            }
            match outcome {
                Ok(report) => {
                    errors.extend(check_covered(&report).err());
                    outcomes.push(Outcome::Placed(Box::new(report)));
                }
                Err(error) => {
                    errors.push(error.to_string());
                    outcomes.push(Outcome::Failed { group, error: error.to_string() });
                }
            }
        }
        if common.json {
            output::json(&outcomes)
        } else {
            print_all(&outcomes, self.request.dry_run)
        }?;
        output::errors("migrate-group", errors.iter().unique());
        if errors.is_empty() { Ok(()) } else { Err(Failure::Job(None)) }
    }
}

fn check_covered(report: &GroupReport) -> Result<(), String> {
    if report.uncovered_topics.is_empty() {
        return Ok(());
    }
    Err(format!(
        "group {} also reads topics that these files do not copy, so only part of it is covered: {}. \
         Give migrate-group their files too. --ignore-topic leaves one out",
        report.group,
        report.uncovered_topics.iter().join(", ")
    ))
}

fn check_gone_back(report: &ReverseReport) -> Result<(), String> {
    if report.uncovered_topics.is_empty() {
        return Ok(());
    }
    Err(format!(
        "group {} keeps its old offsets in {}: no file copies those to a target with subscription \
         {}. Give migrate-group their files too. --ignore-topic leaves one out",
        report.group,
        report.uncovered_topics.iter().join(", "),
        report.subscription
    ))
}

fn print(report: &GroupReport) -> Result<(), Failure> {
    let row = |PartitionReport { topic, after, seen_again, .. }: &PartitionReport| {
        [
            topic.clone(),
            after.clone().unwrap_or_else(|| "(earliest)".into()),
            seen_again.to_string(),
        ]
    };
    output::short_table(
        ["TOPIC", "STARTS AFTER", "SEEN AGAIN"],
        1,
        report.partitions.iter().map(row),
    )?;
    if report.seen_again > 0 {
        let row = |it: &Offset| [it.topic.clone(), it.partition.to_string(), it.offset.to_string()];
        output::short_table(
            ["KAFKA TOPIC", "PARTITION", "FIRST UNREAD"],
            1,
            report.offsets.iter().map(row),
        )?;
    }
    print_notes(&[report])?;
    let GroupReport { group, subscription, unsubscribed_topics, .. } = report;
    if !unsubscribed_topics.is_empty() {
        output::text(format!(
            "Not subscribed, as the group has no offset there: {}. --subscribe adds one from its start.",
            some_of(unsubscribed_topics)
        ))?;
    }
    let (unread, again) = (count(report.unread, "record"), count(report.seen_again, "record"));
    output::text(format!("Group {group} has {unread} to read. It will see {again} again."))?;
    output::text(match report.dry_run {
        true => format!("Dry run: subscription {subscription} was not placed."),
        false => format!("Placed subscription {subscription}."),
    })
}

fn print_reverse(report: &ReverseReport) -> Result<(), Failure> {
    let ReverseReport { group, subscription, .. } = report;
    output::short_table(offsets::HEADER, 1, report.partitions.iter().map(offsets::row))?;
    output::counts([
        (report.missing, "unacknowledged message", "no longer in Kafka"),
        (
            report.unrestored,
            "unacknowledged message",
            "published to Pulsar directly, and not restored",
        ),
        (report.foreign, "unacknowledged message", "of topics that no file copies"),
    ])?;
    let owed = count(report.unacknowledged, "message");
    output::text(format!("Subscription {subscription} has not acknowledged up to {owed}."))?;
    output::text(match report.dry_run {
        true => format!("Dry run: group {group} was not moved."),
        false => format!("Moved group {group}."),
    })
}

fn print_all(outcomes: &[Outcome], dry_run: bool) -> Result<(), Failure> {
    let placed = outcomes.iter().filter_map(|it| match it {
        Outcome::Placed(report) => Some(&**report),
        Outcome::Failed { .. } => None,
    });
    let reports = Vec::from_iter(placed);
    let row = |it: &&GroupReport| {
        let topics = some_of(it.offsets.iter().map(|it| &it.topic).dedup());
        [
            it.group.clone(),
            topics,
            some_of(&it.unsubscribed_topics),
            it.unread.to_string(),
            it.seen_again.to_string(),
        ]
    };
    output::short_table(
        ["GROUP", "TOPICS", "NOT SUBSCRIBED", "UNREAD", "SEEN AGAIN"],
        3,
        reports.iter().map(row),
    )?;
    let repeating = reports.iter().filter(|it| it.seen_again > 0);
    let offsets = repeating.flat_map(|report| {
        report.offsets.iter().map(|it| {
            [
                report.group.clone(),
                it.topic.clone(),
                it.partition.to_string(),
                it.offset.to_string(),
            ]
        })
    });
    output::short_table(["GROUP", "KAFKA TOPIC", "PARTITION", "FIRST UNREAD"], 2, offsets)?;
    print_notes(&reports)?;
    if reports.iter().any(|it| !it.unsubscribed_topics.is_empty()) {
        output::line(
            "A group is subscribed only where it has offsets. For another topic, use --group with --subscribe.",
        )?;
    }
    let (verb, groups) = (
        if dry_run { "Dry run: would move" } else { "Moved" },
        count(outcomes.len() as u64, "group"),
    );
    let hint = if reports.len() < outcomes.len() { " --ignore-group leaves one out." } else { "" };
    output::line(format_args!("{verb} {} of {groups}.{hint}", reports.len()))
}

fn print_notes(reports: &[&GroupReport]) -> Result<(), Failure> {
    let sum = |number: fn(&GroupReport) -> u64| reports.iter().map(|it| number(it)).sum();
    output::counts([
        (sum(|it| it.missing), "unread record", "not in Pulsar"),
        (sum(|it| it.bad), "unread record", "found to be bad, and so never sent to the target"),
        (
            sum(|it| it.without_origin),
            "message",
            "found without the origin properties, which the subscription gets too",
        ),
    ])?;
    match reports.iter().filter_map(|it| it.acknowledges_inside_batches).min() {
        None => Ok(()),
        Some(true) => output::line(
            "Some batches are acknowledged in part. Consumers must turn on batch index \
             acknowledgement, or else pass --whole-batches.",
        ),
        Some(false) => output::line(format_args!(
            "The broker has {SETTING} off, so read records that share a batch with an unread one \
             come again."
        )),
    }
}
