//! Sets a Kafka group's offsets to where a subscription stands.
//!
//! An offset can only say that all before it is read. So each goes to the first record whose message
//! the subscription still owes, and what was acknowledged beyond that comes again.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::Serialize;

use super::{Request, await_stop, check_names};
use crate::commands::kafka::{Kafka, Standing, retrying};
use crate::commands::offsets::Move;
use crate::commands::origin::{Traced, Tracer, is_native, lacking};
use crate::commands::servers::Servers;
use crate::commands::{Error, Result};
use crate::config::Connector;
use crate::kafka::{Partition, StandaloneConsumer};
use crate::model::text::some_of;
use crate::model::{Committed, TopicName, TopicPartition};
use crate::pulsar::ServerError;
use crate::pulsar::reader::{Backlog, ReadOptions};
use crate::runtime::restored::published_to_target;

#[derive(Default, Serialize)]
pub struct ReverseReport {
    pub group: String,
    pub subscription: String,
    pub dry_run: bool,
    /// Messages that the subscription has not acknowledged.
    pub unacknowledged: u64,
    /// Those of them that were published to Pulsar directly.
    pub native: u64,
    /// Those of them whose records Kafka has deleted.
    pub missing: u64,
    pub partitions: Vec<Move>,
}

/// Every subscription is read before the first offset is set.
pub fn move_back(
    connectors: &[Connector],
    group: &str,
    request: &Request,
) -> Result<ReverseReport> {
    let subscription = request.subscription.as_deref().unwrap_or(group);
    check_names(connectors, (group, subscription), request)?;
    let (group, subscription) = (group.to_owned(), subscription.to_owned());
    let mut report =
        ReverseReport { group, subscription, dry_run: request.dry_run, ..Default::default() };
    // Two files may copy one topic, and the subscription that is further behind counts.
    let mut clusters = BTreeMap::<_, (&Connector, BTreeMap<TopicPartition, i64>)>::new();
    for connector in connectors {
        let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
        await_stop(&kafka, &report.group, request)?;
        let cluster = clusters.entry(connector.source.client.bootstrap_servers());
        let (_, offsets) = cluster.or_insert((connector, BTreeMap::new()));
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        for standing in kafka.standings()? {
            targets.entry(connector.target_of(&standing.at.topic)?).or_default().push(standing);
        }
        for (target, standings) in targets {
            let search = Search { connector, kafka: &kafka, servers: &servers };
            for (at, offset) in search.offsets(&target, standings, &mut report)? {
                offsets.entry(at).and_modify(|it| *it = offset.min(*it)).or_insert(offset);
            }
        }
    }
    report.refuse(connectors, request, clusters.values().all(|(_, offsets)| offsets.is_empty()))?;
    for (connector, offsets) in clusters.into_values() {
        report.commit(connector, offsets)?;
    }
    Ok(report)
}

impl ReverseReport {
    fn refuse(&self, connectors: &[Connector], request: &Request, has_none: bool) -> Result<()> {
        let Self { subscription, missing, .. } = self;
        Err(Error::Failed(if has_none {
            let names = some_of(connectors.iter().map(|it| &it.name));
            format!(
                "no target of {names} has a subscription {subscription}. Name it with --subscription"
            )
        } else if *missing > 0 && !request.allow_missing {
            format!(
                "Kafka has deleted the records of {missing} messages that subscription {subscription} \
                 has not acknowledged. Let its consumers read them, or pass --allow-missing"
            )
        } else {
            return Ok(());
        }))
    }

    fn commit(
        &mut self,
        connector: &Connector,
        offsets: BTreeMap<TopicPartition, i64>,
    ) -> Result<()> {
        let consumer = StandaloneConsumer::new(&connector.source.client, &self.group, 0)?;
        let before = retrying(|| consumer.committed(&self.group))?;
        // The metadata is the group's own, and must not pass for a bridge's.
        let commit = |(at, offset)| (at, Committed { offset, metadata: String::new() });
        let commits = Vec::from_iter(offsets.into_iter().map(commit));
        if !self.dry_run && !commits.is_empty() {
            retrying(|| consumer.commit_with_metadata(&commits))?;
        }
        self.partitions.extend(commits.into_iter().map(|(at, Committed { offset: to, .. })| {
            let from = before.get(&at).map(|it| it.offset);
            Move {
                topic: at.topic,
                partition: at.partition,
                from,
                to,
                change: to - from.unwrap_or(to),
            }
        }));
        Ok(())
    }
}

