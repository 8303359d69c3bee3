//! `status`

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;

use super::common::{side_by_side, with_mirrors};
use super::output::{self, ROWS_ON_A_SCREEN};
use super::{Common, Failure};
use crate::commands::readers::{self, GroupStatus, Subscriptions, cluster_of};
use crate::commands::status::{self, PartitionStatus};
use crate::commands::{Outages, sink};
use crate::config::Connector;
use crate::model::text::some_of;

#[derive(Args)]
pub struct Status {
    /// Connectors' files, or directories of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// One row for each topic, the furthest behind first
    #[arg(long)]
    by_topic: bool,
    /// Also list the other groups that read these topics
    #[arg(long)]
    groups: bool,
    #[command(flatten)]
    subscriptions: Subscriptions,
    /// Also list the topics that no file copies
    #[arg(long)]
    uncovered: bool,
}

impl Status {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let (connectors, sinks) = common.all(&self.paths)?;
        let chosen = Vec::from_iter(connectors.iter().filter(|it| it.has_chosen()));
        let outages = Outages::default();
        let mut all = side_by_side(&chosen, |connector| status::of(connector, &outages));
        let is_answered = all.iter().all(|it| it.error.is_none());
        all.extend(side_by_side(&with_mirrors(&connectors, sinks), sink::status::of));
        let groups =
            (self.groups && is_answered).then(|| self.other_groups(&connectors)).transpose();
        let uncovered =
            (self.uncovered && is_answered).then(|| readers::uncovered(&connectors)).transpose();
        let failures = Vec::from_iter(
            groups
                .as_ref()
                .err()
                .into_iter()
                .chain(uncovered.as_ref().err())
                .map(ToString::to_string),
        );
        let (groups, uncovered) = (groups.unwrap_or_default(), uncovered.unwrap_or_default());
        if common.json {
            for (status, connector) in all.iter_mut().zip(chosen) {
                let (cluster, inputs) = (cluster_of(connector), connector.chosen_inputs());
                let reads = |it: &&GroupStatus| {
                    it.cluster == cluster && it.topics.iter().any(|it| inputs.includes(it))
                };
                status.groups =
                    groups.as_ref().map(|all| all.iter().filter(reads).cloned().collect());
                status.uncovered = uncovered.as_ref().map(|all| all[cluster].clone());
            }
            output::json(&all)?;
        } else {
            self.print(&Vec::from_iter(all.iter().filter(|it| it.error.is_none())))?;
            groups.iter().try_for_each(|groups| print_groups(groups))?;
            uncovered
                .iter()
                .try_for_each(|all| print_uncovered(&all.values().flatten().collect_vec()))?;
        }
        all.iter().for_each(|status| output::errors(&status.name, status.errors()));
        failures.iter().for_each(|cause| output::error(cause));
        let is_whole =
            failures.is_empty() && all.iter().all(|status| status.errors().next().is_none());
        if is_whole { Ok(()) } else { Err(Failure::Job(None)) }
    }

    fn other_groups(&self, connectors: &[Connector]) -> crate::commands::Result<Vec<GroupStatus>> {
        let mut groups = readers::groups(connectors, &self.subscriptions)?;
        readers::find_subscriptions(connectors, &mut groups).map(|()| groups)
    }

    fn print(&self, all: &[&status::Status]) -> Result<(), Failure> {
        let header = ["CONNECTOR", "TOPIC", "MEMBERS", "PARTITIONS", "BEHIND", "LAG"];
        match all.iter().map(|it| it.partitions.len()).sum() {
            0 => return Ok(()),
            _ if self.by_topic => {
                output::table(header, 2, topic_rows(all).map(|it| it.1)).and(output::line(""))
            }
            1..=ROWS_ON_A_SCREEN => print_partitions(all).and(output::line("")),
            _ => {
                let behind = topic_rows(all).filter(|(lag, _)| *lag != Some(0));
                output::short_table(header, 2, behind.map(|it| it.1))
            }
        }?;
        print_total(all)?;
        print_pace(all)
    }
}

