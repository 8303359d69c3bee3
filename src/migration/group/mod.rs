//! Places a Pulsar subscription where a Kafka group stands.
//!
//! No order of offsets holds across a Pulsar partition, so a bisection could pass over a record.
//! Instead Kafka says which records the group has yet to read, and Pulsar is read backwards from
//! its end, in steps that double, until every one of them has been seen.

mod search;
mod unread;

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use serde::Serialize;

use self::search::Search;
use self::unread::Unread;
use super::kafka::Kafka;
use super::origin::{Tracer, lacking, require_origin};
use super::servers::Servers;
use super::{Error, Result};
use crate::config::Connector;
use crate::kafka::{Partition, TopicPartition};
use crate::observe::progress;
use crate::pulsar::{ServerError, TopicName};

/// How long a running bridge is given to commit what Kafka holds, which shortens the search.
const BRIDGE_PATIENCE: Duration = Duration::from_secs(10);

pub struct Request {
    pub group: String,
    pub subscription: String,
    pub move_existing: bool,
    pub allow_missing: bool,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub group: String,
    pub subscription: String,
    pub dry_run: bool,
    /// Records that the group has not read.
    pub unread: u64,
    /// Records that it has read, in one batch with some that it has not.
    pub seen_again: u64,
    /// Unread records that the bridge has passed, and that Pulsar does not hold.
    pub missing: u64,
    /// Unread records that are bad or too large, and are not in the target.
    pub bad: u64,
    pub without_origin: u64,
    pub messages_searched: u64,
    pub partitions: Vec<PartitionReport>,
}

#[derive(Serialize)]
pub struct PartitionReport {
    pub topic: String,
    /// The entry after which the subscription starts. `None`: it starts at the earliest.
    pub after: Option<String>,
    pub seen_again: u64,
    pub existed: bool,
}

pub fn migrate(connector: &Connector, request: &Request) -> Result<Report> {
    require_origin(connector, "migrate-group")?;
    let Request { group, subscription, dry_run, .. } = request;
    if *group == connector.source.group_id {
        let message = format!(
            "{group} is the connector's own group. Give that of the consumers which are moving"
        );
        return Err(Error::Usage(message));
    }
    let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
    kafka.refuse_members(group, "Stop its consumers first")?;
    let stands = kafka.committed(group)?;
    let mut targets = kafka.partitions_by_target()?;
    targets.retain(|_, partitions| partitions.iter().any(|it| stands.contains_key(&it.at)));
    if targets.is_empty() {
        return Err(
            format!("group {group} has no offsets in the topics of {}", connector.name).into()
        );
    }

    let others =
        stands.keys().map(|at| &at.topic).filter(|topic| !connector.source.topics.includes(topic));
    for topic in others.collect::<BTreeSet<_>>() {
        tracing::warn!(
            "group {group} also reads topic {topic}, which {} does not copy",
            connector.name
        );
    }

    let migration = Migration { connector, request, kafka, servers, stands };
    let (group, subscription) = (group.clone(), subscription.clone());
    let mut report = Report { group, subscription, dry_run: *dry_run, ..Report::default() };
    let mut plans = Vec::new();
    for (target, partitions) in &targets {
        migration.refuse_ahead(partitions)?;
        plans.extend(migration.plan(target, &mut report)?);
    }
    for (search, existed) in plans {
        let placement = search.placement();
        if !dry_run {
            migration.servers.pulsar.place(
                &search.topic,
                &request.subscription,
                &placement,
                existed,
            )?;
        }
        report.partitions.push(PartitionReport {
            topic: search.topic.to_string(),
            after: placement.through.map(|position| position.to_string()),
            seen_again: search.seen.again,
            existed,
        });
    }
    Ok(report)
}

struct Migration<'a> {
    connector: &'a Connector,
    request: &'a Request,
    kafka: Kafka<'a>,
    servers: Servers,
    /// The moving group's offsets.
    stands: HashMap<TopicPartition, i64>,
}