struct Search<'a> {
    connector: &'a Connector,
    kafka: &'a Kafka<'a>,
    servers: &'a Servers,
}

impl Search<'_> {
    /// None if the target lacks the subscription. `standings` were taken before, so the target has
    /// all that the bridge has committed.
    fn offsets(
        &self,
        target: &TopicName,
        standings: Vec<Standing>,
        report: &mut ReverseReport,
    ) -> Result<Vec<(TopicPartition, i64)>> {
        let backlogs = self.backlogs(target, &report.subscription)?;
        if backlogs.is_empty() {
            return Ok(Vec::new());
        }
        let partitions: Vec<_> =
            standings.into_iter().map(Standing::sound).collect::<Result<_>>()?;
        let tracer = Tracer::new(self.connector, partitions.iter().map(|it| &it.at).enumerate());
        let mut offsets = Vec::from_iter(partitions.iter().map(|it| it.resume));
        let mut first_native_ms = None;
        for (topic, backlog) in backlogs {
            let options = ReadOptions { from: backlog.from, ..ReadOptions::default() };
            let mut reader = self.servers.pulsar.read(&topic, options)?;
            while let Some(entry) = reader.next()? {
                let (heads, counts) = (
                    entry.content.heads().iter().enumerate(),
                    u64::from(entry.content.begins_its_messages()),
                );
                for (_, head) in heads.filter(|(index, _)| backlog.owes(entry.position, *index)) {
                    report.unacknowledged += counts;
                    match tracer.trace(&head.properties) {
                        Traced::Ours { partition, offset, .. } => {
                            let start = partitions[partition].start;
                            report.missing += counts * u64::from(offset < start);
                            offsets[partition] = offsets[partition].min(offset.max(start));
                        }
                        Traced::NoOrigin if is_native(&head.properties) => {
                            report.native += counts;
                            first_native_ms =
                                first_native_ms.into_iter().chain([entry.publish_time_ms]).min();
                        }
                        Traced::NoOrigin => {
                            return Err(format!(
                                "no place can be found in {target}: {}",
                                lacking(1)
                            )
                            .into());
                        }
                        Traced::Foreign => {}
                    }
                }
            }
        }
        if let Some(first_native_ms) = first_native_ms {
            self.go_back_to_restored(&partitions, first_native_ms, &mut offsets)?;
        }
        Ok(partitions.into_iter().map(|it| it.at).zip(offsets).collect())
    }

    /// A partition that lacks the subscription while others have it has acknowledged nothing.
    fn backlogs(
        &self,
        target: &TopicName,
        subscription: &str,
    ) -> Result<Vec<(TopicName, Backlog)>> {
        let (pulsar, mut all, mut has_any) = (&self.servers.pulsar, Vec::new(), false);
        for topic in pulsar.partitions(target)?.unwrap_or_default() {
            let exists = pulsar.has_subscription(&topic, subscription)?;
            has_any |= exists;
            let backlog = match exists.then(|| pulsar.backlog(&topic, subscription)) {
                Some(Err(error)) if error.code() == Some(ServerError::ConsumerBusy) => {
                    return Err(format!(
                        "subscription {subscription} has consumers on {topic}. Stop them first"
                    )
                    .into());
                }
                backlog => backlog.transpose()?.unwrap_or_else(Backlog::whole),
            };
            all.push((topic, backlog));
        }
        Ok(if has_any { all } else { Vec::new() })
    }

    /// The bridge passes over what `restore --native` wrote, so its offsets may lie beyond the
    /// records of native messages that are still owed.
    fn go_back_to_restored(
        &self,
        partitions: &[Partition],
        first_ms: u64,
        offsets: &mut [i64],
    ) -> Result<()> {
        let before = |(it, offset): (&Partition, &i64)| {
            (it.at.clone(), it.start..it.stable_end.min(*offset))
        };
        let ranges = Vec::from_iter(partitions.iter().zip(&*offsets).map(before));
        self.kafka.scan(&ranges, |index, record| {
            if published_to_target(self.connector, record)
                .is_none_or(|published| published < first_ms)
            {
                return Ok(ControlFlow::Continue(()));
            }
            offsets[index] = record.offset;
            Ok(ControlFlow::Break(()))
        })
    }
}
