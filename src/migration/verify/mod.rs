//! Compares what Kafka holds with what Pulsar holds.
//!
//! Partitions interleave freely on both sides, so the two cannot be read in step. Each side is read
//! once and boiled down to a small [`Trace`] a message. The traces are sorted through a temporary
//! file, which brings those of one record together to be judged.

mod gather;
mod judge;
mod sorter;
mod trace;

use serde::Serialize;

use self::gather::Gatherer;
pub use self::judge::{Difference, Fault, Tally};
use self::trace::Trace;
use super::Result;
use super::kafka::Kafka;
use super::origin::{lacking, require_origin};
use super::servers::Servers;
use crate::config::Connector;
use crate::kafka::Partition;
use crate::observe::progress;
use crate::pulsar::TopicName;

#[derive(Serialize)]
pub struct Report {
    pub name: String,
    pub ok: bool,
    #[serde(flatten)]
    pub total: Tally,
    /// Messages in the targets that do not say where they came from.
    pub without_origin: u64,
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

/// `strict` makes no allowance for Pulsar's retention.
pub fn verify(connector: &Connector, strict: bool) -> Result<Report> {
    let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
    let targets = kafka.partitions_by_target()?;
    let offsets: i64 = targets.values().flatten().map(|it| it.resume - it.start).sum();
    let progress = progress::bar("verifying", Some(2 * offsets.unsigned_abs()));
    let name = connector.name.clone();
    let mut report = Report {
        name,
        ok: true,
        total: Tally::default(),
        without_origin: 0,
        partitions: Vec::new(),
    };
    for (target, partitions) in &targets {
        let mut gatherer = Gatherer::new(connector, &servers, partitions, &progress);
        if partitions.iter().any(|partition| !gather::range(partition).is_empty()) {
            gatherer.read_pulsar(target)?;
            if gatherer.without_origin > 0 && !gatherer.has_origins() {
                return Err(format!(
                    "{target} cannot be verified: {}",
                    lacking(gatherer.without_origin)
                )
                .into());
            }
            gatherer.read_kafka(&kafka, strict)?;
        }
        report.without_origin += gatherer.without_origin;
        report.partitions.extend(judge_all(gatherer.sorted()?, partitions, target)?);
    }
    report.partitions.iter().for_each(|partition| report.total += partition.tally);
    report.ok = report.total.is_ok();
    Ok(report)
}

fn judge_all(
    traces: impl Iterator<Item = Result<Trace>>,
    partitions: &[Partition],
    target: &TopicName,
) -> Result<Vec<PartitionReport>> {
    let blank = |partition: &Partition| PartitionReport {
        topic: partition.at.topic.clone(),
        partition: partition.at.partition,
        target: target.to_string(),
        from: gather::range(partition).end,
        to: gather::range(partition).end,
        tally: Tally::default(),
        examples: Vec::new(),
    };
    let mut reports: Vec<_> = partitions.iter().map(blank).collect();
    let mut record: Vec<Trace> = Vec::new();
    for trace in traces.map(|trace| trace.map(Some)).chain([Ok(None)]) {
        let trace = trace?;
        if let Some(&Trace { partition, offset, .. }) = record.first()
            && trace.is_none_or(|next| (next.partition, next.offset) != (partition, offset))
        {
            let report = &mut reports[partition as usize];
            judge::judge(&record, &mut report.tally, &mut report.examples);
            if report.tally.compared + report.tally.uncompared > 0 {
                report.from = report.from.min(offset);
            }
            record.clear();
        }
        record.extend(trace);
    }
    Ok(reports)
}
