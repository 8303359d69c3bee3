//! Sets a Kafka group's offsets to where a subscription stands.
//!
//! An offset can only say that all before it is read. So each goes to the first record whose message
//! the subscription still owes, and what was acknowledged beyond that comes again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;

use serde::Serialize;

use super::{Request, await_stop, check_names};
use crate::commands::kafka::{Kafka, Standing, retrying};
use crate::commands::mirrored::{MessageSet, mirrored_through};
use crate::commands::offsets::Move;
use crate::commands::origin::{Origin, Traced, Tracer, is_native, lacking};
use crate::commands::servers::Servers;
use crate::commands::{Error, Result};
use crate::config::Connector;
use crate::kafka::{Partition, StandaloneConsumer};
use crate::model::text::some_of;
use crate::model::{Committed, TopicName, TopicPartition};
use crate::pulsar::ServerError;
use crate::pulsar::reader::{Backlog, ReadOptions};
use crate::runtime::echo::Echo;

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
    /// The native ones that neither a mirror nor `restore --native` writes to Kafka.
    pub unrestored: u64,
    /// Unacknowledged messages of Kafka topics that no file copies.
    pub foreign: u64,
    /// Topics that the group reads, and whose offsets were not set.
    pub uncovered_topics: BTreeSet<String>,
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
        let stands = kafka.committed(&report.group)?;
        let is_wanted =
            |topic: &&String| connector.is_chosen(topic) && !request.ignore_topic.contains(topic);
        let read = stands.keys().map(|at| &at.topic);
        report.uncovered_topics.extend(read.filter(is_wanted).cloned());
        let address = || connector.source.client.bootstrap_servers().to_owned();
        let cluster = clusters.entry(kafka.consumer.cluster_id().unwrap_or_else(address));
        let (_, offsets) = cluster.or_insert((connector, BTreeMap::new()));
        for (target, standings) in kafka.standings_by_target()? {
            let search =
                Search { connectors, connector, kafka: &kafka, servers: &servers, stands: &stands };
            for (at, offset) in search.offsets(&target, standings, &mut report)? {
                offsets.entry(at).and_modify(|it| *it = offset.min(*it)).or_insert(offset);
            }
        }
    }
    report.refuse(connectors, request, clusters.values().all(|(_, offsets)| offsets.is_empty()))?;
    for (connector, offsets) in clusters.into_values() {
        report.commit(connector, offsets)?;
    }
    for moved in &report.partitions {
        report.uncovered_topics.remove(&moved.topic);
    }
    Ok(report)
}

