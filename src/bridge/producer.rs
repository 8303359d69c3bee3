//! Producers: which lane uses which, and what opening and closing one means.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::partition::Phase;
use super::target::Proof;
use super::{
    Amount, Bridge, Command, Failure, Notice, PartitionId, ProducerId, ProducerName, ReadBack,
    TargetId,
};
use crate::model::{Backoff, Guarantee, Schema};
use crate::wire::frame::{Envelope, Frame};
use crate::wire::{Batch, SchemaVersion};

/// Short, because a topic that has moved is served again at once.
const REOPENING: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(1600));

/// A few seconds in all. After that the broker is taken to have forgotten.
const MOST_STALE_OPENINGS: u8 = 6;

/// What the broker has told a new producer.
#[derive(Debug)]
pub struct Opened {
    /// On its connection.
    pub id: u64,
    pub name: String,
    pub max_frame_bytes: usize,
    /// The highest id that the broker says it has under the name.
    pub last_sequence_id: Option<u64>,
    pub read_back: Option<ReadBack>,
}

/// What each of a producer's frames says of it.
#[derive(Clone, Debug, Default)]
pub(super) struct Identity {
    id: u64,
    pub name: Arc<str>,
}

impl Identity {
    pub fn envelope<'a>(&'a self, schema_version: Option<&'a SchemaVersion>) -> Envelope<'a> {
        Envelope { producer_id: self.id, producer_name: &self.name, schema_version }
    }
}

/// What is kept of a frame that has been sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    pub size: usize,
    pub lowest_sequence_id: u64,
}

/// A run of one Kafka partition's messages within a frame.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub partition: PartitionId,
    pub lane: usize,
    pub first_offset: i64,
    pub last_offset: i64,
    pub last_id: u64,
    /// Less those that were left out.
    pub messages: u64,
}

/// What a frame's receipt would confirm.
#[derive(Debug, Default)]
pub(super) struct Contents {
    /// Includes records that were left out for being below the last sequence id.
    pub spans: SmallVec<[Span; 1]>,
    pub messages: usize,
    /// When its first record was taken.
    pub began: Option<Instant>,
    pub is_chunk: bool,
}

impl Contents {
    /// A frame that only proves a last sequence id, and that the broker should drop as a duplicate.
    pub fn is_duplicate(&self) -> bool {
        self.messages == 0 && !self.spans.is_empty()
    }

    pub fn holds(&self, id: PartitionId) -> bool {
        self.spans.iter().any(|span| span.partition == id)
    }
}

#[derive(Debug)]
pub(super) struct Producer {
    pub target: TargetId,
    /// The one lane that it serves, under `EFFECTIVELY_ONCE`.
    pub lane: Option<(PartitionId, usize)>,
    pub is_open: bool,
    /// Numbers the messages of a shared producer.
    pub next_sequence_id: u64,
    pub largest_stored: usize,
    pub identity: Identity,
    /// The batch that is not sealed, and what is in it.
    pub batch: Batch,
    pub filling: Contents,
    pub schema: Option<Arc<Schema>>,
    pub version: Option<SchemaVersion>,
    /// The batch is old enough, and is sealed once the frames ahead of it have their receipts.
    pub is_batch_waiting: bool,
    /// The batch holds only the latest duplicate. See `Slot::is_duplicate`.
    pub holds_duplicate: bool,
    /// Batches that are not frames yet, with their sizes.
    pub sealed: VecDeque<(usize, Contents)>,
    pub queued: VecDeque<(Frame, Contents)>,
    pub in_flight: VecDeque<(Sent, Contents)>,
    /// When the broker last answered, or was first asked.
    pub heard_at: Instant,
    /// The same, or when it was last seen not to have read the frames.
    pub read_at: Instant,
}

