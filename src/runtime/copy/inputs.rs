//! The Kafka partitions that a worker holds, and what reads their records.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use slotmap::SecondaryMap;

use super::held::Held;
use super::lag::Motion;
use crate::bridge::{Assignment, PartitionId, TargetId};
use crate::config::Connector;
use crate::convert::message::Converter;
use crate::kafka::Item;
use crate::model::{Cursor, Position, Streak, TopicPartition};
use crate::registry::Registry;
use crate::table::Outbox;

pub struct Inputs {
    connector: Arc<Connector>,
    registry: Option<Registry>,
    pub by_id: SecondaryMap<PartitionId, Input>,
    by_place: HashMap<TopicPartition, PartitionId>,
    /// Records come in runs of one partition.
    recent: Option<PartitionId>,
    /// One a topic.
    pub readers: Vec<Reader>,
    reader_of: HashMap<String, usize>,
    /// Partitions whose [`Input::wanted`] may be set.
    pub to_steer: Vec<PartitionId>,
}

pub struct Input {
    pub at: TopicPartition,
    pub assignment: Assignment,
    pub reader: usize,
    pub is_paused: bool,
    /// What librdkafka has yet to be told. Until it is, what it delivers is stale.
    pub wanted: Option<Steer>,
    /// Whether Kafka has answered since the last seek.
    pub has_read: bool,
    pub steered_at: Instant,
    /// The bridge moves it, and deals with a truncation.
    pub cursor: Cursor,
    /// Whether an earlier owner's commit says that the target has had messages.
    pub was_target_written: bool,
    pub motion: Motion,
    /// Its topic was missing at the last metadata refresh.
    pub is_gone: bool,
    /// Records below this offset are being read again, and are in the metrics already.
    pub counted_until: i64,
    pub streak: Streak,
    pub held: Option<Held>,
}

#[derive(Clone, Copy, Debug)]
pub enum Steer {
    Pause,
    Read(Position),
}

pub enum Reader {
    Records(Box<Converter>),
    Outbox(Outbox),
}

impl Inputs {
    pub fn new(connector: &Arc<Connector>, registry: Option<Registry>) -> Self {
        Self {
            connector: connector.clone(),
            registry,
            by_id: SecondaryMap::new(),
            by_place: HashMap::new(),
            recent: None,
            readers: Vec::new(),
            reader_of: HashMap::new(),
            to_steer: Vec::new(),
        }
    }

    pub fn insert(&mut self, id: PartitionId, at: TopicPartition, assignment: Assignment) {
        let reader = *self.reader_of.entry(at.topic.clone()).or_insert_with(|| {
            self.readers.push(match &self.connector.table {
                Some(plan) => Reader::Outbox(Outbox::new(plan.owner_id())),
                None => Reader::Records(
                    self.connector.converter(self.registry.as_ref(), &at.topic).into(),
                ),
            });
            self.readers.len() - 1
        });
        self.by_place.insert(at.clone(), id);
        let input = Input {
            at,
            assignment,
            reader,
            is_paused: true,
            wanted: None,
            has_read: false,
            steered_at: Instant::now(),
            cursor: Cursor::default(),
            was_target_written: false,
            motion: Motion::default(),
            is_gone: false,
            counted_until: 0,
            streak: Streak::default(),
            held: None,
        };
        self.by_id.insert(id, input);
    }

    pub fn remove(&mut self, id: PartitionId) -> Option<Input> {
        let input = self.by_id.remove(id)?;
        self.by_place.remove(&input.at);
        Some(input)
    }

    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.by_id.keys()
    }

    /// Those whose records, or dead letters, go to `target`.
    pub fn writing(&self, target: TargetId) -> impl Iterator<Item = PartitionId> {
        let writes = move |it: Assignment| it.target == target || it.dead_letters == Some(target);
        self.by_id.iter().filter(move |(_, input)| writes(input.assignment)).map(|(id, _)| id)
    }

    pub fn topic_of(&self, id: PartitionId) -> Option<&str> {
        Some(&self.by_id.get(id)?.at.topic)
    }

    pub fn id_of(&self, at: &TopicPartition) -> Option<PartitionId> {
        self.by_place.get(at).copied()
    }

    pub fn steer(&mut self, id: PartitionId, steer: Steer) {
        if let Some(input) = self.by_id.get_mut(id) {
            (input.wanted, input.has_read) = (Some(steer), false);
            input.steered_at = Instant::now();
            self.to_steer.push(id);
        }
    }

    /// The item's partition, unless the item is stale.
    #[inline]
    pub fn reading(&mut self, item: &Item) -> Option<PartitionId> {
        let is_recent = |id: &PartitionId| self.by_id.get(*id).is_some_and(|it| item.is_of(&it.at));
        self.recent = self.recent.filter(is_recent).or_else(|| self.id_of(&item.topic_partition()));
        self.recent.filter(|id| !self.by_id[*id].is_paused && self.by_id[*id].wanted.is_none())
    }
}