impl ReverseReport {
    fn refuse(&self, connectors: &[Connector], request: &Request, has_none: bool) -> Result<()> {
        let Self { subscription, missing, unrestored, foreign, .. } = self;
        Err(Error::Failed(if has_none {
            let names = some_of(connectors.iter().map(|it| &it.name));
            format!(
                "no target of {names} has a subscription {subscription}. Name it with --subscription"
            )
        } else if request.allow_missing {
            return Ok(());
        } else if *unrestored > 0 {
            format!(
                "Kafka lacks {unrestored} messages that were published to Pulsar directly, and that \
                 subscription {subscription} has not acknowledged. Run `restore --native` first, \
                 with the same pulsar.serviceUrl, or pass --allow-missing"
            )
        } else if *foreign > 0 {
            format!(
                "subscription {subscription} has not acknowledged {foreign} messages of Kafka topics \
                 that these files do not copy. Give their files too, or pass --allow-missing"
            )
        } else if *missing > 0 {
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
    connectors: &'a [Connector],
    connector: &'a Connector,
    kafka: &'a Kafka<'a>,
    servers: &'a Servers,
    /// The group's offsets of now.
    stands: &'a HashMap<TopicPartition, i64>,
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
        // Where no subscription held the messages, one that is gone may never have been read.
        let is_held = backlogs.iter().all(|(_, backlog)| backlog.is_some());
        let furthest = |it: &Partition| match is_held {
            true => it.resume,
            false => self.stands.get(&it.at).map_or(0, |it| *it).max(it.start).min(it.resume),
        };
        let mut offsets = Vec::from_iter(partitions.iter().map(furthest));
        let is_mirrored = partitions.iter().any(|it| self.connector.is_mirrored(&it.at.topic));
        let mut natives = Natives::default();
        for (topic, backlog) in backlogs {
            let mirror =
                is_mirrored.then(|| mirrored_through(self.connector, &self.servers.pulsar, &topic));
            let (mirrored, number) = (mirror.transpose()?.flatten(), topic.partition_number());
            let backlog = backlog.unwrap_or_else(Backlog::whole);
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
                            natives.first_ms =
                                natives.first_ms.into_iter().chain([entry.publish_time_ms]).min();
                            let is_to_come =
                                mirrored.is_some_and(|through| entry.position > through);
                            let set =
                                if is_to_come { &mut natives.to_come } else { &mut natives.sought };
                            if entry.content.ends_its_messages() {
                                set.insert((head.id(entry.position), number), None);
                                *natives.sought_at.entry(entry.publish_time_ms).or_default() +=
                                    u64::from(!is_to_come);
                            }
                        }
                        Traced::NoOrigin => {
                            return Err(format!(
                                "no place can be found in {target}: {}",
                                lacking(1)
                            )
                            .into());
                        }
                        Traced::Foreign => {
                            let topic = Origin::of(&head.properties).topic.unwrap_or_default();
                            let is_copied =
                                self.connectors.iter().any(|it| it.source.topics.includes(topic));
                            report.foreign += counts * u64::from(!is_copied);
                        }
                    }
                }
            }
        }
        if natives.first_ms.is_some() {
            report.unrestored += self.go_back_to_natives(&partitions, natives, &mut offsets)?;
        }
        Ok(partitions.into_iter().map(|it| it.at).zip(offsets).collect())
    }

    /// `None` for a partition that lacks the subscription while others have it.
    fn backlogs(
        &self,
        target: &TopicName,
        subscription: &str,
    ) -> Result<Vec<(TopicName, Option<Backlog>)>> {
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
                backlog => backlog.transpose()?,
            };
            all.push((topic, backlog));
        }
        Ok(if has_any { all } else { Vec::new() })
    }

    /// The bridge passes over what a mirror or `restore --native` wrote, so its offsets may lie
    /// beyond the records of native messages that are still owed. Returns how many Kafka lacks.
    fn go_back_to_natives(
        &self,
        partitions: &[Partition],
        mut natives: Natives,
        offsets: &mut [i64],
    ) -> Result<u64> {
        // The mirror has written on since `partitions` were looked at.
        let logs = HashMap::<_, _>::from_iter(
            self.kafka.logs_of(partitions.iter().map(|it| it.at.topic.clone()).collect())?,
        );
        let end = |it: &Partition| logs.get(&it.at).map_or(it.stable_end, |log| log.stable_end);
        let ranges = Vec::from_iter(partitions.iter().map(|it| (it.at.clone(), it.start..end(it))));
        let mut restored = 0;
        self.kafka.scan(&ranges, |index, record| {
            let is_owed = match Echo::of(self.connector, record) {
                Some(Echo::Restored { publish_time_ms })
                    if Some(publish_time_ms) >= natives.first_ms =>
                {
                    // Another may be of a message that has been acknowledged.
                    if let Some(left @ 1..) = natives.sought_at.get_mut(&publish_time_ms) {
                        (*left, restored) = (*left - 1, restored + 1);
                    }
                    true
                }
                Some(Echo::Mirrored(Some(original))) => {
                    natives.sought.remove(original) || natives.to_come.remove(original)
                }
                _ => false,
            };
            if is_owed {
                offsets[index] = offsets[index].min(record.offset);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(natives.sought.len().saturating_sub(restored))
    }
}

/// The owed messages that were published to Pulsar directly.
#[derive(Default)]
struct Natives {
    /// The publish time of the oldest.
    first_ms: Option<u64>,
    /// Those that Kafka must hold by now, and those that a mirror has yet to acknowledge.
    sought: MessageSet,
    to_come: MessageSet,
    /// How many of the sought have each publish time, which is all that a restored record tells.
    sought_at: HashMap<u64, u64>,
}
