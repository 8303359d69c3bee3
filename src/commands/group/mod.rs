//! Places a Pulsar subscription where a Kafka group stands.
//!
//! Only a message's origin shows that the group has read it, and another producer's message can lie
//! anywhere. So the whole target is read, and only entries that are read throughout are
//! acknowledged.

mod search;
mod unread;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;

use serde::Serialize;

use self::search::Search;
use self::unread::Unread;
use super::kafka::{Kafka, Standing};
use super::origin::{Tracer, lacking, require_origin};
use super::servers::Servers;
use super::{Error, Result};
use crate::config::Connector;
use crate::kafka::Partition;
use crate::model::{Log, TopicName, TopicPartition};
use crate::observe::progress;
use crate::pulsar::{ServerError, keeping};
use crate::runtime::restored::is_restored_from_target;

#[derive(clap::Args)]
pub struct Request {
    /// The Kafka group whose consumers have been stopped
    #[arg(long)]
    pub group: String,
    /// The Pulsar subscription that they will use
    #[arg(long)]
    pub subscription: String,
    /// Move the subscription if it exists, forgetting what it has acknowledged
    #[arg(long, alias = "force")]
    pub move_existing: bool,
    /// Go on though Pulsar lacks records that the group has not read
    #[arg(long)]
    pub allow_missing: bool,
    /// A topic of the group that another file copies, or that stays in Kafka. May be repeated
    #[arg(long, value_name = "KAFKA_TOPIC")]
    pub ignore_topic: Vec<String>,
    /// Find the place without creating or moving the subscription
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct GroupReport {
    pub group: String,
    pub subscription: String,
    pub dry_run: bool,
    /// Records that the group has not read. From an open transaction on, offsets are counted.
    pub unread: u64,
    /// Records that it has read, in one batch with some that it has not.
    pub seen_again: u64,
    /// Unread records that the bridge has passed, and that Pulsar does not hold.
    pub missing: u64,
    /// Unread records that are bad or too large, and are not in the target.
    pub bad: u64,
    pub without_origin: u64,
    pub messages_searched: u64,
    /// Topics that the group reads, and of which the subscription gets nothing.
    pub uncovered_topics: BTreeSet<String>,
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

pub fn migrate(connector: &Connector, request: &Request) -> Result<GroupReport> {
    require_origin(connector, "migrate-group")?;
    let Request { group, subscription, dry_run, .. } = request;
    if *group == connector.source.group_id {
        let message = format!(
            "{group} is the connector's own group. Give that of the consumers which are moving"
        );
        return Err(Error::Usage(message));
    }
    if subscription == keeping::SUBSCRIPTION {
        return Err(Error::Usage(format!(
            "the connector keeps messages by a subscription named {subscription}, and moves it on. \
             Choose another name"
        )));
    }
    let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
    kafka.refuse_members(group, "Stop its consumers first")?;
    let stands = kafka.committed(group)?;
    let targets = targets_read(connector, &kafka, &stands)?;
    if targets.is_empty() {
        return Err(
            format!("group {group} has no offsets in the topics of {}", connector.name).into()
        );
    }
    let is_uncovered = |topic: &&String| {
        !connector.source.topics.includes(topic) && !request.ignore_topic.contains(topic)
    };
    let mut report = GroupReport {
        group: group.clone(),
        subscription: subscription.clone(),
        dry_run: *dry_run,
        uncovered_topics: stands.keys().map(|at| &at.topic).filter(is_uncovered).cloned().collect(),
        ..GroupReport::default()
    };

    let logs = kafka.logs_of(stands.keys().map(|at| at.topic.clone()).collect())?;
    let migration = Migration { connector, request, kafka, servers, stands, logs };
    migration.refuse_ahead(targets.values().flatten())?;
    let mut plans = Vec::new();
    for (target, partitions) in &targets {
        plans.extend(migration.plan(target, partitions, &mut report)?);
    }
    for (Search { topic, placement, seen, .. }, existed) in plans {
        if !dry_run {
            migration.servers.pulsar.place(&topic, subscription, &placement, existed)?;
        }
        // Another file copies these to the same target.
        report.uncovered_topics.retain(|topic| !seen.topics.contains(topic));
        report.partitions.push(PartitionReport {
            topic: topic.to_string(),
            after: placement.through.map(|position| position.to_string()),
            seen_again: seen.again,
            existed,
        });
    }
    Ok(report)
}

/// The targets whose Kafka topics the group has offsets in, and all that is copied to each.
fn targets_read(
    connector: &Connector,
    kafka: &Kafka,
    stands: &HashMap<TopicPartition, i64>,
) -> Result<BTreeMap<TopicName, Vec<Partition>>> {
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    for standing in kafka.standings()? {
        targets.entry(connector.target_of(&standing.at.topic)?).or_default().push(standing);
    }
    targets.retain(|_, standings| standings.iter().any(|it| stands.contains_key(&it.at)));
    let sound = |Standing { partition, problem, .. }| match partition {
        Some(partition) if problem.is_none() => Ok(partition),
        _ => Err(Error::Failed(problem.unwrap_or_default())),
    };
    let checked = |(target, standings): (_, Vec<_>)| {
        Ok((target, standings.into_iter().map(sound).collect::<Result<_>>()?))
    };
    targets.into_iter().map(checked).collect()
}

struct Migration<'a> {
    connector: &'a Connector,
    request: &'a Request,
    kafka: Kafka<'a>,
    servers: Servers,
    /// The moving group's offsets.
    stands: HashMap<TopicPartition, i64>,
    /// Of every topic that it has offsets in.
    logs: Vec<(TopicPartition, Log)>,
}

impl Migration<'_> {
    /// Looks for records, as transaction markers alone can put a group ahead.
    fn refuse_ahead<'p>(&self, partitions: impl Iterator<Item = &'p Partition>) -> Result<()> {
        let refusal = |at: &TopicPartition, bridge: i64| {
            Error::Failed(format!(
                "group {} is ahead of the bridge in {at}: it is at offset {}, and the bridge at \
                 {bridge}. Let the bridge catch up first",
                self.request.group, self.stands[at]
            ))
        };
        let mut ranges = Vec::new();
        for Partition { at, resume, stable_end, end, .. } in partitions {
            let Some(&stand) = self.stands.get(at) else { continue };
            // A group that reads uncommitted records gets past an open transaction.
            if stand > *stable_end.max(resume) && stand <= *end {
                return Err(refusal(at, *resume));
            }
            ranges.push((at.clone(), *resume..stand.min(*stable_end)));
        }
        self.kafka.scan(&ranges, |index, record| match &ranges[index] {
            _ if is_restored_from_target(self.connector, record) => Ok(ControlFlow::Continue(())),
            (at, range) => Err(refusal(at, range.start)),
        })
    }

    /// Each partition's search, and whether the subscription exists there.
    fn plan(
        &self,
        target: &TopicName,
        partitions: &[Partition],
        report: &mut GroupReport,
    ) -> Result<Vec<(Search, bool)>> {
        let Self { connector, kafka, servers, stands, .. } = self;
        let topics = servers.partitions(target)?;
        let existing: Vec<_> =
            topics.iter().map(|it| self.check_subscription(it)).collect::<Result<_>>()?;
        let is_other = |at: &TopicPartition| partitions.iter().all(|it| it.at.topic != at.topic);
        let others: Vec<_> = self.logs.iter().filter(|(at, _)| is_other(at)).cloned().collect();
        let mut unread = Unread::read(connector, kafka, servers, partitions, &others, stands)?;
        let sought = unread.sought();

        // The bridge's offsets were taken first, so Pulsar by now has all that they cover.
        let traceable = partitions.iter().map(|it| &it.at).chain(others.iter().map(|(at, _)| at));
        let tracer = Tracer::new(connector, traceable.enumerate());
        let progress = progress::bar("reading Pulsar", Some(0));
        let search = |topic| Search::run(&servers.pulsar, topic, &tracer, &mut unread, &progress);
        let searches: Vec<_> = topics.into_iter().map(search).collect::<Result<_>>()?;
        if let Some(first_ms) = searches.iter().filter_map(|it| it.seen.first_native_ms).min() {
            unread.find_originals(first_ms);
        }

        let sum = |count: fn(&Search) -> u64| searches.iter().map(count).sum::<u64>();
        let (messages, without_origin) =
            (sum(|it| it.seen.messages), sum(|it| it.seen.without_origin));
        report.bad += unread.bad();
        report.unread += sought - unread.bad() + unread.held_back;
        report.seen_again += sum(|it| it.seen.again);
        report.messages_searched += messages;
        report.without_origin += without_origin;
        let has_copied = partitions.iter().any(|it| it.resume > it.start);
        if has_copied && without_origin > 0 && without_origin == messages {
            return Err(
                format!("no place can be found in {target}: {}", lacking(without_origin)).into()
            );
        }
        report.missing += self.check_missing(target, partitions, &unread, without_origin)?;
        Ok(searches.into_iter().zip(existing).collect())
    }

    fn check_subscription(&self, topic: &TopicName) -> Result<bool> {
        let Request { subscription, move_existing, .. } = self.request;
        if !self.servers.pulsar.has_subscription(topic, subscription)? {
            return Ok(false);
        }
        let hint = match move_existing.then(|| self.servers.pulsar.ensure_idle(topic, subscription))
        {
            None => "Pass --move-existing to move it",
            Some(Err(error)) if error.code() == Some(ServerError::ConsumerBusy) => {
                "Stop its consumers first"
            }
            Some(outcome) => return Ok(outcome.map(|()| true)?),
        };
        Err(format!("subscription {subscription} already exists on {topic}. {hint}").into())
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
