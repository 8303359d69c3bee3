//! `verify`

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use serde::Serialize;

use super::common::with_mirrors;
use super::output::{self, ROWS_ON_A_SCREEN, count};
use super::{Common, Failure};
use crate::commands::verify::{
    self, Difference, Example, Fault, PartitionReport, Repair, Request, Tally, VerifyReport,
};
use crate::commands::{Fate, Outages};
use crate::config::Connector;

const EXAMPLES_SHOWN: usize = 20;

#[derive(Args)]
pub struct Verify {
    /// Connectors' files, or directories of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    request: Request,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Verified(Box<VerifyReport>),
    Failed { name: String, ok: bool, error: String },
}

impl Verify {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let (mut connectors, sinks) = common.all(&self.paths)?;
        connectors.retain(Connector::has_chosen);
        let (request, outages, sinks) =
            (self.request, Outages::default(), with_mirrors(&connectors, sinks));
        connectors.iter().try_for_each(verify::check_applies)?;
        sinks.iter().try_for_each(|sink| verify::check_applies_to_sink(sink, request))?;
        let of_sources = connectors
            .iter()
            .map(|it| (&it.name, outages.unless_known(it, || verify::verify(it, request))));
        let of_sinks = sinks.iter().map(|it| (&it.name, verify::verify_sink(it, request)));
        let outcome = |(name, report): (&String, crate::commands::Result<_>)| match report {
            Ok(report) => Outcome::Verified(Box::new(report)),
            Err(error) => {
                output::error(&format!("{name}: {error}"));
                Outcome::Failed { name: name.clone(), ok: false, error: error.to_string() }
            }
        };
        let outcomes = Vec::from_iter(of_sources.chain(of_sinks).map(outcome));
        let verified = outcomes.iter().filter_map(|it| match it {
            Outcome::Verified(report) => Some(&**report),
            Outcome::Failed { .. } => None,
        });
        let reports = Vec::from_iter(verified);
        if common.json {
            output::json(&outcomes)
        } else {
            print(&reports, outcomes.len(), request)
        }?;
        reports.iter().for_each(|report| output::errors(&report.name, &report.problems));
        let is_ok = reports.iter().filter(|it| it.ok).count() == outcomes.len();
        if is_ok { Ok(()) } else { Err(Failure::Job(None)) }
    }
}

/// `asked` counts the connectors that could not be verified too.
fn print(reports: &[&VerifyReport], asked: usize, request: Request) -> Result<(), Failure> {
    let header = [
        "TOPIC",
        "PARTITION",
        "OFFSETS",
        "COMPARED",
        "MISSING",
        "REPEATED",
        "REORDERED",
        "ALTERED",
    ];
    let partitions = || reports.iter().flat_map(|it| &it.partitions);
    let is_short = partitions().count() <= ROWS_ON_A_SCREEN;
    let shown = partitions().filter(|it| is_short || it.tally.differences() > 0);
    output::short_table(header, 1, shown.map(row))?;
    let examples = partitions().flat_map(|it| it.examples.iter().map(move |example| (it, example)));
    for (partition, example) in examples.take(EXAMPLES_SHOWN) {
        output::text(describe(partition, example))?;
    }
    let mut total = Tally::default();
    reports.iter().for_each(|report| total += report.total);
    let without_origin = reports.iter().map(|it| it.without_origin).sum();
    output::counts([
        (
            total.uncompared,
            "record",
            "in Pulsar but bad now, so not compared. Use the file and the registry of the copy",
        ),
        (total.dead_letters, "record", "found in the dead-letter topic"),
        (total.dropped, "dead letter", "dropped"),
        (total.skipped, "bad record", "left out by the error policy"),
        (total.before_pulsar, "record", "older than all that Pulsar holds, not compared"),
        (total.gone_from_kafka, "record", "in Pulsar only: compacted or aborted in Kafka"),
        (total.restored, "record", "written by `restore --native`, and so not copied back"),
        (total.mirrored, "record", "written by the mirror, and so not copied back"),
        (
            total.not_due,
            "message",
            "from before the sink's start, or since removed by Kafka, not compared",
        ),
        (total.gone_from_pulsar, "record", "in Kafka only, as Pulsar has deleted the message"),
        (total.held_back, "offset", "in or behind an open transaction"),
        (without_origin, "message", "without the origin properties, not compared"),
    ])?;
    print_repairs(&Vec::from_iter(reports.iter().filter_map(|it| it.repair.as_ref())), request)?;
    if !request.scope.allow_expired
        && request.scope.since.is_none()
        && partitions().any(lacks_its_oldest)
    {
        output::note("If Pulsar's retention has removed the oldest records, pass --allow-expired.");
    }
    for report in reports.iter().filter(|it| is_short || asked == 1 || !it.ok) {
        output::text(format!("{}: {}", report.name, summary(report, request)))?;
    }
    if asked == 1 && is_short {
        return Ok(());
    }
    output::line(format_args!(
        "Total: {} compared in {} of {}. Passed: {} of {}.",
        count(total.compared, "record"),
        count(partitions().count() as u64, "partition"),
        count(partitions().map(|it| &it.topic).dedup().count() as u64, "topic"),
        reports.iter().filter(|it| it.ok).count(),
        count(asked as u64, "connector"),
    ))
}

