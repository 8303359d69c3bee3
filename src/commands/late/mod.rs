//! Copies records that the bridge has passed, for `verify --repair` and `dead-letters retry`.
//!
//! Nothing is remembered between runs. The target itself shows what a run that was killed has sent,
//! and the producer's name keeps a second run out while this one looks and sends.

mod shape;
mod successors;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use self::shape::Shaper;
use self::successors::Latest;
pub use self::successors::{KeyId, Successors};
use super::kafka::Kafka;
use super::origin::Origin;
use super::servers::Servers;
use super::{Error, RecordId, Result};
use crate::config::Connector;
use crate::model::{BadRecord, Message, Record, RunError, Schema, TopicName};
use crate::pulsar::{self, Writer};

/// Shows its argument the same records each time that it is called, each once.
pub type Records<'a> = &'a dyn Fn(&mut dyn FnMut(&Record) -> Result<()>) -> Result<()>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// The target has it, from now or from before.
    Sent,
    /// It was sent, but Kafka got a later record of its key meanwhile, which may lie before it.
    Overtaken,
    /// Its key has a later record.
    HeldBack,
    /// The connector has not committed it, so would copy it too.
    Uncommitted,
    Bad,
    Dropped,
}

pub struct Outcome {
    pub record: RecordId,
    pub fate: Fate,
    pub bad: Option<BadRecord>,
}

pub struct LateCopy<'a> {
    pub connector: &'a Connector,
    pub kafka: &'a Kafka<'a>,
    pub servers: &'a Servers,
    pub target: &'a TopicName,
    /// The value of the property that marks the copies.
    pub command: &'static str,
    pub allow_stale: bool,
    pub dry_run: bool,
}

#[derive(Default)]
struct Candidate {
    kafka_key: Option<KeyId>,
    message_key: Option<KeyId>,
    /// Those that the target lacks.
    lines: BTreeSet<u32>,
    bad: Option<BadRecord>,
    is_held_back: bool,
}

type Candidates = BTreeMap<RecordId, Candidate>;

pub fn producer_name(connector: &Connector) -> String {
    format!("{}/late", connector.source.group_id)
}

pub fn write_error(error: &pulsar::Error, topic: &TopicName, schema: Option<&Schema>) -> Error {
    let text = RunError::pulsar(error, topic, schema).text;
    Error::Failed(format!("{text}. The command can be run again"))
}

