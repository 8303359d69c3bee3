//! Compares what Kafka holds with what Pulsar holds.
//!
//! Partitions interleave freely on both sides, so the two cannot be read in step. Each side is read
//! once and boiled down to a small [`Trace`] a message. The traces are sorted through a temporary
//! file, which brings those of one record together to be checked.

mod compare;
mod gather;
mod sorter;
mod trace;
mod uncopied;

use serde::Serialize;

pub use self::compare::{Difference, Fault, Tally};
use self::gather::Gatherer;
use self::trace::Trace;
use self::uncopied::{Ends, Uncopied};
use super::Result;
use super::kafka::Kafka;
use super::origin::require_origin;
use super::servers::Servers;
use crate::config::Connector;
use crate::kafka::Partition;
use crate::model::Start;
use crate::observe::progress;

#[derive(Clone, Copy, clap::Args)]
pub struct Request {
    /// Also fail on dead letters, skipped records, and those before a start at `latest`
    #[arg(long)]
    pub strict: bool,
    /// Do not count as missing the records that are older than all that Pulsar holds
    #[arg(long)]
    pub allow_expired: bool,
}

#[derive(Serialize)]
pub struct VerifyReport {
    pub name: String,
    pub ok: bool,
    #[serde(flatten)]
    pub total: Tally,
    /// Messages in the targets that do not say where they came from.
    pub without_origin: u64,
    /// Partitions that could not be seen, or whose offsets do not tell what has been copied.
    pub problems: Vec<String>,
    pub partitions: Vec<PartitionReport>,
}

#[derive(Serialize)]
pub struct PartitionReport {
    pub topic: String,
    pub partition: i32,
    pub target: String,
    /// The first offset compared, and the one after the last.
    pub from: i64,
    pub to: i64,
    #[serde(flatten)]
    pub tally: Tally,
    /// The first few of each kind.
    pub examples: Vec<Difference>,
}

pub fn check_applies(connector: &Connector) -> Result<()> {
    require_origin(connector, "verify")
}

pub fn verify(connector: &Connector, request: Request) -> Result<VerifyReport> {
    let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
    let standings = kafka.standings()?;
    let ends = Ends::of(&standings);
    let standings = ends.await_connector(connector, &kafka, standings)?;
    let problems: Vec<_> = standings.iter().filter_map(|it| it.problem.clone()).collect();
    let partitions: Vec<_> = standings.into_iter().filter_map(|it| it.partition).collect();
    let uncopied = ends.count_uncopied(connector, &kafka, &partitions)?;

    let offsets = partitions.iter().map(gather::range).map(|it| it.end.abs_diff(it.start));
    let progress = progress::bar("verifying", Some(2 * offsets.sum::<u64>()));
    let mut gatherer = Gatherer::new(connector, &servers, &partitions, &progress);
    gatherer.read_pulsar()?;
    let began_later = connector.source.start == Start::Latest && !request.strict;
    gatherer.read_kafka(&kafka, request.allow_expired || began_later)?;
    let without_origin = gatherer.without_origin;

    let blank = |(partition, uncopied)| PartitionReport::blank(connector, partition, uncopied);
    let mut reports = partitions.iter().zip(uncopied).map(blank).collect::<Result<Vec<_>>>()?;
    compare_all(gatherer.sorted()?, &mut reports)?;
    let mut total = Tally::default();
    reports.iter().for_each(|report| total += report.tally);
    let (name, ok) = (connector.name.clone(), total.is_ok(request.strict) && problems.is_empty());
    Ok(VerifyReport { name, ok, total, without_origin, problems, partitions: reports })
}

impl PartitionReport {
    fn blank(connector: &Connector, partition: &Partition, uncopied: Uncopied) -> Result<Self> {
        let Uncopied { records, held_back } = uncopied;
        Ok(Self {
            topic: partition.at.topic.clone(),
            partition: partition.at.partition,
            target: connector.target_of(&partition.at.topic)?.to_string(),
            from: gather::range(partition).end,
            to: gather::range(partition).end,
            tally: Tally { uncopied: records + held_back, held_back, ..Tally::default() },
            examples: Vec::new(),
        })
    }
}

fn compare_all(
    traces: impl Iterator<Item = Result<Trace>>,
    reports: &mut [PartitionReport],
) -> Result<()> {
    let mut record: Vec<Trace> = Vec::new();
    for trace in traces.map(|trace| trace.map(Some)).chain([Ok(None)]) {
        let trace = trace?;
        if let Some(&Trace { partition, offset, .. }) = record.first()
            && trace.is_none_or(|next| (next.partition, next.offset) != (partition, offset))
        {
            let report = &mut reports[partition as usize];
            compare::compare(&record, &mut report.tally, &mut report.examples);
            if report.tally.compared + report.tally.uncompared > 0 {
                report.from = report.from.min(offset);
            }
            record.clear();
        }
        record.extend(trace);
    }
    Ok(())
}
