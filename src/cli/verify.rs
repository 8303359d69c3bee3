//! `verify`

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::output::{self, count};
use super::{Common, Failure};
use crate::commands::Outages;
use crate::commands::verify::{self, Difference, Fault, PartitionReport, Request, VerifyReport};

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
    Verified(VerifyReport),
    Failed { name: String, ok: bool, error: String },
}

impl Verify {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let connectors = common.connectors(&self.paths)?;
        connectors.iter().try_for_each(verify::check_applies)?;
        let (mut outcomes, outages) = (Vec::new(), Outages::default());
        let request = self.request;
        for connector in &connectors {
            let outcome = outages.unless_known(connector, || verify::verify(connector, request));
            let outcome = outcome.map(Outcome::Verified).unwrap_or_else(|error| {
                output::error(&format!("{}: {error}", connector.name));
                let (name, error) = (connector.name.clone(), error.to_string());
                Outcome::Failed { name, ok: false, error }
            });
            if let Outcome::Verified(report) = &outcome {
                if !common.json {
                    print(report, request)?;
                }
                output::errors(&report.name, &report.problems);
            }
            outcomes.push(outcome);
        }
        if common.json {
            output::json(&outcomes)?;
        }
        let is_ok = |it: &Outcome| matches!(it, Outcome::Verified(VerifyReport { ok: true, .. }));
        if outcomes.iter().all(is_ok) { Ok(()) } else { Err(Failure::Job(None)) }
    }
}

fn print(report: &VerifyReport, request: Request) -> Result<(), Failure> {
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
    output::table(header, 1, report.partitions.iter().map(row))?;
    output::line("")?;
    let examples = report
        .partitions
        .iter()
        .flat_map(|it| it.examples.iter().map(move |example| (it, example)));
    for (partition, example) in examples.take(EXAMPLES_SHOWN) {
        output::text(describe(partition, example))?;
    }
    let total = &report.total;
    output::counts([
        (
            total.uncompared,
            "record",
            "in Pulsar but bad now, so not compared. Use the file and the registry of the copy",
        ),
        (total.dead_letters, "record", "found in the dead-letter topic"),
        (total.skipped, "bad record", "left out by the error policy"),
        (total.before_pulsar, "record", "older than all that Pulsar holds, not compared"),
        (total.gone_from_kafka, "record", "in Pulsar only: compacted or aborted in Kafka"),
        (total.restored, "record", "written by `restore --native`, and so not copied back"),
        (total.held_back, "offset", "in or behind an open transaction"),
        (report.without_origin, "message", "without the origin properties, not compared"),
    ])?;
    if !request.allow_expired && report.partitions.iter().any(lacks_its_oldest) {
        output::note("If Pulsar's retention has removed the oldest records, pass --allow-expired.");
    }
    output::text(format!("{}: {}", report.name, summary(report, request)))
}

fn lacks_its_oldest(partition: &PartitionReport) -> bool {
    let first = partition.examples.first();
    first.is_some_and(|it| it.kind == Fault::Missing && it.offset == partition.from)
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
        (report.problems.len() as u64, "partition", "not verified"),
    ]
    .map(|(number, noun, what)| (number > 0).then(|| format!("{} {what}", count(number, noun))));
    match reasons.into_iter().flatten().collect::<Vec<_>>() {
        reasons if !reasons.is_empty() => reasons.join("; "),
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

fn describe(at: &PartitionReport, Difference { kind, offset, parts }: &Difference) -> String {
    let what = match kind {
        Fault::Missing => "missing".into(),
        Fault::Repeated => "repeated".into(),
        Fault::Reordered => "stored after a later record".into(),
        Fault::Uncompared => "bad now, so its copy was not compared".into(),
        Fault::Altered => format!("altered: {}", parts.join(", ")),
    };
    format!("{} partition {} offset {offset}: {what}", at.topic, at.partition)
}