impl Producer {
    /// All that is sealed and has no receipt, oldest first, with its size.
    fn loaded(&self) -> impl Iterator<Item = (usize, &Contents)> {
        let in_flight = self.in_flight.iter().map(|(frame, contents)| (frame.size, contents));
        let queued = self.queued.iter().map(|(frame, contents)| (frame.size, contents));
        in_flight.chain(queued).chain(self.sealed.iter().map(|(size, contents)| (*size, contents)))
    }

    /// All that has no receipt, oldest first.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &Contents> {
        self.loaded().map(|(_, contents)| contents).chain([&self.filling])
    }

    pub fn carries(&self, id: PartitionId) -> bool {
        self.unconfirmed().any(|contents| contents.holds(id))
    }
}

impl Bridge {
    /// Gives each lane of the partition a producer, open or opening.
    pub(super) fn open_lanes(&mut self, id: PartitionId) {
        for lane in 0..self.partitions[id].lanes.len() {
            if self.partitions[id].lanes[lane].producer.is_none() {
                self.partitions[id].lanes[lane].producer = Some(self.producer_for(id, lane));
            }
        }
    }

    fn producer_for(&mut self, id: PartitionId, lane: usize) -> ProducerId {
        let partition = &self.partitions[id];
        let (target, index) = partition.destination(lane);
        if let Some(position) = partition.position.filter(|_| partition.deduplicates()) {
            let name = ProducerName { lane_of: Some(id), generation: position.generation };
            return self.open(target, index, name, Some((id, lane)));
        }
        let shared = &mut self.targets[target.0].shared;
        shared.resize(shared.len().max(index as usize + 1), None);
        if let Some(producer) = shared[index as usize].filter(|&it| self.producers.contains_key(it))
        {
            return producer;
        }
        // A new name each time, or a topic with deduplication would drop what we count afresh.
        let name = ProducerName { lane_of: None, generation: self.new_generation() };
        let producer = self.open(target, index, name, None);
        self.targets[target.0].shared[index as usize] = Some(producer);
        producer
    }

    fn open(
        &mut self,
        target: TargetId,
        index: u32,
        name: ProducerName,
        lane: Option<(PartitionId, usize)>,
    ) -> ProducerId {
        let producer = self.producers.insert(Producer {
            target,
            lane,
            is_open: false,
            next_sequence_id: 1,
            largest_stored: 0,
            identity: Identity::default(),
            batch: Batch::default(),
            filling: Contents::default(),
            schema: None,
            version: None,
            is_batch_waiting: false,
            holds_duplicate: false,
            heard_at: self.now,
            read_at: self.now,
            sealed: VecDeque::new(),
            queued: VecDeque::new(),
            in_flight: VecDeque::new(),
        });
        let delay = REOPENING.delay_after(self.targets[target.0].failures);
        let read_back_above = lane.and_then(|(id, lane)| self.read_back_above(id, lane));
        self.commands.push_back(Command::Open {
            producer,
            target,
            index,
            name,
            delay,
            read_back_above,
        });
        producer
    }

    /// Whether the producer has anything sealed that has no receipt.
    pub fn has_unconfirmed(&self, id: ProducerId) -> bool {
        self.producers.get(id).is_some_and(|producer| producer.loaded().next().is_some())
    }

    pub(super) fn are_lanes_open(&self, id: PartitionId) -> bool {
        let is_open = |producer| self.producers.get(producer).is_some_and(|it| it.is_open);
        self.partitions[id].lanes.iter().all(|lane| lane.producer.is_some_and(is_open))
    }

