//! The part of a group's move that one connector's topics make up. It changes nothing.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use super::search::Search;
use super::unread::Unread;
use super::{GroupReport, Request};
use crate::commands::kafka::{Kafka, Standing};
use crate::commands::origin::{Tracer, lacking};
use crate::commands::servers::Servers;
use crate::commands::{Error, Result};
use crate::config::Connector;
use crate::kafka::Partition;
use crate::model::text::flag_word;
use crate::model::{Log, TopicName, TopicPartition};
use crate::observe::progress;
use crate::pulsar::ServerError;
use crate::pulsar::reader::Position;
use crate::runtime::echo::Echo;

pub struct Migration<'a> {
    pub connector: &'a Connector,
    group: &'a str,
    request: &'a Request,
    pub kafka: Kafka<'a>,
    pub servers: Servers,
    /// The moving group's offsets, in any topic.
    pub stands: HashMap<TopicPartition, i64>,
    /// The targets to subscribe, and all that is copied to each.
    pub targets: BTreeMap<TopicName, Vec<Partition>>,
    /// The Kafka topics of the other targets.
    pub passed_over: Vec<String>,
}

/// What is to be done in one Pulsar partition.
pub struct Plan {
    pub search: Search,
    pub existed: bool,
}

impl<'a> Migration<'a> {
    pub fn new(connector: &'a Connector, group: &'a str, request: &'a Request) -> Result<Self> {
        let (kafka, servers) = (Kafka::of(connector)?, Servers::of(connector)?);
        let (stands, targets, passed_over) = Default::default();
        Ok(Self { connector, group, request, kafka, servers, stands, targets, passed_over })
    }

    pub fn see_group(&mut self) -> Result<()> {
        self.stands = self.kafka.committed(self.group)?;
        Ok(())
    }

    pub fn see_bridge(&mut self) -> Result<()> {
        let targets = self.kafka.standings_by_target()?;
        let is_wanted = |Standing { at, .. }: &Standing| {
            self.stands.contains_key(at) || self.request.subscribe.contains(&at.topic)
        };
        let (targets, others): (Vec<_>, Vec<_>) =
            targets.into_iter().partition(|(_, standings)| standings.iter().any(is_wanted));
        self.passed_over = others.into_iter().flat_map(|it| it.1).map(|it| it.at.topic).collect();
        let checked = |(target, standings): (_, Vec<_>)| {
            Ok((target, standings.into_iter().map(Standing::sound).collect::<Result<_>>()?))
        };
        self.targets = targets.into_iter().map(checked).collect::<Result<_>>()?;
        Ok(())
    }

    /// A partition in which the group has read a record that the bridge has not passed. It looks
    /// for records, as transaction markers alone can put a group ahead.
    pub fn ahead(&self) -> Result<Option<&Partition>> {
        let (mut partitions, mut ranges) = (Vec::new(), Vec::new());
        for partition @ Partition { at, resume, stable_end, end, .. } in
            self.targets.values().flatten()
        {
            let Some(&stand) = self.stands.get(at) else { continue };
            // A group that reads uncommitted records gets past an open transaction.
            if stand > *stable_end.max(resume) && stand <= *end {
                return Ok(Some(partition));
            }
            partitions.push(partition);
            ranges.push((at.clone(), *resume..stand.min(*stable_end)));
        }
        let mut ahead = None;
        self.kafka.scan(&ranges, |index, record| {
            if Echo::is_passed_over(self.connector, record) {
                return Ok(ControlFlow::Continue(()));
            }
            ahead = Some(partitions[index]);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(ahead)
    }

    pub fn plans(&self, report: &mut GroupReport) -> Result<Vec<Plan>> {
        let logs = self.kafka.logs_of(self.stands.keys().map(|at| at.topic.clone()).collect())?;
        let mut plans = Vec::new();
        for (target, partitions) in &self.targets {
            let topics = self.servers.partitions(target)?;
            let existing = |topic| self.existing(topic, &report.subscription);
            let existing: Vec<_> = topics.iter().map(existing).collect::<Result<_>>()?;
            let searches = self.search((target, topics), partitions, &logs, report)?;
            for (search, done) in searches.into_iter().zip(existing) {
                // One that starts there already is from a run that was repeated. It is still placed
                // anew, as it may have acknowledged later messages that the group has not read.
                let is_in_place =
                    done.flatten().is_some_and(|it| search.placement.starts_after(it));
                if done.is_some() && !is_in_place && !self.request.move_existing {
                    return Err(self.exists(&report.subscription, &search.topic, "To move it"));
                }
                plans.push(Plan { search, existed: done.is_some() });
            }
        }
        Ok(plans)
    }

    /// `logs` are of every topic that the group has offsets in.
    fn search(
        &self,
        (target, topics): (&TopicName, Vec<TopicName>),
        partitions: &[Partition],
        logs: &[(TopicPartition, Log)],
        report: &mut GroupReport,
    ) -> Result<Vec<Search>> {
        let Self { connector, kafka, servers, stands, .. } = self;
        let is_other = |at: &TopicPartition| partitions.iter().all(|it| it.at.topic != at.topic);
        let others: Vec<_> = logs.iter().filter(|(at, _)| is_other(at)).cloned().collect();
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
        report.messages_searched += messages;
        // A mirror knows them by their ids.
        let is_mirrored = partitions.iter().any(|it| connector.is_mirrored(&it.at.topic));
        let without_origin = if is_mirrored { 0 } else { without_origin };
        report.without_origin += without_origin;
        let has_copied = partitions.iter().any(|it| it.resume > it.start);
        if has_copied && without_origin > 0 && without_origin == messages {
            return Err(
                format!("no place can be found in {target}: {}", lacking(without_origin)).into()
            );
        }
        report.missing += self.check_missing(target, partitions, &unread, without_origin)?;
        Ok(searches)
    }

    /// If the subscription exists, which it must do idly: what it has behind it.
    fn existing(&self, topic: &TopicName, subscription: &str) -> Result<Option<Option<Position>>> {
        if !self.servers.pulsar.has_subscription(topic, subscription)? {
            return Ok(None);
        }
        match self.servers.pulsar.idle_at(topic, subscription) {
            Err(error) if error.code() == Some(ServerError::ConsumerBusy) => {
                Err(self.exists(subscription, topic, "Stop its consumers first. To move it then"))
            }
            done => Ok(Some(done?)),
        }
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
             offset {offset}{unknown}. Let the group read past them in Kafka, copy them with \
             `verify --repair`, or pass --allow-missing to go on without them",
            self.group
        )))
    }

    fn exists(&self, subscription: &str, topic: &TopicName, lead: &str) -> Error {
        Error::Failed(format!(
            "subscription {subscription} already exists on {topic}. {lead}, and forget what it has \
             acknowledged, pass {} --move-existing",
            flag_word("--group", self.group)
        ))
    }
}
