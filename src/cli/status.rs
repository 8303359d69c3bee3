//! `status`

use std::path::PathBuf;

use clap::Args;

use super::common::side_by_side;
use super::{Common, Failure, output};
use crate::commands::Outages;
use crate::commands::status::{self, PartitionStatus};

const ROWS_ON_A_SCREEN: usize = 50;

#[derive(Args)]
pub struct Status {
    /// Connectors' files, or directories of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// One row for each topic, the furthest behind first
    #[arg(long)]
    by_topic: bool,
}

impl Status {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let connectors = common.connectors(&self.paths)?;
        let outages = Outages::default();
        let all = side_by_side(&connectors, |connector| status::of(connector, &outages));
        let answered: Vec<_> = all.iter().filter(|it| it.error.is_none()).collect();
        if common.json {
            output::json(&all)?;
        } else if !answered.is_empty() {
            if self.by_topic { print_topics(&answered) } else { print_partitions(&answered) }?;
            print_total(&answered)?;
            let rows: usize = answered.iter().map(|it| it.partitions.len()).sum();
            if rows > ROWS_ON_A_SCREEN && !self.by_topic {
                output::note("--by-topic gives one row for each topic, the furthest behind first.");
            }
        }
        all.iter().for_each(|status| output::errors(&status.name, status.errors()));
        let is_whole = all.iter().all(|status| status.errors().next().is_none());
        if is_whole { Ok(()) } else { Err(Failure::Job(None)) }
    }
}

fn print_partitions(all: &[&status::Status]) -> Result<(), Failure> {
    let row = |name: &str, it: &PartitionStatus| {
        let [committed, end, lag] = [it.committed, it.end, it.lag].map(output::or_dash);
        [name.to_owned(), it.topic.clone(), it.partition.to_string(), committed, end, lag]
    };
    let rows =
        all.iter().flat_map(|status| status.partitions.iter().map(|it| row(&status.name, it)));
    output::table(["CONNECTOR", "TOPIC", "PARTITION", "COMMITTED", "END", "LAG"], 2, rows)
}

fn print_topics(all: &[&status::Status]) -> Result<(), Failure> {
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
    let header = ["CONNECTOR", "TOPIC", "MEMBERS", "PARTITIONS", "BEHIND", "LAG"];
    output::table(header, 2, rows.into_iter().map(|(_, row)| row))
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
        "\nLag {lag} in {partitions}{unknown}. Running: {running} of {connectors}."
    ))
}
