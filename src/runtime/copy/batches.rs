//! Messages into batches, and batches into frames, under one budget of bytes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use slotmap::SecondaryMap;

use super::events::{Post, Task};
use super::framer::{Framed, Framer, Frames};
use super::read_back::Rights;
use super::target::Target;
use crate::bridge::{
    self, Delivery, Interrupted, Load, PartitionId, ProducerId, Side, Slot, TargetId,
};
use crate::config::Connector;
use crate::convert::format;
use crate::model::{BadRecord, Batching, Message, Schema, TopicName};
use crate::pulsar::Producer;
use crate::pulsar::reader::Session;
use crate::runtime::fault::{Fault, Verdict, judge};
use crate::wire::frame::Frame;
use crate::wire::{Batch, Routing, SchemaVersion, Single};

/// More in flight buys no speed, even over a distance.
const LARGEST_BUDGET: usize = 8 << 20;
/// A batch is full at this size, unless the file says otherwise.
const FULL_BYTES: usize = 512 << 10;
const FULL_MESSAGES: usize = 2000;
const SHORT_FRAMES_AHEAD: usize = 8;

pub struct Batches {
    pub delivery: Delivery<Frame>,
    pub targets: Vec<Target>,
    pub opening: SecondaryMap<ProducerId, (TargetId, Task)>,
    pub outlets: SecondaryMap<ProducerId, Outlet>,
    /// Messages that were left out because Pulsar has them, since this was last reported.
    pub replayed: u64,
    pub read_back: Rights,
    routing: Routing,
    batching: Option<Batching>,
    chunking: bool,
    is_compression_chosen: bool,
    framer: Framer,
    /// Batches by the time they began. Some have been sealed since.
    begun: VecDeque<(Instant, ProducerId)>,
    unsealed: Load,
    budget: Load,
}

/// An open producer and its unsealed batch.
pub struct Outlet {
    pub target: TargetId,
    pub producer: Producer,
    /// When the first record of each frame without a receipt was read.
    pub sealed: VecDeque<Instant>,
    pub frames_sent: usize,
    /// When the broker last answered, or was first asked.
    pub heard: Instant,
    batch: Batch,
    began: Option<Instant>,
    /// The batch is old enough, and is sealed once the frames ahead of it have their receipts.
    is_waiting: bool,
    /// The batch holds only the latest message below the mark. See [`Slot::is_below_mark`].
    holds_probe: bool,
    schema: Option<Arc<Schema>>,
    version: Option<SchemaVersion>,
}

/// Where a record's messages come from and go to.
#[derive(Clone, Copy)]
pub struct Way {
    pub partition: PartitionId,
    pub kafka_partition: i32,
    pub side: Side,
    pub target: TargetId,
}

/// Why a message cannot be taken yet.
pub enum Blocked {
    Wait,
    /// The target has not said which version this schema is.
    Schema(TargetId, Arc<Schema>),
}

impl Outlet {
    pub fn new(target: TargetId, producer: Producer) -> Self {
        Self {
            target,
            producer,
            sealed: VecDeque::new(),
            frames_sent: 0,
            heard: Instant::now(),
            batch: Batch::default(),
            began: None,
            is_waiting: false,
            holds_probe: false,
            schema: None,
            version: None,
        }
    }

    fn load(&self) -> Load {
        Load { messages: self.batch.messages(), bytes: self.batch.bytes() }
    }
}

impl Batches {
    pub fn new(connector: &Connector, memory: usize, post: Post, session: Session) -> Self {
        let Connector { guarantee, formats, table, producer, routing, .. } = connector;
        let settings = bridge::Settings {
            guarantee: *guarantee,
            splits_records: table.is_some() || formats.delimiter_of(format::Side::Value).is_some(),
            pins_partition_count: table.is_some(),
            peeks: table.is_some() || formats.fixed_schema().is_none(),
            seed: uuid::Uuid::new_v4().as_u64_pair().1,
        };
        Self {
            delivery: Delivery::new(settings),
            targets: Vec::new(),
            opening: SecondaryMap::new(),
            outlets: SecondaryMap::new(),
            replayed: 0,
            read_back: Rights::new(session, post.clone()),
            is_compression_chosen: producer.is_compression_chosen,
            routing: *routing,
            batching: producer.batching,
            chunking: producer.chunking,
            framer: Framer::new(producer.compression, post),
            begun: VecDeque::new(),
            unsealed: Load::default(),
            budget: Load {
                messages: producer.max_pending_messages.unwrap_or(usize::MAX).max(1),
                bytes: (memory / 4).clamp(1, LARGEST_BUDGET),
            },
        }
    }