    pub(super) fn opened(&mut self, id: ProducerId, opened: Opened) {
        let Some(target) = self.producers.get(id).map(|it| it.target) else { return };
        let Opened { last_sequence_id: last_id, read_back, .. } = opened;
        // The first starts afresh, as the broker may have come back with a higher limit.
        let is_first = !self.producers.values().any(|it| it.is_open && it.target == target);
        let room = opened.max_frame_bytes.saturating_sub(opened.name.len());
        let known = &mut self.targets[target.0].broker_room;
        *known = if is_first { room } else { room.min(*known) };
        let producer = &mut self.producers[id];
        producer.is_open = true;
        producer.identity = Identity { id: opened.id, name: opened.name.into() };
        let Some((partition, lane_index)) = producer.lane else {
            return self.partition_ids().into_iter().for_each(|partition| self.step(partition));
        };
        let lane = &mut self.partitions[partition].lanes[lane_index];
        // A broker may serve a topic before it has recovered its last sequence ids. It would then
        // store again a frame whose receipt was lost.
        let is_stale = lane.has_stored && last_id < Some(lane.done);
        let is_proved = self.targets[target.0].deduplication == Proof::Found;
        if is_stale && is_proved && lane.stale_openings < MOST_STALE_OPENINGS {
            lane.stale_openings += 1;
            return self.fail(id, Failure::Closed);
        }
        lane.stale_openings = 0;
        (lane.last_sequence_id, lane.may_hide_hole) = (last_id.unwrap_or(0), read_back.is_some());
        lane.read_back.merge(read_back.unwrap_or_default());
        let was_forgotten = last_id.is_none() && std::mem::take(&mut lane.has_stored);
        let proof = &mut self.targets[target.0].deduplication;
        if last_id.is_some() {
            *proof = Proof::Found;
        } else if *proof == Proof::Sought(partition, lane_index) {
            return self.commands.push_back(Command::DeduplicationOff(target));
        } else if was_forgotten && *proof == Proof::Found {
            // The topic was made anew, or we were away for long, or deduplication was turned off.
            *proof = Proof::Missing;
        }
        self.step(partition);
    }

    /// Closes the producer, and sends its partitions back for all that it had not confirmed.
    pub(super) fn close(&mut self, id: ProducerId) {
        if !self.producers.contains_key(id) {
            return;
        }
        self.uncount_batch(id);
        let Some(producer) = self.producers.remove(id) else { return };
        self.commands.push_back(Command::Close(id));

        for (bytes, contents) in producer.loaded() {
            self.uncount_sealed(producer.target, Amount { bytes, messages: contents.messages });
        }
        if self.targets[producer.target.0].settings.guarantee == Guarantee::AtMostOnce {
            for (_, contents) in &producer.in_flight {
                self.write_off(contents);
            }
        }
        for span in producer.unconfirmed().flat_map(|contents| &contents.spans) {
            let partition = &mut self.partitions[span.partition];
            partition.outstanding -= 1;
            partition.rewind = Some(partition.rewind.unwrap_or(i64::MAX).min(span.first_offset));
        }

        let users = producer.lane.map_or_else(|| self.partition_ids(), |(user, _)| vec![user]);
        for user in users {
            let partition = &mut self.partitions[user];
            let Some(lane) = partition.lanes.iter_mut().find(|lane| lane.producer == Some(id))
            else {
                continue;
            };
            (lane.producer, lane.last_sequence_id) = (None, 0);
            match partition.phase {
                Phase::Settling => self.step(user),
                _ => self.interrupt(user),
            }
        }
    }

    /// Under `ATMOST_ONCE`, what may have been stored is never sent again.
    fn write_off(&mut self, contents: &Contents) {
        for span in &contents.spans {
            self.partitions[span.partition].lanes[span.lane].done = span.last_id;
        }
        if let Some(span) = contents.spans.first() {
            let dropped = Notice::Dropped { messages: contents.messages };
            self.notify(span.partition, dropped);
        }
    }

    /// Seals every batch that holds the partition's records.
    pub(super) fn seal_all_of(&mut self, id: PartitionId) {
        for lane in 0..self.partitions[id].lanes.len() {
            if let Some(producer) = self.partitions[id].lanes[lane].producer
                && self.producers.get(producer).is_some_and(|it| it.filling.holds(id))
            {
                self.seal(producer);
            }
        }
    }
}
