//! An admitted record's messages into batches, and when a batch is sealed.

use std::sync::Arc;
use std::time::Instant;

use super::records::Slot;
use super::{Amount, Bridge, Command, Output, PartitionId, ProducerId, TargetId};
use crate::model::{Batching, Message, Messages, Schema};
use crate::wire::{Batch, Single};

/// Why a record was not taken whole. After the first three, it goes on where it stopped.
#[derive(Debug)]
pub enum Refusal {
    Wait,
    Full,
    /// Answer with [`Event::Registered`](super::Event::Registered).
    UnknownSchema(Arc<Schema>),
    /// Compaction would take it for a tombstone.
    EmptyValue,
    /// A topic's own `limit` is not announced, and only known to be lower.
    TooLarge {
        bytes: usize,
        limit: Option<usize>,
        may_chunk: bool,
    },
}

impl Bridge {
    /// Takes the messages of the record that was last admitted. [`Self::advance`] comes next.
    #[inline]
    pub fn offer(
        &mut self,
        id: PartitionId,
        output: Output,
        messages: &mut impl Messages,
    ) -> Result<(), Refusal> {
        let partition = &self.partitions[id];
        let (target, first) = (partition.assignment.target_of(output), partition.messages_taken);
        // A record goes whole or not at all, so sizes are checked before its first message is taken.
        if first == 0 {
            for index in 0..messages.len() {
                self.check(target, &messages.get(index))?;
            }
        }
        if !self.turn_to(id, output) || output == Output::DeadLetters && self.is_full(target) {
            return Err(Refusal::Wait);
        }
        for index in first..messages.len() {
            self.partitions[id].messages_taken = index;
            if index > first && self.is_full(target) {
                return Err(Refusal::Full);
            }
            self.add(id, &messages.get(index), index)?;
        }
        Ok(())
    }

    /// Whether the target can take the message as it is meant.
    #[inline(always)]
    fn check(&mut self, id: TargetId, message: &Message<'_>) -> Result<(), Refusal> {
        let target = &self.targets[id.0];
        if target.traits.is_compacted && message.looks_like_tombstone() {
            return Err(Refusal::EmptyValue);
        }
        // The broker acknowledges a message a little over its limit, and Java consumers then skip
        // it.
        if Batch::frame_size_bound(0, message) <= target.frame_room() {
            return Ok(());
        }
        self.check_compressed_size(id, message)
    }

    #[cold]
    fn check_compressed_size(&mut self, id: TargetId, message: &Message) -> Result<(), Refusal> {
        let target = &self.targets[id.0];
        let single = Single::new(message, self.framer.compressor(target.compression()));
        let (limit, may_chunk) = (target.frame_room(), target.settings.chunking);
        if single.fits(limit, may_chunk) {
            return Ok(());
        }
        let limit = target.refused.is_none().then_some(limit);
        Err(Refusal::TooLarge { bytes: single.size(), limit, may_chunk })
    }

    #[inline]
    fn add(&mut self, from: PartitionId, message: &Message, index: usize) -> Result<(), Refusal> {
        let Some(slot) = self.slot(from, message.key, index)? else { return Ok(()) };
        let id = slot.producer;
        let producer = &self.producers[id];
        let target_id = producer.target;
        let is_same_schema = match message.schema {
            Some(schema) => producer.schema.as_ref().is_some_and(|it| Arc::ptr_eq(it, schema)),
            // A tombstone keeps the version last used.
            None => producer.schema.is_none() || message.payload.is_none(),
        };
        if !is_same_schema {
            self.change_schema(from, id, message.schema)?;
        }
        if self.producers[id].holds_duplicate {
            self.uncount_batch(id);
            self.producers[id].batch.clear();
        }

        let target = &self.targets[target_id.0];
        let batching = target.settings.batching;
        let Batching { max_bytes, max_messages, key_based, .. } = batching.unwrap_or_default();
        let is_keyed = key_based.unwrap_or(target.traits.has_key_shared);
        let most_bytes = target.batch_room().min(max_bytes.unwrap_or(usize::MAX));
        let batch = &self.producers[id].batch;
        let size_with = |bytes| Batch::frame_size_bound(bytes, message);
        let mut room = most_bytes.min(max_bytes.unwrap_or(self.limits.full_batch.bytes));
        if size_with(batch.bytes()) > room && self.must_grow(id) {
            room = most_bytes;
        }
        if batch.messages() > 0 {
            if is_keyed && !batch.is_all_of(message.key) {
                self.seal(id);
                self.see_short_frame(from, id);
            } else if size_with(batch.bytes()) > room {
                self.seal(id);
            }
        }
        self.fill(&slot);
        if batching.is_none() && !slot.is_duplicate {
            self.seal_alone(&slot, message);
            self.see_short_frame(from, id);
            return Ok(());
        }
        if size_with(0) > room {
            self.seal_alone(&slot, message);
            return Ok(());
        }

        let producer = &mut self.producers[id];
        if producer.filling.began.is_none() {
            self.begun.push_back((*producer.filling.began.insert(self.now), id));
        }
        let bytes_before = producer.batch.bytes();
        producer.batch.push(message, slot.sequence_id);
        producer.holds_duplicate = slot.is_duplicate;
        let added = Amount { messages: 1, bytes: producer.batch.bytes() - bytes_before };
        self.unsealed += added;
        self.targets[target_id.0].pending += added;
        if !slot.is_duplicate
            && producer.batch.messages() >= max_messages.unwrap_or(self.limits.full_batch.messages)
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
        self.frames_ahead(id) > 1
    }