    /// Asked before each message, whatever its size, so one larger than the budget still passes.
    #[inline]
    pub fn is_full(&self) -> bool {
        let sealed = self.delivery.load();
        sealed.bytes + self.unsealed.bytes >= self.budget.bytes
            || sealed.messages + self.unsealed.messages >= self.budget.messages
    }

    /// Whether the target can take the message as it is meant.
    #[inline(always)]
    pub fn check(&mut self, way: Way, message: &Message<'_>) -> Result<(), Verdict> {
        let target = &self.targets[way.target.0];
        if target.traits.is_compacted
            && way.side == Side::Target
            && message.payload.is_some_and(<[u8]>::is_empty)
            && message.key.text().is_some()
        {
            return Err(empty_value(&target.topic));
        }
        // The broker acknowledges a message a little over its limit, and Java consumers then skip it.
        let limit = target.frame_room();
        if Batch::frame_size_bound(0, message) <= limit {
            return Ok(());
        }
        self.check_compressed_size(way, message, limit)
    }

    #[cold]
    fn check_compressed_size(
        &mut self,
        way: Way,
        message: &Message<'_>,
        limit: usize,
    ) -> Result<(), Verdict> {
        let is_plain = self.is_plain(way.target);
        let single = Single::new(message, self.framer.compressor(is_plain));
        let may_chunk = self.chunking || way.side == Side::DeadLetters;
        let target = &self.targets[way.target.0];
        if single.size() <= limit || may_chunk && single.chunk_capacity(limit).is_some() {
            return Ok(());
        }
        let limit = (!target.has_refused()).then_some(limit);
        Err(judge(Fault::TooLarge { bytes: single.size(), limit, topic: &target.topic, may_chunk }))
    }

    /// Takes message `index` of the admitted record, which has passed [`Self::check`].
    #[inline]
    pub fn add(&mut self, way: Way, message: &Message<'_>, index: usize) -> Result<(), Blocked> {
        let count = self.delivery.pulsar_partitions(way.partition);
        let pulsar_partition = self.routing.partition_of(message.key, way.kafka_partition, count);
        let slot = self.delivery.slot(way.partition, pulsar_partition, index);
        let Some(slot) = slot.map_err(|Interrupted| Blocked::Wait)? else { return Ok(()) };
        let id = slot.producer;
        let outlet = &self.outlets[id];
        let is_same_schema = match message.schema {
            Some(schema) => outlet.schema.as_ref().is_some_and(|it| Arc::ptr_eq(it, schema)),
            // A tombstone keeps the version last used.
            None => outlet.schema.is_none() || message.payload.is_none(),
        };
        if !is_same_schema {
            self.change_schema(way, id, message.schema)?;
        }
        if self.outlets[id].holds_probe {
            self.discard_batch(id);
        }

        let target = &self.targets[way.target.0];
        let Batching { max_bytes, max_messages, key_based, .. } = self.batching.unwrap_or_default();
        let is_keyed = key_based.unwrap_or(target.traits.has_key_shared);
        let most_bytes = target.batch_room().min(max_bytes.unwrap_or(usize::MAX));
        let batch = &self.outlets[id].batch;
        let size_with = |bytes| Batch::frame_size_bound(bytes, message);
        let mut room = most_bytes.min(max_bytes.unwrap_or(FULL_BYTES));
        if size_with(batch.bytes()) > room && self.must_grow(id) {
            room = most_bytes;
        }
        if batch.messages() > 0 {
            if is_keyed && !batch.is_all_of(message.key) {
                self.seal(id);
                self.see_short_frame(way, id);
            } else if size_with(batch.bytes()) > room {
                self.seal(id);
            }
        }
        self.delivery.fill(&slot);
        self.replayed += u64::from(slot.is_below_mark);
        if self.batching.is_none() && !slot.is_below_mark {
            self.seal_alone(&slot, message);
            self.see_short_frame(way, id);
            return Ok(());
        }
        if size_with(0) > room {
            self.seal_alone(&slot, message);
            return Ok(());
        }

        let outlet = &mut self.outlets[id];
        if outlet.began.is_none() {
            self.begun.push_back((*outlet.began.insert(Instant::now()), id));
        }
        let bytes_before = outlet.batch.bytes();
        outlet.batch.push(message, slot.sequence_id);
        outlet.holds_probe = slot.is_below_mark;
        self.unsealed.bytes += outlet.batch.bytes() - bytes_before;
        self.unsealed.messages += 1;
        if !slot.is_below_mark
            && outlet.batch.messages() >= max_messages.unwrap_or(FULL_MESSAGES)
            && (max_messages.is_some() || !self.must_grow(id))
        {
            self.seal(id);
        }
        Ok(())
    }

