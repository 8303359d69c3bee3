//! `verify`

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::output::count;
use super::{Common, Failure, output};
use crate::migration::Outages;
use crate::migration::verify::{self, Difference, Fault, PartitionReport, Report};

const EXAMPLES_SHOWN: usize = 20;

#[derive(Args)]
pub struct Verify {
    /// Connectors' files, or directories of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// Count as missing the records that are older than all that Pulsar holds
    #[arg(long)]
    strict: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Verified(Report),
    Failed { name: String, ok: bool, error: String },
}

impl Verify {
    pub(super) fn execute(self, common: &Common) -> Result<(), Failure> {
        let connectors = common.connectors(&self.paths)?;
        connectors.iter().try_for_each(verify::check_applies)?;
        let (mut outcomes, outages) = (Vec::new(), Outages::default());
        for connector in &connectors {
            let outcome =
                outages.unless_known(connector, || verify::verify(connector, self.strict));
            let outcome = outcome.map(Outcome::Verified).unwrap_or_else(|error| {
                output::error(&format!("{}: {error}", connector.name));
                Outcome::Failed {
                    name: connector.name.clone(),
                    ok: false,
                    error: error.to_string(),
                }
            });
            if let (Outcome::Verified(report), false) = (&outcome, common.json) {
                print(report)?;
            }
            outcomes.push(outcome);
        }
        if common.json {
            output::json(&outcomes)?;
        }
        let is_ok = |it: &Outcome| matches!(it, Outcome::Verified(Report { ok: true, .. }));
        if outcomes.iter().all(is_ok) { Ok(()) } else { Err(Failure::Job(None)) }
    }
}

fn print(report: &Report) -> Result<(), Failure> {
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
        (
            total.before_pulsar,
            "record",
            "older than all that Pulsar holds, not compared (see --strict)",
        ),
        (total.gone_from_kafka, "record", "in Pulsar only: compacted or aborted in Kafka"),
        (report.without_origin, "message", "without the origin properties, not compared"),
    ])?;
    let (name, compared) = (&report.name, count(total.compared, "record"));
    output::text(match (total.compared, total.differences()) {
        (_, differences) if total.uncompared > 0 => format!(
            "{name}: {} could not be compared; {} in {compared}",
            count(total.uncompared, "record"),
            count(differences, "difference")
        ),
        (0, _) => {
            format!("{name}: nothing was compared: no committed record is held by both sides")
        }
        (_, 0) => format!("{name}: no difference in {compared}"),
        (_, differences) => format!("{name}: {} in {compared}", count(differences, "difference")),
    })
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