impl Migration<'_> {
    /// Looks for records, as transaction markers alone can put a group ahead.
    fn refuse_ahead(&self, partitions: &[Partition]) -> Result<()> {
        let ahead = |it: &Partition| Some((it.at.clone(), it.resume..*self.stands.get(&it.at)?));
        let ranges: Vec<_> = partitions.iter().filter_map(ahead).collect();
        self.kafka.scan(&ranges, |index, _| -> Result<ControlFlow<()>> {
            let (at, range) = &ranges[index];
            Err(Error::Failed(format!(
                "group {} is ahead of the bridge in {at}: it is at offset {}, and the bridge at {}. \
                 Let the bridge catch up first",
                self.request.group, range.end, range.start
            )))
        })
    }

    /// Each partition's finished search, and whether the subscription exists there.
    fn plan(&self, target: &TopicName, report: &mut Report) -> Result<Vec<(Search, bool)>> {
        let topics = self.servers.partitions(target)?;
        let existing: Vec<_> =
            topics.iter().map(|it| self.check_subscription(it)).collect::<Result<_>>()?;
        // Pulsar's ends are taken before Kafka's, so `unread` covers every record before them.
        let searches = topics.into_iter().map(|topic| Search::new(&self.servers.pulsar, topic));
        let mut searches: Vec<_> = searches.collect::<Result<_>>()?;
        let partitions = self.settled_partitions(target)?;
        let others = self.other_partitions(&partitions)?;
        let Self { connector, kafka, servers, stands, .. } = self;
        let mut unread = Unread::read(connector, kafka, servers, &partitions, &others, stands)?;
        let sought = unread.sought();

        let traceable = [partitions.as_slice(), &others].concat();
        let tracer = Tracer::new(connector, &traceable);
        let progress = progress::bar("searching Pulsar", Some(sought));
        let mut has_stepped = true;
        while std::mem::take(&mut has_stepped) {
            let all_found = unread.all_found();
            for search in searches.iter_mut().filter(|it| !it.is_done(all_found)) {
                search.step_back(&tracer, &mut unread, &progress)?;
                has_stepped = true;
            }
        }

        let sum = |count: fn(&Search) -> u64| searches.iter().map(count).sum::<u64>();
        let without_origin = sum(|it| it.seen.without_origin);
        report.bad += unread.bad();
        report.unread += sought - unread.bad();
        report.seen_again += sum(|it| it.seen.again);
        report.messages_searched += sum(|it| it.seen.messages);
        report.without_origin += without_origin;
        if without_origin > 0 && without_origin == sum(|it| it.seen.messages) {
            return Err(
                format!("no place can be found in {target}: {}", lacking(without_origin)).into()
            );
        }
        report.missing += self.check_missing(target, &partitions, &unread, without_origin)?;
        Ok(searches.into_iter().zip(existing).collect())
    }

    /// Those of the group's topics that this file does not copy to the target of `ours`.
    fn other_partitions(&self, ours: &[Partition]) -> Result<Vec<Partition>> {
        let mut topics: BTreeSet<_> = self.stands.keys().map(|at| &at.topic).collect();
        for partition in ours {
            topics.remove(&partition.at.topic);
        }
        self.kafka.partitions_named(topics.into_iter().cloned().collect())
    }

    fn check_subscription(&self, topic: &TopicName) -> Result<bool> {
        let Request { subscription, move_existing, .. } = self.request;
        if !self.servers.pulsar.has_subscription(topic, subscription)? {
            return Ok(false);
        }
        let cure = match move_existing.then(|| self.servers.pulsar.ensure_idle(topic, subscription))
        {
            None => "Pass --move-existing to move it",
            Some(Err(error)) if error.code() == Some(ServerError::ConsumerBusy) => {
                "Stop its consumers first"
            }
            Some(outcome) => return Ok(outcome.map(|()| true)?),
        };
        Err(format!("subscription {subscription} already exists on {topic}. {cure}").into())
    }

    /// The target's partitions as they end now, with the bridge's offsets a little later.
    fn settled_partitions(&self, target: &TopicName) -> Result<Vec<Partition>> {
        let mut partitions = self.kafka.partitions_by_target()?.remove(target).unwrap_or_default();
        let (group, started) = (&self.connector.source.group_id, Instant::now());
        while partitions.iter().any(|it| it.resume < it.end)
            && started.elapsed() < BRIDGE_PATIENCE
            && self.kafka.members(group)? > 0
        {
            std::thread::sleep(Duration::from_millis(250));
            let committed = self.kafka.committed(group)?;
            for partition in &mut partitions {
                partition.resume = committed.get(&partition.at).map_or(partition.resume, |it| *it);
            }
        }
        Ok(partitions)
    }

    fn check_missing(
        &self,
        target: &TopicName,
        partitions: &[Partition],
        unread: &Unread,
        without_origin: u64,
    ) -> Result<u64> {
        let mut missing = unread.missing(partitions);
        let Some((at, offset)) = missing.next() else { return Ok(0) };
        let count = 1 + missing.count() as u64;
        if self.request.allow_missing {
            return Ok(count);
        }
        let unknown = if without_origin > 0 {
            format!(", and {}", lacking(without_origin))
        } else {
            String::new()
        };
        Err(Error::Failed(format!(
            "{target} does not hold {count} of the records that group {} has yet to read, from {at} \
             offset {offset}{unknown}. Let the group read past them in Kafka, copy them again with \
             `offsets`, or pass --allow-missing to go on without them",
            self.request.group
        )))
    }
}