    /// Where a lane has one frame in flight, a full batch is sealed only to be the next. Any later
    /// one fills on, so frames grow with the round trip.
    #[inline]
    fn must_grow(&self, id: ProducerId) -> bool {
        self.delivery.frames_ahead(id) > 1
    }

    /// A frame has ended for another reason than its size or age. Where such frames pile up,
    /// growing cannot make up for the round trip.
    #[inline]
    fn see_short_frame(&mut self, way: Way, id: ProducerId) {
        let is_piling_up = self.delivery.frames_ahead(id) > SHORT_FRAMES_AHEAD;
        if way.side == Side::Target
            && (is_piling_up || self.delivery.is_pipelined(way.partition))
            && self.read_back.may_read(way.target, &self.targets[way.target.0])
        {
            self.delivery.pipeline(way.partition);
        }
    }

    /// A receipt has come, which a batch that is old enough may have been waiting for.
    pub fn seal_if_waiting(&mut self, id: ProducerId) {
        let Some(outlet) = self.outlets.get(id).filter(|outlet| outlet.is_waiting) else { return };
        let is_full = outlet.batch.bytes() >= FULL_BYTES;
        if self.delivery.frames_ahead(id) <= usize::from(is_full) {
            self.seal(id);
        }
    }

    /// A frame names one schema version for all that is in it.
    #[cold]
    fn change_schema(
        &mut self,
        way: Way,
        id: ProducerId,
        schema: Option<&Arc<Schema>>,
    ) -> Result<(), Blocked> {
        let target = self.outlets[id].target;
        let version_of = |schema: &Arc<Schema>| {
            let version = self.targets[target.0].version_of(schema).cloned();
            version.ok_or_else(|| Blocked::Schema(target, schema.clone()))
        };
        let version = schema.map(version_of).transpose()?;
        if version != self.outlets[id].version && !self.outlets[id].holds_probe {
            self.seal(id);
            self.see_short_frame(way, id);
        }
        let outlet = &mut self.outlets[id];
        (outlet.schema, outlet.version) = (schema.cloned(), version);
        Ok(())
    }

    fn discard_batch(&mut self, id: ProducerId) {
        let outlet = &mut self.outlets[id];
        self.unsealed -= outlet.load();
        outlet.batch.clear();
        outlet.holds_probe = false;
    }

