//! Compares what Kafka holds with what Pulsar holds.
//!
//! Partitions interleave freely on both sides, so the two cannot be read in step. Each side is read
//! once and boiled down to a small [`Trace`] a message. The traces are sorted through a temporary
//! file, which brings those of one record together to be checked.

mod compare;
mod gather;
mod repair;
mod sink;
mod sorter;
mod trace;
mod uncopied;

use std::time::Duration;

use jiff::Timestamp;
use roaring::RoaringTreemap;
use serde::Serialize;

pub use self::compare::{Difference, Fault, Tally};
use self::gather::Gatherer;
pub use self::repair::{Example, Repair};
pub use self::sink::{check_applies_to_sink, verify_sink};
use self::trace::Trace;
use self::uncopied::{Ends, Uncopied};
use super::kafka::Kafka;
use super::origin::require_origin;
use super::servers::Servers;
use super::{Place, Result, parse_time, time_text};
use crate::config::Connector;
use crate::kafka::{Partition, StandaloneConsumer};
use crate::model::Start;
use crate::observe::progress;
use crate::pulsar::settings::PulsarSettings;

/// How much further back than `--since` Pulsar is read, for clocks that differ. If that does not
/// find every record, the next is tried, and at last the whole topic.
const CLOCK_MARGINS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(15 * 60)];

/// Which records must be in Pulsar.
#[derive(Clone, Copy, clap::Args)]
pub struct Scope {
    /// Check each partition from its first record of this timestamp, such as 2026-03-01T09:30:00Z or "15m ago"
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    pub since: Option<i64>,
    /// Do not count as missing the records that are older than all that Pulsar holds
    #[arg(long)]
    pub allow_expired: bool,
}