    /// A frame has ended for another reason than its size or age. Where such frames pile up,
    /// growing cannot make up for the round trip.
    #[inline]
    fn see_short_frame(&mut self, from: PartitionId, id: ProducerId) {
        let is_piling_up = self.frames_ahead(id) > self.limits.short_frames;
        let partition = &self.partitions[from];
        if partition.output == Output::DeadLetters || !(is_piling_up || self.is_pipelined(from)) {
            return;
        }
        let target = partition.assignment.target;
        match self.targets[target.0].may_read_back {
            Some(true) => self.pipeline(from),
            Some(false) => {}
            None => {
                self.targets[target.0].may_read_back = Some(false);
                self.commands.push_back(Command::TryReadBack(target));
            }
        }
    }

    /// A frame names one schema version for all that is in it.
    #[cold]
    fn change_schema(
        &mut self,
        from: PartitionId,
        id: ProducerId,
        schema: Option<&Arc<Schema>>,
    ) -> Result<(), Refusal> {
        let producer = &self.producers[id];
        let version_of = |schema: &Arc<Schema>| {
            let version = self.targets[producer.target.0].version_of(schema).cloned();
            version.ok_or_else(|| Refusal::UnknownSchema(schema.clone()))
        };
        let version = schema.map(version_of).transpose()?;
        if version != producer.version && !producer.holds_duplicate {
            self.seal(id);
            self.see_short_frame(from, id);
        }
        let producer = &mut self.producers[id];
        (producer.schema, producer.version) = (schema.cloned(), version);
        Ok(())
    }

    /// For a message too large for a batch, and for all when batching is off.
    fn seal_alone(&mut self, slot: &Slot, message: &Message<'_>) {
        let producer = &self.producers[slot.producer];
        let target = &self.targets[producer.target.0];
        let envelope = producer.identity.envelope(producer.version.as_ref());
        let single = Single::new(message, self.framer.compressor(target.compression()));
        let rooms = [target.batch_room(), target.frame_room()];
        let capacity = rooms.into_iter().find_map(|room| single.chunk_capacity(room));
        let mut frames = match capacity.filter(|_| single.size() > target.frame_room()) {
            Some(capacity) => {
                single.into_chunks(envelope, capacity, |is_last| slot.chunk_sequence_id(is_last))
            }
            None => vec![single.into_frame(envelope, slot.sequence_id)],
        };
        if slot.is_duplicate {
            // The broker drops only a last chunk as a duplicate, and would store the others.
            frames.drain(..frames.len() - 1);
        }
        self.end_filling(slot.producer, frames.iter().map(|frame| frame.size).sum());
        self.queue_in_turn(slot.producer, frames.into());
    }

    pub(super) fn seal(&mut self, id: ProducerId) {
        if self.producers.get(id).is_none_or(|producer| producer.batch.messages() == 0) {
            return;
        }
        self.uncount_batch(id);
        self.end_filling(id, self.producers[id].batch.bytes());
        self.frame(id);
        // With many producers, buffers kept for reuse would hold more than the budget.
        let kept_bytes = self.limits.budget.bytes / 2 / self.producers.len();
        self.producers[id].batch.release_buffer_over(kept_bytes);
    }

    /// Takes the producer's batch out of the budget, before it is emptied.
    pub(super) fn uncount_batch(&mut self, id: ProducerId) {
        let producer = &mut self.producers[id];
        let batch = Amount { messages: producer.batch.messages(), bytes: producer.batch.bytes() };
        self.unsealed -= batch;
        self.targets[producer.target.0].pending -= batch;
        producer.holds_duplicate = false;
    }

    /// Seals batches that are old enough, or all if no record is on its way and they outweigh what
    /// is in flight: so a trickle seldom waits, and frames grow with the load.
    pub(super) fn seal_due(&mut self, is_idle: bool) {
        let seals_all = is_idle && self.unsealed.bytes > self.sealed.bytes;
        while let Some(&(began, id)) = self.begun.front() {
            if self.producers.get(id).is_some_and(|it| it.filling.began == Some(began)) {
                if !seals_all && self.batch_due(id) > Some(self.now) {
                    return;
                }
                match self.frames_ahead(id) {
                    0 => self.seal(id),
                    _ => self.producers[id].is_batch_waiting = true,
                }
            }
            self.begun.pop_front();
        }
    }

    pub(super) fn batch_due(&self, id: ProducerId) -> Option<Instant> {
        let producer = self.producers.get(id)?;
        let batching = self.targets[producer.target.0].settings.batching;
        Some(producer.filling.began? + batching.unwrap_or_default().max_delay)
    }

    /// A receipt or a commit has come, which a batch that is old enough may have been waiting for.
    pub(super) fn seal_if_waiting(&mut self, id: ProducerId) {
        let Some(producer) = self.producers.get(id).filter(|it| it.is_batch_waiting) else {
            return;
        };
        let is_full = producer.batch.bytes() >= self.limits.full_batch.bytes;
        if self.frames_ahead(id) <= usize::from(is_full) {
            self.seal(id);
        }
    }
}