    /// For a message too large for a batch, and for all when batching is off.
    fn seal_alone(&mut self, slot: &Slot, message: &Message<'_>) {
        let is_plain = self.is_plain(self.outlets[slot.producer].target);
        let outlet = &mut self.outlets[slot.producer];
        let target = &self.targets[outlet.target.0];
        let envelope = outlet.producer.envelope(outlet.version.as_ref());
        let single = Single::new(message, self.framer.compressor(is_plain));
        let capacity = [target.batch_room(), target.frame_room()]
            .into_iter()
            .find_map(|room| single.chunk_capacity(room));
        let mut frames = match capacity.filter(|_| single.size() > target.frame_room()) {
            Some(capacity) => {
                single.into_chunks(envelope, capacity, |is_last| slot.chunk_sequence_id(is_last))
            }
            None => vec![single.into_frame(envelope, slot.sequence_id)],
        };
        if slot.is_below_mark {
            // The broker checks only a last chunk against its mark, and would store the others.
            frames.drain(..frames.len() - 1);
        }
        let began = outlet.began.take().unwrap_or_else(Instant::now);
        outlet.is_waiting = false;
        outlet.sealed.extend(frames.iter().map(|_| began));
        self.delivery.seal(slot.producer, frames.iter().map(|frame| frame.size).sum());
        if let Some(frames) = self.framer.in_turn(slot.producer, frames.into()) {
            self.queue(slot.producer, frames);
        }
    }

    pub fn seal(&mut self, id: ProducerId) {
        // With many producers, buffers kept for reuse would hold more than the budget.
        let kept_bytes = self.budget.bytes / 2 / self.outlets.len().max(1);
        let Some(outlet) = self.outlets.get(id).filter(|it| it.batch.messages() > 0) else {
            return;
        };
        let is_plain = self.is_plain(outlet.target);
        let outlet = &mut self.outlets[id];
        self.unsealed -= outlet.load();
        self.delivery.seal(id, outlet.batch.bytes());
        let envelope = outlet.producer.envelope(outlet.version.as_ref());
        let frames = self.framer.frame(id, &mut outlet.batch, envelope, is_plain);
        outlet.batch.release_buffer_over(kept_bytes);
        (outlet.holds_probe, outlet.is_waiting) = (false, false);
        outlet.sealed.push_back(outlet.began.take().unwrap_or_else(Instant::now));
        if let Some(frames) = frames {
            self.queue(id, frames);
        }
    }

    fn is_plain(&self, target: TargetId) -> bool {
        self.targets[target.0].traits.forbids_compression && !self.is_compression_chosen
    }

    pub fn framed(&mut self, framed: Framed) {
        let (id, in_order) = self.framer.come_back(framed);
        in_order.for_each(|frames| self.queue(id, frames));
    }

    fn queue(&mut self, id: ProducerId, frames: Frames) {
        let is_chunk = frames.len() > 1;
        let tracked = |body: Frame| {
            let Frame { size, lowest_sequence_id, .. } = body;
            bridge::Frame { size, lowest_sequence_id, is_chunk, body }
        };
        self.delivery.framed(id, frames.into_iter().map(tracked));
    }

    /// Seals batches that are old enough, or all if no record is on its way and they outweigh what
    /// is in flight: so a trickle seldom waits, and frames grow with the load. Returns when the
    /// next will be due.
    pub fn seal_due(&mut self, is_stalled: bool) -> Option<Instant> {
        let max_delay = self.batching.unwrap_or_default().max_delay;
        let is_idle = is_stalled && self.unsealed.bytes > self.delivery.load().bytes;
        let now = Instant::now();
        while let Some(&(began, id)) = self.begun.front() {
            if self.outlets.get(id).is_some_and(|outlet| outlet.began == Some(began)) {
                if !is_idle && now < began + max_delay {
                    return Some(began + max_delay);
                }
                match self.delivery.frames_ahead(id) {
                    0 => self.seal(id),
                    _ => self.outlets[id].is_waiting = true,
                }
            }
            self.begun.pop_front();
        }
        None
    }

    pub fn close(&mut self, id: ProducerId) {
        self.opening.remove(id);
        if let Some(outlet) = self.outlets.remove(id) {
            self.unsealed -= outlet.load();
        }
    }
}

#[cold]
fn empty_value(topic: &TopicName) -> Verdict {
    let cause = format!(
        "its value is empty, and compaction of {topic} would take it for a tombstone and delete its \
         key. Write a null value to delete a key, or use a target that is not compacted"
    );
    Verdict::Bad(BadRecord::new("empty_value", cause))
}
