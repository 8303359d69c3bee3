//! One connector's letters in one dead-letter topic.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::closed::{Closed, Closer, Decision};
use super::{Letter, Request};
use crate::commands::kafka::Kafka;
use crate::commands::late::{Fate, LateCopy, Outcome};
use crate::commands::servers::Servers;
use crate::commands::{RecordId, Result, time_text};
use crate::config::Connector;
use crate::convert::message::{OwnedRecord, property};
use crate::model::{Header, Record, Timestamp, TimestampKind, TopicName};
use crate::pulsar::keeping::SUBSCRIPTION;
use crate::pulsar::reader::{Placement, ReadOptions, Stored};

const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct LetterTopic<'a> {
    pub connector: &'a Connector,
    name: TopicName,
    partitions: Vec<TopicName>,
    pub closed: Closed,
    /// A record that was copied twice has two letters, which count as one.
    pub open: BTreeMap<RecordId, Letter>,
}

impl<'a> LetterTopic<'a> {
    pub fn read(connector: &'a Connector, servers: &Servers, name: TopicName) -> Result<Self> {
        let partitions = servers.pulsar.partitions(&name)?.unwrap_or_default();
        let closed = Closed::read(connector, servers, &name)?;
        let mut topic = Self { connector, name, partitions, closed, open: BTreeMap::new() };
        let mut open = BTreeMap::new();
        servers.each_message(&topic.partitions, |message, publish_time_ms| {
            if let Some(record) = topic.letter_in(message)
                && connector.is_chosen(&record.topic)
                && topic.closed.decision_on(&record).is_none()
            {
                let published = time_text(publish_time_ms.cast_signed());
                open.insert(
                    record.clone(),
                    Letter::new(connector, record, &message.properties, published),
                );
            }
            Ok(())
        })?;
        topic.open = open;
        Ok(topic)
    }

    /// Other files may write their letters here too.
    fn letter_in(&self, message: &Stored) -> Option<RecordId> {
        message.properties.iter().find(|(name, _)| *name == property::ERROR)?;
        let record = RecordId::of_copy(message, None)?;
        let is_ours = self.connector.inputs().includes(&record.topic)
            && self.connector.dead_letter_topic_of(&record.topic).ok()?.as_ref()
                == Some(&self.name);
        is_ours.then_some(record)
    }

    /// Sends or drops the letters in `open`, and gives each its fate.
    pub fn close(
        &mut self,
        servers: &Servers,
        decision: Decision,
        request: &Request,
    ) -> Result<()> {
        let mut closer = None;
        if !request.dry_run && !self.open.is_empty() {
            closer = Some(Closer::open(self.connector, servers, &self.name)?);
            // Another command may have had its turn first.
            self.closed = Closed::read(self.connector, servers, &self.name)?;
            self.open.retain(|record, _| self.closed.decision_on(record).is_none());
        }
        let mut by_target = BTreeMap::<_, Vec<_>>::new();
        for record in self.open.keys() {
            by_target
                .entry(self.connector.target_of(&record.topic)?)
                .or_default()
                .push(record.clone());
        }
        for (target, mut records) in by_target {
            let outcomes = match decision {
                Decision::Sent => self.retry(servers, &target, &records, request)?,
                Decision::Dropped => {
                    let dropped = |record| Outcome { record, fate: Fate::Dropped, bad: None };
                    records.iter().cloned().map(dropped).collect()
                }
            };
            for Outcome { record, fate, bad } in outcomes {
                self.open.entry(record).and_modify(|letter| letter.meet(fate, bad));
            }
            records.retain(|record| self.open[record].is_closed());
            closer.iter_mut().try_for_each(|closer| closer.close(&records, decision))?;
        }
        // Also with none open, as a run that was killed may have come only this far.
        if !request.dry_run && (closer.is_some() || !self.closed.is_empty()) {
            self.partitions.iter().try_for_each(|partition| self.let_go(servers, partition))?;
        }
        Ok(())
    }