fn print_repairs(repairs: &[&Repair], request: Request) -> Result<(), Failure> {
    for Example { record, fate, error } in
        repairs.iter().flat_map(|it| &it.examples).take(EXAMPLES_SHOWN)
    {
        output::text(match fate {
            Fate::HeldBack => format!("{record}: held back"),
            Fate::Overtaken => format!("{record}: overtaken"),
            _ => format!("{record}: bad: {}", output::or_dash(error.as_ref())),
        })?;
    }
    let sum = |number: fn(&Repair) -> u64| repairs.iter().map(|it| number(it)).sum();
    let [copied, lettered] = match request.dry_run {
        true => ["would be copied. That was a dry run", "would become a dead letter"],
        false => ["copied late", "written to the dead-letter topic"],
    };
    output::counts([
        (sum(|it| it.copied), "missing record", copied),
        (
            sum(|it| it.overtaken),
            "record",
            "copied just as Kafka got a later record of the key. Write that record again",
        ),
        (
            sum(|it| it.held_back),
            "missing record",
            "held back, as the key has a later record. A later --since accepts that, and --allow-stale copies those too",
        ),
        (sum(|it| it.dead_letters), "bad record", lettered),
        (sum(|it| it.bad), "bad record", "not copied"),
    ])
}

fn lacks_its_oldest(partition: &PartitionReport) -> bool {
    let first = partition.examples.first();
    first.is_some_and(|it| {
        it.kind == Fault::Missing && it.message_id.is_none() && it.offset == partition.from
    })
}

/// Says "no difference" only where the exit code does.
fn summary(report: &VerifyReport, request: Request) -> String {
    let total = &report.total;
    let compared = count(total.compared, "record");
    let left_out = if request.strict { total.dead_letters + total.skipped } else { 0 };
    let reasons = [
        (total.differences(), "difference", &*format!("in {compared}")),
        (total.uncopied, "record", "not yet copied"),
        (total.uncompared, "record", "could not be compared"),
        (left_out, "bad record", "not in the target"),
        (report.repair.as_ref().map_or(0, |it| it.overtaken), "record", "overtaken"),
        (report.problems.len() as u64, "partition", "not verified"),
    ]
    .map(|(number, noun, what)| (number > 0).then(|| format!("{} {what}", count(number, noun))));
    match reasons.into_iter().flatten().collect::<Vec<_>>() {
        reasons if !reasons.is_empty() => reasons.join("; "),
        _ if total.compared == 0 && report.ok && request.scope.since.is_some() => {
            "no record to compare since then".into()
        }
        _ if total.compared == 0 => {
            "nothing was compared: no committed record is held by both sides".into()
        }
        _ => format!("no difference in {compared}"),
    }
}

fn row(PartitionReport { topic, partition, from, to, tally, .. }: &PartitionReport) -> [String; 8] {
    let counts = [tally.compared, tally.missing, tally.repeated, tally.reordered, tally.altered];
    let [compared, missing, repeated, reordered, altered] = counts.map(|it| it.to_string());
    let offsets = output::or_dash((from < to).then(|| format!("{from}-{}", to - 1)));
    [topic.clone(), partition.to_string(), offsets, compared, missing, repeated, reordered, altered]
}

fn describe(
    at: &PartitionReport,
    Difference { kind, offset, message_id, parts }: &Difference,
) -> String {
    let what = match kind {
        Fault::Missing => "missing".into(),
        Fault::Repeated => "repeated".into(),
        Fault::Reordered => "stored after a later record".into(),
        Fault::Uncompared => "bad now, so its copy was not compared".into(),
        Fault::Altered => format!("altered: {}", parts.join(", ")),
    };
    match message_id {
        Some(id) => format!("{} message {id}: {what}", at.topic),
        None => format!("{} partition {} offset {offset}: {what}", at.topic, at.partition),
    }
}
