//! The steps that each record takes: admission, a lane and a sequence id for each of its
//! messages, and the advance past it.

use super::partition::{Partition, Phase};
use super::producer::Span;
use super::target::Proof;
use super::{Bridge, Command, Notice, PartitionId, ProducerId, Refusal};
use crate::model::Key;
use crate::model::rules::Rule;

const INDEX_BITS: u32 = 22;
pub const MAX_MESSAGES_A_RECORD: usize = 1 << INDEX_BITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Take,
    /// Learn the record's schema, call [`Bridge::peeked`], and drop the record.
    Peek,
    /// Offer the record again after the next event.
    Wait,
    /// The same, once its target has room.
    Full,
    /// The partition is paused, and will be read again from the right place.
    Drop,
}

/// Which of its two topics a record goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Output {
    Target,
    DeadLetters,
}

/// Where one message goes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub producer: ProducerId,
    pub sequence_id: u64,
    /// The broker's last sequence id covers the message, so it is left out of the batch. If the
    /// batch is still empty when it is sealed, the last such message is sent alone, to prove the
    /// last sequence id.
    pub is_duplicate: bool,
    span: Span,
}

impl Slot {
    /// A broker that recovers takes its last sequence id from any chunk, so only the last may raise
    /// it.
    pub fn chunk_sequence_id(&self, is_last: bool) -> u64 {
        self.sequence_id - u64::from(!is_last && Rule::EarlyChunksKeepLastId.holds())
    }
}

impl Partition {
    /// One more than the offset, so that every id has a previous one.
    #[inline]
    pub(super) fn sequence_id(&self, offset: i64, index: usize) -> u64 {
        let id = offset as u64 + 1;
        if self.settings.splits_records { id << INDEX_BITS | index as u64 } else { id }
    }

    pub(super) fn offset_after(&self, sequence_id: u64) -> i64 {
        (if self.settings.splits_records { sequence_id >> INDEX_BITS } else { sequence_id }) as i64
    }
}

impl Bridge {
    /// The highest offset whose ids the broker's signed 64 bits can hold.
    #[inline]
    pub fn max_offset(&self, id: PartitionId) -> i64 {
        self.partitions[id].offset_after(i64::MAX as u64) - 1
    }

    /// Whether the partition's next record can be sent now. A record may be offered many times.
    #[inline]
    pub fn admit(&mut self, id: PartitionId, offset: i64, leader_epoch: Option<i32>) -> Admission {
        if !self.reach(id, offset) {
            return Admission::Drop;
        }
        let partition = &self.partitions[id];
        if partition.phase == Phase::Peeking {
            return Admission::Peek;
        }
        let epoch_of = |checkpoint: &Option<super::Checkpoint>| {
            checkpoint.as_ref().and_then(|it| it.leader_epoch)
        };
        if leader_epoch != epoch_of(&partition.position) {
            return self.enter_epoch(id, offset, leader_epoch);
        }
        if leader_epoch != epoch_of(&partition.committed) && Rule::CommitBeforeNewEpoch.holds() {
            self.commit_soon();
            return Admission::Wait;
        }
        if self.due_partition_count(id).is_some() {
            self.interrupt(id);
            return Admission::Drop;
        }
        if self.is_full(partition.assignment.target) { Admission::Full } else { Admission::Take }
    }

    /// Reports that the partition has no record before `offset` that was not offered. Returns
    /// whether it is still being read.
    #[inline]
    pub fn reach(&mut self, id: PartitionId, offset: i64) -> bool {
        let Some(partition) = self.partitions.get_mut(id).filter(|it| it.is_read()) else {
            return false;
        };
        let Some(position) = &mut partition.position else { return false };
        if offset < position.offset && Rule::RenewOnRewoundLog.holds() {
            self.go_back(id, offset);
            return false;
        }
        if offset > position.offset {
            let gap = Notice::Gap { from: position.offset, to: offset };
            self.commands.push_back(Command::Notify(id, gap));
        }
        position.offset = offset;
        partition.just_sought = false;
        true
    }

    /// librdkafka goes back when the log was truncated or made anew, but can also repeat records
    /// around a rebalance. Only going back straight after a seek shows that the log changed.
    #[cold]
    fn go_back(&mut self, id: PartitionId, offset: i64) {
        if self.partitions[id].just_sought {
            self.renew_after_truncation(id, offset);
        }
        self.partitions[id].must_reload = true;
        self.interrupt(id);
    }

    fn renew_after_truncation(&mut self, id: PartitionId, offset: i64) {
        self.renew(id, |start| (start.offset, start.leader_epoch) = (offset, None));
        self.notify(id, Notice::Truncated { offset });
    }