/// A time to come would leave nothing to check, and so pass.
fn past_time(text: &str) -> Result<i64, String> {
    let (time, latest) = (parse_time(text)?, Timestamp::now().as_millisecond() + 60_000);
    if time <= latest {
        Ok(time)
    } else {
        Err("that is in the future. Without a zone, a time is in UTC".into())
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Request {
    /// Also fail on open dead letters, skipped records, and those before a start at `latest`
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub scope: Scope,
    /// Copy what is missing, and verify again
    #[arg(long)]
    pub repair: bool,
    /// Also copy a record whose key has a later record
    #[arg(long, requires = "repair")]
    pub allow_stale: bool,
    /// Say what --repair would copy, and change nothing
    #[arg(long, requires = "repair")]
    pub dry_run: bool,
}

impl Request {
    pub fn strict(scope: Scope) -> Self {
        Self { strict: true, scope, repair: false, allow_stale: false, dry_run: false }
    }
}

/// What was checked, when and by what.
#[derive(Serialize)]
pub struct Audit {
    time: String,
    version: &'static str,
    group: String,
    kafka_cluster_id: Option<String>,
    pulsar_service_url: String,
    since: Option<String>,
    strict: bool,
    allow_expired: bool,
}

impl Audit {
    fn new(
        began: Timestamp,
        (group, kafka, pulsar): (&str, &StandaloneConsumer, &PulsarSettings),
        request: Request,
    ) -> Self {
        Self {
            time: time_text(began.as_millisecond()),
            version: env!("CARGO_PKG_VERSION"),
            group: group.into(),
            kafka_cluster_id: kafka.cluster_id(),
            pulsar_service_url: itertools::join(&pulsar.service, ","),
            since: request.scope.since.map(time_text),
            strict: request.strict,
            allow_expired: request.scope.allow_expired,
        }
    }
}

#[derive(Serialize)]
pub struct VerifyReport {
    pub name: String,
    pub ok: bool,
    #[serde(flatten)]
    pub audit: Audit,
    #[serde(flatten)]
    pub total: Tally,
    /// Of the targets and the dead-letter topics.
    pub messages_read: u64,
    /// Messages in the targets that do not say where they came from.
    pub without_origin: u64,
    /// Partitions that could not be seen, or whose offsets do not tell what has been copied.
    pub problems: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    pub partitions: Vec<PartitionReport>,
}

#[derive(Serialize)]
pub struct PartitionReport {
    pub topic: String,
    pub topic_id: Option<String>,
    pub partition: i32,
    pub target: String,
    /// The first offset compared, and the one after the last.
    pub from: i64,
    pub to: i64,
    #[serde(flatten)]
    pub tally: Tally,
    /// The first few of each kind.
    pub examples: Vec<Difference>,
    #[serde(skip)]
    missing: RoaringTreemap,
}

pub fn check_applies(connector: &Connector) -> Result<()> {
    require_origin(connector, "verify")
}

pub fn verify(connector: &Connector, request: Request) -> Result<VerifyReport> {
    let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
    let job = Job { connector, kafka: &kafka, servers: &servers, request };
    let found = job.verify()?;
    if !request.repair {
        return Ok(found);
    }
    let repair = job.repair(&found)?;
    let has_changed = repair.copied + repair.dead_letters > 0 && !request.dry_run;
    let report = if has_changed { job.verify()? } else { found };
    Ok(VerifyReport { ok: report.ok && repair.overtaken == 0, repair: Some(repair), ..report })
}

#[derive(Clone, Copy)]
struct Job<'a> {
    connector: &'a Connector,
    kafka: &'a Kafka<'a>,
    servers: &'a Servers,
    request: Request,
}

impl Job<'_> {
    fn verify(self) -> Result<VerifyReport> {
        let (Self { connector, kafka, request, .. }, began) = (self, Timestamp::now());
        let standings = kafka.standings()?;
        let ends = Ends::of(&standings);
        let standings = ends.await_connector(connector, kafka, standings)?;
        let problems: Vec<_> = standings.iter().filter_map(|it| it.problem.clone()).collect();
        let mut partitions: Vec<_> = standings.into_iter().filter_map(|it| it.partition).collect();
        // A start at `latest` that is yet to come excuses nothing either.
        for partition in partitions.iter_mut().filter(|it| request.strict && it.committed.is_none())
        {
            partition.resume = partition.start;
        }
        let uncopied = ends.count_uncopied(connector, kafka, &partitions)?;
        if let Some(unix_ms) = request.scope.since {
            let starts = kafka.locate(&partitions, Place::Time { unix_ms })?;
            for (partition, start) in partitions.iter_mut().zip(starts) {
                partition.start = start.min(gather::range(partition).end);
            }
        }

        let mut margins = CLOCK_MARGINS.into_iter();
        loop {
            let read_from = request.scope.since.zip(margins.next());
            let read_from = read_from.map(|(since, margin)| since - margin.as_millis() as i64);
            let blank = |(partition, uncopied): (_, &_)| self.blank(partition, *uncopied);
            let mut reports =
                partitions.iter().zip(&uncopied).map(blank).collect::<Result<Vec<_>>>()?;
            let (messages_read, without_origin) =
                self.compare(&partitions, read_from, &mut reports)?;
            let mut total = Tally::default();
            reports.iter().for_each(|report| total += report.tally);
            if read_from.is_none() || total.missing + total.before_pulsar == 0 {
                return Ok(VerifyReport {
                    name: connector.name.clone(),
                    ok: total.is_ok(request.strict) && problems.is_empty(),
                    audit: Audit::new(
                        began,
                        (&connector.source.group_id, &kafka.consumer, &connector.pulsar),
                        request,
                    ),
                    total,
                    messages_read,
                    without_origin,
                    problems,
                    repair: None,
                    partitions: reports,
                });
            }
        }
    }

    /// Reads Pulsar from the publish time `from_ms`. Returns how many messages that were, and how
    /// many of them have no origin.
    fn compare(
        self,
        partitions: &[Partition],
        from_ms: Option<i64>,
        reports: &mut [PartitionReport],
    ) -> Result<(u64, u64)> {
        let Self { connector, kafka, servers, request: Request { strict, scope, .. } } = self;
        let offsets = partitions.iter().map(gather::range).map(|it| it.end.abs_diff(it.start));
        let progress = progress::bar("verifying", Some(2 * offsets.sum::<u64>()));
        let mut gatherer = Gatherer::new(connector, servers, partitions, &progress, from_ms);
        gatherer.read_pulsar(scope.since.is_none())?;
        let began_later = connector.source.start == Start::Latest && !strict;
        gatherer.read_kafka(kafka, scope.allow_expired || began_later)?;
        let counts = (gatherer.messages_read, gatherer.without_origin);
        compare_all(gatherer.sorted()?, reports).map(|()| counts)
    }

    fn blank(self, partition: &Partition, uncopied: Uncopied) -> Result<PartitionReport> {
        let (Uncopied { records, held_back }, topic) = (uncopied, &partition.at.topic);
        Ok(PartitionReport {
            topic: topic.clone(),
            topic_id: self.kafka.topic_id(topic),
            partition: partition.at.partition,
            target: self.connector.target_of(topic)?.to_string(),
            from: gather::range(partition).end,
            to: gather::range(partition).end,
            tally: Tally { uncopied: records + held_back, held_back, ..Tally::default() },
            examples: Vec::new(),
            missing: RoaringTreemap::new(),
        })
    }
}

fn compare_all(
    traces: impl Iterator<Item = Result<Trace>>,
    reports: &mut [PartitionReport],
) -> Result<()> {
    each_record(traces, |record| {
        let (report, offset) = (&mut reports[record[0].partition as usize], record[0].offset);
        let missing = report.tally.missing;
        compare::compare(record, &mut report.tally, &mut report.examples);
        if report.tally.missing > missing {
            report.missing.insert(offset.cast_unsigned());
        }
        if report.tally.compared + report.tally.uncompared > 0 {
            report.from = report.from.min(offset);
        }
    })
}

/// Shows `visit` all the traces of one record at a time.
fn each_record(
    traces: impl Iterator<Item = Result<Trace>>,
    mut visit: impl FnMut(&[Trace]),
) -> Result<()> {
    let mut record: Vec<Trace> = Vec::new();
    for trace in traces.map(|trace| trace.map(Some)).chain([Ok(None)]) {
        let trace = trace?;
        if let Some(&Trace { partition, offset, .. }) = record.first()
            && trace.is_none_or(|next| (next.partition, next.offset) != (partition, offset))
        {
            visit(&record);
            record.clear();
        }
        record.extend(trace);
    }
    Ok(())
}
