//! Whether the connectors' topics can do without Kafka. It changes nothing.
//!
//! The copy is verified between two looks at Kafka's ends. If they are the same, all that Kafka
//! holds has been verified.

mod obstacle;

use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::Serialize;
use tracing::info;

pub use self::obstacle::{Kind, Obstacle, Words};
use super::kafka::Kafka;
use super::readers::{self, GroupStatus, Subscriptions};
use super::servers::Servers;
use super::verify::{self, Scope, Tally, VerifyReport};
use super::{Outages, Result, letters, status, time_text};
use crate::config::Connector;
use crate::kafka::{self, OffsetRange, Reader};
use crate::model::TopicPartition;
use crate::runtime::echo::Echo;

#[derive(clap::Args)]
pub struct Request {
    /// How long nothing may be written
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub quiet_for: humantime::Duration,
    /// A group that need not have stopped or moved. May be repeated
    #[arg(long, value_name = "GROUP")]
    pub ignore_group: Vec<String>,
    #[command(flatten)]
    pub subscriptions: Subscriptions,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Serialize)]
pub struct CutoverReport {
    pub ok: bool,
    pub time: String,
    pub quiet_seconds: u64,
    pub topics: usize,
    pub obstacles: Vec<Obstacle>,
    pub groups: Vec<GroupStatus>,
    pub ignored_groups: Vec<String>,
    pub verified: Vec<VerifyReport>,
}

type Ends = HashMap<TopicPartition, i64>;

/// One cause is said once, whichever connectors have it.
#[derive(Default)]
struct Findings {
    by_topic: BTreeMap<Kind, BTreeMap<String, u64>>,
    failures: Vec<(Kind, String)>,
}

impl Findings {
    fn add(&mut self, kind: Kind, topic: &str, amount: u64) {
        if amount > 0 {
            *self.by_topic.entry(kind).or_default().entry(topic.into()).or_default() += amount;
        }
    }

    /// Whatever could not be asked keeps the gate shut.
    fn unless_failed<T>(&mut self, answer: Result<T>) -> Option<T> {
        answer.map_err(|error| self.failures.push((Kind::Unknown, error.to_string()))).ok()
    }

    fn see_report(&mut self, report: &VerifyReport) {
        self.failures.extend(report.problems.iter().map(|it| (Kind::Offsets, it.clone())));
        let mut is_explained = report.ok || !report.problems.is_empty();
        for partition in &report.partitions {
            let Tally { uncopied, missing, skipped, dead_letters, uncompared, .. } =
                partition.tally;
            for (kind, amount) in [
                (Kind::Uncopied, uncopied),
                (Kind::Missing, missing),
                (Kind::Differences, partition.tally.differences() - missing + uncompared),
                (Kind::Skipped, skipped),
                (Kind::DeadLetters, dead_letters),
            ] {
                self.add(kind, &partition.topic, amount);
                is_explained |= amount > 0;
            }
        }
        if !is_explained {
            self.failures
                .push((Kind::Unknown, format!("no record of {} could be compared", report.name)));
        }
    }
}

pub fn check(all: &[Connector], request: &Request, words: &Words) -> Result<CutoverReport> {
    let connectors = &Vec::from_iter(all.iter().filter(|it| it.has_chosen()).cloned())[..];
    connectors.iter().filter(|it| it.table.is_none()).try_for_each(verify::check_applies)?;
    let (mut findings, outages) = (Findings::default(), Outages::default());
    let all_ends = |findings: &mut Findings| -> Vec<_> {
        let ask = |it| findings.unless_failed(outages.unless_known(it, || ends(it)));
        connectors.iter().map(ask).collect()
    };
    let (first, began) = (all_ends(&mut findings), Instant::now());
    let mut verified = Vec::new();
    for connector in connectors {
        let report =
            outages.unless_known(connector, || check_copy(connector, request.scope, &mut findings));
        verified.extend(findings.unless_failed(report).flatten());
    }
    let rest = request.quiet_for.saturating_sub(began.elapsed());
    if !rest.is_zero() && first.iter().any(Option::is_some) {
        info!(
            "watching for writes for {}",
            humantime::format_duration(Duration::from_secs(rest.as_secs() + 1))
        );
        std::thread::sleep(rest);
    }
    let quiet_seconds = began.elapsed().as_secs();
    let (mut groups, mut ignored_groups) = (Vec::new(), Vec::new());
    if findings.failures.iter().all(|(kind, _)| *kind != Kind::Unknown) {
        let found = findings.unless_failed(readers::groups(all, &request.subscriptions));
        (ignored_groups, groups) =
            found.into_iter().flatten().partition(|it| request.ignore_group.contains(&it.group));
        if findings.unless_failed(readers::find_subscriptions(connectors, &mut groups)).is_none() {
            groups.clear();
        }
    }
    let last = all_ends(&mut findings);
    let mut grown = HashMap::new();
    for (connector, (first, last)) in connectors.iter().zip(first.iter().zip(&last)) {
        let both = first.as_ref().zip(last.as_ref());
        grown.extend(
            both.and_then(|ends| findings.unless_failed(writes(connector, ends)))
                .into_iter()
                .flatten(),
        );
    }
    grown.iter().for_each(|(at, amount)| findings.add(Kind::Writes, &at.topic, *amount));

    let failures = findings.failures.into_iter().sorted().dedup();
    let mut obstacles =
        Vec::from_iter(failures.map(|(kind, message)| words.of_failure(kind, message)));
    for (kind, amounts) in findings.by_topic {
        obstacles.push(words.of_records(
            kind,
            amounts.values().sum(),
            amounts.into_keys().collect(),
        ));
    }
    obstacles.extend(groups.iter().filter_map(|it| words.of_group(it)));
    obstacles.sort_by_key(|it| it.kind);
    Ok(CutoverReport {
        ok: obstacles.is_empty(),
        time: time_text(jiff::Timestamp::now().as_millisecond()),
        quiet_seconds,
        topics: last.iter().flatten().flat_map(|it| it.keys()).map(|at| &at.topic).unique().count(),
        obstacles,
        groups,
        ignored_groups: ignored_groups.into_iter().map(|it| it.group).collect(),
        verified,
    })
}