    /// Drains first, so that a commit's epoch is that of every record that may be in a lane beyond
    /// its offset.
    #[cold]
    fn enter_epoch(
        &mut self,
        id: PartitionId,
        offset: i64,
        leader_epoch: Option<i32>,
    ) -> Admission {
        if Rule::CommitBeforeNewEpoch.holds() && !self.drain(id) {
            return Admission::Wait;
        }
        let partition = &self.partitions[id];
        let is_in_a_lane = partition.sequence_id(offset, 0) <= partition.highest_id()
            || offset < partition.taken_until;
        if is_in_a_lane && Rule::RenewOnEpochInLane.holds() {
            if !self.drain(id) {
                return Admission::Wait;
            }
            self.renew_after_truncation(id, offset);
            self.interrupt(id);
            return Admission::Drop;
        }
        if let Some(position) = &mut self.partitions[id].position {
            position.leader_epoch = leader_epoch;
        }
        self.admit(id, offset, leader_epoch)
    }

    /// Whether all that the partition sent has its receipt. If not, hurries it.
    pub fn drain(&mut self, id: PartitionId) -> bool {
        self.seal_all_of(id);
        self.partitions[id].outstanding == 0
    }

    /// The schema is known now, so producers can open.
    pub fn peeked(&mut self, id: PartitionId) {
        self.partitions[id].peeks = false;
        self.interrupt(id);
    }

    /// Whether the admitted record may go to `output` now. A last sequence id on one topic then
    /// proves that every earlier record is on one of the two topics, even if it would be found
    /// otherwise today.
    #[inline]
    pub(super) fn turn_to(&mut self, id: PartitionId, output: Output) -> bool {
        if self.partitions[id].output != output
            && Rule::BarrierBetweenSides.holds()
            && !self.drain(id)
        {
            return false;
        }
        self.partitions[id].output = output;
        !self.partitions[id].deduplicates() || self.may_try(id, output)
    }

    /// Until a target is known to deduplicate it gets one record, which is then committed: more
    /// could be stored past the commit, and would be repeated once deduplication is turned on.
    #[inline]
    fn may_try(&self, id: PartitionId, output: Output) -> bool {
        let target = self.partitions[id].assignment.target_of(output);
        match self.targets[target.0].deduplication {
            Proof::Found => true,
            Proof::Sought(..) => false,
            Proof::Missing if !Rule::ProveDeduplication.holds() => true,
            Proof::Missing => self.targets[target.0].pending.bytes == 0,
        }
    }

    /// The slot for message `index` of the admitted record, or `None` if it was delivered before.
    #[inline]
    pub(super) fn slot(
        &mut self,
        id: PartitionId,
        key: Key<'_>,
        index: usize,
    ) -> Result<Option<Slot>, Refusal> {
        let partition = &self.partitions[id];
        let position = partition.position.as_ref().ok_or(Refusal::Wait)?;
        let (offset, count) = (position.offset, position.pulsar_partitions.max(1));
        let (routing, source) = (partition.settings.routing, partition.assignment.kafka_partition);
        let lane_index = match partition.output {
            Output::Target => routing.partition_of(key, source, count) as usize,
            Output::DeadLetters => partition.lanes.len() - 1,
        };
        let lane = &partition.lanes[lane_index];
        let last_id = partition.sequence_id(offset, index);
        let is_duplicate = last_id <= lane.last_sequence_id && Rule::SkipDuplicates.holds();
        if last_id <= lane.done
            || lane.read_back.holds(last_id)
            || is_duplicate && !Rule::ProveSkippedRecords.holds()
        {
            return Ok(None);
        }
        if is_duplicate && lane.may_hide_hole && Rule::RenewAtHole.holds() {
            self.distrust_last_ids(id, Notice::Hole { offset });
            self.interrupt(id);
            return Err(Refusal::Wait);
        }
        let producer = lane.producer.expect("a flowing partition has all its producers");
        let sequence_id = if partition.deduplicates() {
            last_id
        } else {
            self.producers[producer].next_sequence_id
        };
        let span = Span {
            partition: id,
            lane: lane_index,
            first_offset: offset,
            last_offset: offset,
            last_id,
            messages: u64::from(!is_duplicate),
        };
        Ok(Some(Slot { producer, sequence_id, is_duplicate, span }))
    }

    /// Records that the slot's message is now in its producer's unsealed batch.
    #[inline]
    pub(super) fn fill(&mut self, slot: &Slot) {
        if slot.is_duplicate {
            *self.replayed.entry(slot.span.partition).or_default() += 1;
        }
        let partition = &mut self.partitions[slot.span.partition];
        partition.taken_until = partition.taken_until.max(slot.span.last_offset + 1);
        let producer = &mut self.producers[slot.producer];
        producer.next_sequence_id += 1;
        producer.filling.messages += usize::from(!slot.is_duplicate);
        match producer.filling.spans.last_mut() {
            Some(span) if span.partition == slot.span.partition => {
                (span.last_offset, span.last_id) = (slot.span.last_offset, slot.span.last_id);
                span.messages += slot.span.messages;
            }
            _ => {
                producer.filling.spans.push(slot.span);
                partition.outstanding += 1;
            }
        }
    }

    /// Moves past the admitted record, all of whose messages have been filled in.
    #[inline]
    pub fn advance(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id];
        partition.messages_taken = 0;
        if let Some(position) = &mut partition.position {
            position.offset += 1;
        }
    }
}