fn print_groups(groups: &[GroupStatus]) -> Result<(), Failure> {
    let row = |it: &GroupStatus| {
        let subscription = if it.has_subscription { it.subscription.clone() } else { "-".into() };
        [
            it.group.clone(),
            subscription,
            some_of(&it.topics),
            it.members.to_string(),
            it.lag.to_string(),
        ]
    };
    if !groups.is_empty() {
        output::line("")?;
        output::table(
            ["GROUP", "SUBSCRIPTION", "TOPICS", "MEMBERS", "LAG"],
            3,
            groups.iter().map(row),
        )?;
    }
    output::line(format_args!(
        "\n{}: {} running, {} with a subscription.",
        output::count(groups.len() as u64, "other group"),
        groups.iter().filter(|it| it.members > 0).count(),
        groups.iter().filter(|it| it.has_subscription).count()
    ))
}

fn print_uncovered(topics: &[&String]) -> Result<(), Failure> {
    if !topics.is_empty() {
        output::line("")?;
        output::table(["UNCOVERED TOPIC"], 1, topics.iter().map(|it| [(*it).clone()]))?;
    }
    output::line(format_args!(
        "\n{} that no file copies.",
        output::count(topics.len() as u64, "topic")
    ))
}

fn print_pace(all: &[&status::Status]) -> Result<(), Failure> {
    let paces = || all.iter().map(|it| &it.pace);
    let seconds = paces().map(|it| it.seconds_left).try_fold(0, |most, it| Some(it?.max(most)));
    let left = match seconds {
        Some(0) => "Caught up".into(),
        Some(seconds) => {
            format!("About {} left", humantime::format_duration(Duration::from_secs(seconds)))
        }
        None => "Not gaining, so no time left is known".into(),
    };
    // Pulsar counts a sink's backlog in entries, which give no rate of messages.
    if paces().all(|it| it.rate.is_none()) {
        return if seconds > Some(0) { output::line(format_args!("{left}.")) } else { Ok(()) };
    }
    let rate: u64 = paces().filter_map(|it| it.rate).sum();
    let write_rate: u64 = paces().filter_map(|it| it.write_rate).sum();
    output::line(format_args!(
        "Copying {rate} a second, while {write_rate} a second are written. {left}."
    ))
}

fn print_partitions(all: &[&status::Status]) -> Result<(), Failure> {
    let row = |name: &str, it: &PartitionStatus| {
        let [committed, end, lag] = [it.committed, it.end, it.lag].map(output::or_dash);
        let committed = it.position.clone().unwrap_or(committed);
        [name.to_owned(), it.topic.clone(), it.partition.to_string(), committed, end, lag]
    };
    let rows =
        all.iter().flat_map(|status| status.partitions.iter().map(|it| row(&status.name, it)));
    output::table(["CONNECTOR", "TOPIC", "PARTITION", "COMMITTED", "END", "LAG"], 2, rows)
}

fn topic_rows(all: &[&status::Status]) -> impl Iterator<Item = (Option<i64>, [String; 6])> {
    let mut rows = Vec::new();
    for status in all {
        for topic in status.partitions.chunk_by(|a, b| a.topic == b.topic) {
            let lag: Option<i64> = topic.iter().map(|it| it.lag).sum();
            let behind = topic.iter().filter(|it| it.lag != Some(0)).count();
            let [members, partitions, behind] =
                [status.members, topic.len(), behind].map(|it| it.to_string());
            let (name, topic) = (status.name.clone(), topic[0].topic.clone());
            rows.push((lag, [name, topic, members, partitions, behind, output::or_dash(lag)]));
        }
    }
    rows.sort_by_key(|(lag, _)| lag.map(|lag| -lag));
    rows.into_iter()
}

fn print_total(all: &[&status::Status]) -> Result<(), Failure> {
    let each = || all.iter().flat_map(|it| &it.partitions);
    let lag: i64 = each().filter_map(|it| it.lag).sum();
    let unknown = match each().filter(|it| it.lag.is_none()).count() {
        0 => String::new(),
        unknown => format!(", and unknown in {unknown} more"),
    };
    let partitions =
        output::count(each().filter(|it| it.lag.is_some()).count() as u64, "partition");
    let running = all.iter().filter(|it| it.members > 0).count();
    let connectors = output::count(all.len() as u64, "connector");
    output::line(format_args!(
        "Lag {lag} in {partitions}{unknown}. Running: {running} of {connectors}."
    ))
}