fn ends(connector: &Connector) -> Result<Ends> {
    Ok(Kafka::of(connector)?.partitions()?.into_iter().map(|it| (it.at, it.end)).collect())
}

/// How much each partition has grown, less what the connector's mirror wrote.
fn writes(
    connector: &Connector,
    (first, last): (&Ends, &Ends),
) -> Result<Vec<(TopicPartition, u64)>> {
    let ranges = last.iter().map(|(at, end)| (at.clone(), *first.get(at).unwrap_or(&0)..*end));
    let is_mirrored = |(at, range): &(TopicPartition, Range<i64>)| {
        connector.is_mirrored(&at.topic) && !range.is_empty()
    };
    let (mirrored, others): (Vec<_>, Vec<_>) = ranges.partition(is_mirrored);
    let mut counts = vec![0; mirrored.len()];
    if !mirrored.is_empty() {
        // A producer's open transaction is a write too.
        let reader = connector
            .source
            .consumer(0)?
            .sibling(8 << 20, &[("isolation.level", "read_uncommitted")])?;
        let ranges =
            Vec::from_iter(mirrored.iter().map(|(at, it)| OffsetRange::new(at, it.start, it.end)));
        Reader::open(&reader, &ranges)?.read_all(|found| {
            counts[found.range] +=
                u64::from(!matches!(Echo::of(connector, &found.record), Some(Echo::Mirrored(_))));
            Ok::<_, kafka::Error>(ControlFlow::Continue(()))
        })?;
    }
    let others = others.into_iter().map(|(at, range)| (at, range.end.abs_diff(range.start)));
    Ok(mirrored
        .into_iter()
        .map(|(at, _)| at)
        .zip(counts)
        .chain(others)
        .filter(|(_, count)| *count > 0)
        .collect())
}

/// A table cannot be verified, so it must have no lag and no open letter.
fn check_copy(
    connector: &Connector,
    scope: Scope,
    findings: &mut Findings,
) -> Result<Option<VerifyReport>> {
    // With nothing to compare, Pulsar would not be asked at all.
    Servers::of(connector)?.pulsar.max_message_bytes()?;
    let report = match connector.table {
        None => Some(verify::verify(connector, verify::Request::strict(scope))?),
        Some(_) => None,
    };
    match &report {
        Some(report) => findings.see_report(report),
        None => {
            let status = status::look(connector, &Kafka::of(connector)?)?;
            findings.failures.extend(status.errors().map(|it| (Kind::Offsets, it.clone())));
            for partition in &status.partitions {
                findings.add(
                    Kind::Uncopied,
                    &partition.topic,
                    partition.lag.unwrap_or(0).unsigned_abs(),
                );
            }
        }
    }
    // `verify --since` does not count older letters, but they are open all the same.
    if report.is_none() || scope.since.is_some() {
        let open =
            letters::handle(std::slice::from_ref(connector), None, &letters::Request::default())?;
        let counted = |it: &letters::Letter| {
            let is_in = |range: &verify::PartitionReport| {
                (&range.topic, range.partition) == (&it.record.topic, it.record.partition)
                    && it.record.offset >= range.from
            };
            report.iter().flat_map(|it| &it.partitions).any(is_in)
        };
        open.iter()
            .filter(|it| !counted(it))
            .for_each(|it| findings.add(Kind::DeadLetters, &it.record.topic, 1));
    }
    Ok(report)
}
