//! Producers: which lane uses which, and what opening and closing one means.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::partition::Phase;
use super::{
    Action, Delivery, Frame, Load, PartitionId, ProducerId, ProducerName, Proof, ReadBack, Report,
    TargetId,
};

/// A run of one Kafka partition's messages within a frame.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub partition: PartitionId,
    pub lane: usize,
    pub first_offset: i64,
    pub last_offset: i64,
    pub last_id: u64,
}

/// What a frame's receipt would confirm.
#[derive(Debug, Default)]
pub(super) struct Contents {
    /// Includes records that were left out for being below the mark.
    pub spans: SmallVec<[Span; 1]>,
    pub messages: usize,
}

impl Contents {
    /// A frame that only proves a mark, and that the broker should drop as a duplicate.
    pub fn is_probe(&self) -> bool {
        self.messages == 0 && !self.spans.is_empty()
    }

    pub fn holds(&self, id: PartitionId) -> bool {
        self.spans.iter().any(|span| span.partition == id)
    }
}

#[derive(Debug)]
pub(super) struct Producer<F> {
    pub target: TargetId,
    /// The one lane that it serves, under `EFFECTIVELY_ONCE`.
    pub lane: Option<(PartitionId, usize)>,
    pub is_open: bool,
    /// Numbers the messages of a shared producer.
    pub next_sequence_id: u64,
    pub largest_stored: usize,
    pub filling: Contents,
    /// Batches that are not frames yet, with their sizes.
    pub sealed: VecDeque<(usize, Contents)>,
    pub queued: VecDeque<(Frame<F>, Contents)>,
    pub in_flight: VecDeque<(Frame<()>, Contents)>,
}

impl<F> Producer<F> {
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

impl<F> Delivery<F> {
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
        if let Some(position) = partition.position.filter(|_| self.deduplicates()) {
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
            filling: Contents::default(),
            sealed: VecDeque::new(),
            queued: VecDeque::new(),
            in_flight: VecDeque::new(),
        });
        let failures = self.targets[target.0].failures;
        let read_back_above = lane.and_then(|(id, lane)| self.read_back_above(id, lane));
        self.actions.push_back(Action::Open {
            producer,
            target,
            index,
            name,
            failures,
            read_back_above,
        });
        producer
    }

    pub(super) fn are_lanes_open(&self, id: PartitionId) -> bool {
        let is_open = |producer| self.producers.get(producer).is_some_and(|it| it.is_open);
        self.partitions[id].lanes.iter().all(|lane| lane.producer.is_some_and(is_open))
    }

    /// `mark` is the highest id that the broker says it has under the producer's name.
    pub fn opened(&mut self, id: ProducerId, mark: Option<u64>, read_back: Option<ReadBack>) {
        let Some(producer) = self.producers.get_mut(id) else { return };
        producer.is_open = true;
        let (target, Some((partition, lane_index))) = (producer.target, producer.lane) else {
            return self.partition_ids().into_iter().for_each(|partition| self.step(partition));
        };
        let lane = &mut self.partitions[partition].lanes[lane_index];
        (lane.mark, lane.is_mark_doubted) = (mark.unwrap_or(0), read_back.is_some());
        lane.read_back.merge(read_back.unwrap_or_default());
        let was_forgotten = mark.is_none() && std::mem::take(&mut lane.has_stored);
        let proof = &mut self.targets[target.0].deduplication;
        if mark.is_some() {
            *proof = Proof::Found;
        } else if *proof == Proof::Sought(partition, lane_index) {
            return self.actions.push_back(Action::DeduplicationOff(target));
        } else if was_forgotten && *proof == Proof::Found {
            // The topic was made anew, or we were away for long, or deduplication was turned off.
            *proof = Proof::Missing;
        }
        self.step(partition);
    }

    /// Closes the producer, and sends its partitions back for all that it had not confirmed.
    pub(super) fn close(&mut self, id: ProducerId) {
        let Some(producer) = self.producers.remove(id) else { return };
        self.actions.push_back(Action::Close(id));

        for (size, contents) in producer.loaded() {
            self.load -= Load { bytes: size, messages: contents.messages };
        }
        if self.commits_first() {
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
            (lane.producer, lane.mark) = (None, 0);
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
            let dropped = Report::Dropped { messages: contents.messages };
            self.actions.push_back(Action::Report(span.partition, dropped));
        }
    }

    /// Asks for every unsealed batch that holds the partition's records.
    pub(super) fn ask_to_seal(&mut self, id: PartitionId) {
        for producer in self.partitions[id].lanes.iter().filter_map(|lane| lane.producer) {
            if self.producers.get(producer).is_some_and(|it| it.filling.holds(id)) {
                self.actions.push_back(Action::Seal(producer));
            }
        }
    }
}