    fn retry(
        &self,
        servers: &Servers,
        target: &TopicName,
        records: &[RecordId],
        &Request { allow_stale, dry_run, .. }: &Request,
    ) -> Result<Vec<Outcome>> {
        let (connector, kafka) = (self.connector, &Kafka::of(self.connector)?);
        let (uncommitted, records) = split_uncommitted(connector, kafka, records)?;
        let mut kinds = HashMap::new();
        for topic in records.iter().map(|it| &it.topic).dedup() {
            let is_needed = connector.settings_of(topic).metadata.timestamp_type;
            let settings = if is_needed { kafka.topic_settings(topic)? } else { None };
            kinds.insert(
                topic,
                settings.map_or(TimestampKind::CreateTime, |it| it.timestamp_kind()),
            );
        }
        let each_record = |visit: &mut dyn FnMut(&Record) -> Result<()>| {
            let mut due = HashSet::<_>::from_iter(records.iter().copied());
            servers.each_message(&self.partitions, |message, _| match self.letter_in(message) {
                Some(id) if due.remove(&id) => show_record((&id, kinds[&id.topic]), message, visit),
                _ => Ok(()),
            })?;
            let gone = |id| format!("Pulsar deleted the letter of {id} while it was being retried");
            due.iter().next().map_or(Ok(()), |id| Err(gone(id).into()))
        };
        let copy =
            LateCopy { connector, kafka, servers, target, command: "retry", allow_stale, dry_run };
        let left = |record: &RecordId| Outcome {
            record: record.clone(),
            fate: Fate::Uncommitted,
            bad: None,
        };
        Ok(copy.run(&each_record)?.into_iter().chain(uncommitted.into_iter().map(left)).collect())
    }

    /// Acknowledges the entries that hold only closed letters, so that Pulsar may delete them.
    fn let_go(&self, servers: &Servers, partition: &TopicName) -> Result<()> {
        if !servers.pulsar.has_subscription(partition, SUBSCRIPTION)? {
            return Ok(());
        }
        let is_closed = |message: &Stored| {
            self.letter_in(message).is_some_and(|record| {
                self.closed.decision_on(&record).is_some()
                    || self.open.get(&record).is_some_and(Letter::is_closed)
            })
        };
        let mut reader = servers.pulsar.read(partition, ReadOptions::default())?;
        let mut placement = Placement::default();
        while let Some(entry) = reader.next()? {
            placement.push(entry.position, entry.content.heads().iter().all(is_closed));
        }
        drop(reader);
        // The decisions are stored, and the next retry or drop comes here again.
        if let Err(error) = servers.pulsar.place(partition, SUBSCRIPTION, &placement, false) {
            tracing::warn!("Pulsar keeps the closed letters of {partition} for now: {error}");
        }
        Ok(())
    }
}

/// Those that the connector will read again, as after a crash, and the rest. A running one is given
/// the time of a few commits.
fn split_uncommitted<'r>(
    connector: &Connector,
    kafka: &Kafka,
    records: &'r [RecordId],
) -> Result<(Vec<&'r RecordId>, Vec<&'r RecordId>)> {
    let (group, began) = (&connector.source.group_id, Instant::now());
    let logs = kafka.logs_of(records.iter().map(|it| &it.topic).dedup().cloned().collect())?;
    loop {
        let committed = kafka.committed(group)?;
        let ahead = logs.iter().filter_map(|(at, log)| {
            Some(((&at.topic, at.partition), *committed.get(at)?..log.end))
        });
        let ahead: HashMap<_, _> = ahead.collect();
        let is_ahead = |it: &&RecordId| {
            ahead.get(&(&it.topic, it.partition)).is_some_and(|range| range.contains(&it.offset))
        };
        let split: (Vec<_>, Vec<_>) = records.iter().partition(is_ahead);
        if split.0.is_empty() || began.elapsed() > COMMIT_TIMEOUT || kafka.members(group)? == 0 {
            return Ok(split);
        }
        std::thread::sleep(COMMIT_TIMEOUT / 20);
    }
}

/// A letter does not say of which `kind` its timestamp is.
fn show_record(
    (id, kind): (&RecordId, TimestampKind),
    letter: &Stored,
    visit: &mut dyn FnMut(&Record) -> Result<()>,
) -> Result<()> {
    let record = OwnedRecord::of_letter(&letter.message(None));
    let OwnedRecord { key, value, headers, timestamp_ms } =
        record.map_err(|why| format!("the letter of {id} cannot be read: {why}"))?;
    let headers = headers.iter().map(|(name, value)| Header { name, value: value.as_deref() });
    visit(&Record {
        topic: &id.topic,
        partition: id.partition,
        offset: id.offset,
        timestamp: timestamp_ms.map(|unix_ms| Timestamp { unix_ms, kind }),
        key: key.as_deref(),
        value: value.as_deref(),
        headers: &Vec::from_iter(headers),
    })
}