impl LateCopy<'_> {
    pub fn run(&self, records: Records) -> Result<Vec<Outcome>> {
        let Self { connector, servers, target, .. } = *self;
        let topics = servers.partitions(target)?;
        let mut shaper = Shaper::new((connector, servers), target, self.command)?;
        let (mut candidates, opening_schema) = find_candidates(records, &mut shaper)?;
        let mut writer = None;
        if let Some(schema) = opening_schema.filter(|_| !self.dry_run) {
            let opened =
                servers.pulsar.writer(topics.clone(), &producer_name(connector), schema.clone());
            writer = Some(opened.map_err(|error| write_error(&error, target, schema.as_deref()))?);
        }

        // Kafka is read last, so that little can come between that and the sending.
        let in_target = self.read_target(&topics, &mut candidates)?;
        let mut successors = Successors::default();
        let sources = Vec::from_iter(candidates.keys().map(|it| &it.topic).dedup().cloned());
        if !self.allow_stale {
            for (record, candidate) in candidates.iter().filter(|(_, it)| it.is_due()) {
                candidate.kafka_key.inspect(|key| successors.watch(record, *key));
            }
            successors.read(self.kafka, sources.clone())?;
            for (record, it) in candidates.iter_mut().filter(|(_, it)| it.is_due()) {
                it.is_held_back = it.kafka_key.is_some_and(|key| successors.has_later(record, key))
                    || it.message_key.is_some_and(|key| {
                        in_target.has_later(record, key, successors.holds(record))
                    });
            }
        }
        if let Some(mut writer) = writer.filter(|_| candidates.values().any(Candidate::is_due)) {
            records(&mut |record| self.send(record, &mut candidates, &mut shaper, &mut writer))?;
            writer.flush().map_err(|error| write_error(&error, target, None))?;
            successors.read(self.kafka, sources)?;
        }

        let outcome = |(record, it): (RecordId, Candidate)| {
            let fate = match it.kafka_key {
                _ if it.bad.is_some() => Fate::Bad,
                _ if it.is_held_back => Fate::HeldBack,
                Some(key) if it.is_due() && successors.has_later(&record, key) => Fate::Overtaken,
                _ => Fate::Sent,
            };
            Outcome { record, fate, bad: it.bad }
        };
        Ok(candidates.into_iter().map(outcome).collect())
    }

    /// Strikes off the lines that it holds, and follows the keys: it may have later messages that
    /// Kafka has deleted, or never had.
    fn read_target(&self, topics: &[TopicName], candidates: &mut Candidates) -> Result<Latest> {
        let mut latest = Latest::default();
        let Some((first, _)) = candidates.iter().find(|(_, it)| it.is_due()) else {
            return Ok(latest);
        };
        let is_implied = !self.connector.settings_of(&first.topic).metadata.topic;
        let implied_topic = is_implied.then(|| first.topic.clone());
        candidates.values().filter_map(|it| it.message_key).for_each(|key| latest.watch(key));
        self.servers.each_message(topics, |stored, publish_time_ms| {
            let record = RecordId::of_copy(stored, implied_topic.as_deref());
            if let Some(candidate) = record.as_ref().and_then(|it| candidates.get_mut(it)) {
                candidate.lines.remove(&Origin::of(&stored.properties).line.unwrap_or(0));
                // A record's other lines do not come after it.
                if candidate.is_due() {
                    return Ok(());
                }
            }
            if let Some(key) = stored.message(None).key.text() {
                let origin = record.as_ref().map(|it| (&*it.topic, it.partition, it.offset));
                let time = record.as_ref().map_or(publish_time_ms, |it| it.timestamp);
                latest.see(KeyId::of(key), origin, time);
            }
            Ok(())
        })?;
        Ok(latest)
    }

    fn send(
        &self,
        record: &Record,
        candidates: &mut Candidates,
        shaper: &mut Shaper,
        writer: &mut Writer,
    ) -> Result<()> {
        let candidate = candidates.get_mut(&RecordId::of(record)).filter(|it| it.is_due());
        let Some(Candidate { lines, bad, .. }) = candidate else { return Ok(()) };
        let routing = self.connector.settings_of(record.topic).routing;
        let send = |line, message: &Message, codec| {
            let partition =
                routing.partition_of(message.key, record.partition, writer.partitions());
            let sent =
                if lines.contains(&line) { writer.send(partition, message, codec) } else { Ok(()) };
            sent.map_err(|error| write_error(&error, self.target, message.schema.map(|it| &**it)))
        };
        *bad = shaper.shape(record, send)?.err();
        Ok(())
    }
}

impl Candidate {
    fn is_due(&self) -> bool {
        self.bad.is_none() && !self.is_held_back && !self.lines.is_empty()
    }
}

/// Also returns the schema of the first message, if there is a message.
fn find_candidates(
    records: Records,
    shaper: &mut Shaper,
) -> Result<(Candidates, Option<Option<Arc<Schema>>>)> {
    let (mut candidates, mut first_schema) = (Candidates::new(), None);
    records(&mut |record| {
        let mut candidate =
            Candidate { kafka_key: record.key.map(KeyId::of), ..Candidate::default() };
        let shaped = shaper.shape(record, |line, message, _| {
            candidate.lines.insert(line);
            candidate.message_key = message.key.text().map(KeyId::of);
            first_schema.get_or_insert_with(|| message.schema.cloned());
            Ok(())
        });
        candidate.bad = shaped?.err();
        candidates.insert(RecordId::of(record), candidate);
        Ok(())
    })?;
    Ok((candidates, first_schema))
}
