//! Frames from sealing to their receipt or refusal.

use super::framer::Frames;
use super::producer::{Contents, Producer, Sent};
use super::target::Proof;
use super::{Amount, Bridge, Command, Notice, PartitionId, ProducerId, TargetId};
use crate::model::Guarantee;
use crate::model::rules::Rule;

/// The broker's acknowledgement of the frame with this lowest id.
#[derive(Clone, Copy, Debug)]
pub enum Receipt {
    Stored(u64),
    Duplicate(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The producer is gone or fenced. The broker stores nothing past a frame that it lost.
    Closed,
    /// The broker turned one frame down, and goes on to store those behind it.
    Refused,
    /// The same, for its size.
    TooLarge,
}

impl Bridge {
    /// Ends the producer's batch, which takes `bytes` until its frames are queued.
    pub(super) fn end_filling(&mut self, id: ProducerId, bytes: usize) {
        let producer = &mut self.producers[id];
        let mut contents = std::mem::take(&mut producer.filling);
        contents.began.get_or_insert(self.now);
        let (target, messages) = (producer.target, contents.messages);
        producer.is_batch_waiting = false;
        producer.sealed.push_back((bytes, contents));
        self.count_sealed(target, Amount { bytes, messages });
        if self.commits_first(target) {
            self.commit_soon();
        }
    }

    /// Queues the producer's oldest sealed batch.
    pub(super) fn queue(&mut self, id: ProducerId, frames: Frames) {
        let Some(producer) = self.producers.get_mut(id) else { return };
        let (bytes, mut contents) = producer.sealed.pop_front().expect("a batch was sealed");
        let (count, size) = (frames.len(), frames.iter().map(|frame| frame.size).sum());
        for (index, frame) in frames.into_iter().enumerate() {
            let is_last = index + 1 == count;
            let own = if is_last { std::mem::take(&mut contents) } else { Contents::default() };
            producer.queued.push_back((frame, Contents { is_chunk: count > 1, ..own }));
        }
        let target = producer.target;
        self.uncount_sealed(target, Amount { bytes, messages: 0 });
        self.count_sealed(target, Amount { bytes: size, messages: 0 });
        self.send_queued(id);
    }

    fn count_sealed(&mut self, target: TargetId, amount: Amount) {
        self.sealed += amount;
        self.targets[target.0].pending += amount;
    }

    pub(super) fn uncount_sealed(&mut self, target: TargetId, amount: Amount) {
        self.sealed -= amount;
        self.targets[target.0].pending -= amount;
    }

    fn commits_first(&self, target: TargetId) -> bool {
        self.targets[target.0].settings.guarantee == Guarantee::AtMostOnce
    }

    pub(super) fn send_queued(&mut self, id: ProducerId) {
        while self.may_send(&self.producers[id]) {
            let producer = &mut self.producers[id];
            let Some((frame, contents)) = producer.queued.pop_front() else { break };
            if producer.in_flight.is_empty() {
                (producer.heard_at, producer.read_at) = (self.now, self.now);
            }
            let sent = Sent { size: frame.size, lowest_sequence_id: frame.lowest_sequence_id };
            producer.in_flight.push_back((sent, contents));
            self.commands.push_back(Command::Send(id, frame));
        }
    }

    fn may_send(&self, producer: &Producer) -> bool {
        let Some((next, contents)) = producer.queued.front() else { return false };
        // The first receipt closes the producer to look for its last sequence id, and a refusal of
        // a frame behind it would go unheard.
        let is_on_trial = producer.lane.is_some()
            && self.targets[producer.target.0].deduplication != Proof::Found;
        // A duplicate goes alone too: its receipt is sent at once, and would overtake others.
        let goes_alone = |size: usize, contents: &Contents| {
            contents.is_duplicate()
                || contents.is_chunk && Rule::ChunkAlone.holds()
                || size > producer.largest_stored && Rule::LargerFrameAlone.holds()
        };
        if let Some((first, first_contents)) = producer.in_flight.front()
            && (is_on_trial
                || self.sends_one_at_a_time(producer)
                || goes_alone(first.size, first_contents)
                || goes_alone(next.size, contents))
        {
            return false;
        }
        let is_committed =
            |id, offset| self.committed_offset(id).is_some_and(|committed| committed > offset);
        !(self.commits_first(producer.target) && Rule::CommitBeforeSending.holds())
            || contents.spans.iter().all(|span| is_committed(span.partition, span.last_offset))
    }

    /// A receipt that is not the one due closes the producer.
    pub(super) fn receive(&mut self, id: ProducerId, receipt: Receipt) {
        let Some(producer) = self.producers.get_mut(id) else { return };
        let (Receipt::Stored(sequence_id) | Receipt::Duplicate(sequence_id)) = receipt;
        let is_duplicate = matches!(receipt, Receipt::Duplicate(_));
        let is_due = |(frame, contents): &mut (Sent, Contents)| {
            frame.lowest_sequence_id == sequence_id
                && (contents.is_duplicate() == is_duplicate || !Rule::SkipDuplicates.holds())
        };
        if !producer.in_flight.front_mut().is_some_and(is_due) {
            // The broker's last sequence id is not what it said, so it may hide records that it
            // does not have.
            let lane = producer.lane;
            if let Some((partition, _)) = lane {
                self.distrust_last_ids(partition, Notice::StoredPastRefusal);
            }
            return self.fail(id, Failure::Closed);
        }
        let Some((frame, contents)) = producer.in_flight.pop_front() else { return };
        (producer.heard_at, producer.read_at) = (self.now, self.now);
        // A topic's size limit does not apply to chunks, so they say nothing of it.
        if !is_duplicate && !contents.is_chunk {
            producer.largest_stored = producer.largest_stored.max(frame.size);
        }
        let (target, lane) =
            (producer.target, producer.lane.filter(|_| producer.in_flight.is_empty()));
        self.targets[target.0].failures = 0;
        self.targets[target.0].last_receipt = Some(self.now);
        let confirmed = Amount { bytes: frame.size, messages: contents.messages };
        self.uncount_sealed(target, confirmed);
        let latency = self.now - contents.began.unwrap_or(self.now);
        let written = contents.spans.iter().filter(|span| span.messages > 0);
        let messages = written.map(|span| (span.partition, span.messages)).collect();
        self.commands.push_back(Command::Confirmed { messages, bytes: frame.size, latency });
        for span in &contents.spans {
            let partition = &mut self.partitions[span.partition];
            partition.outstanding -= 1;
            let lane = &mut partition.lanes[span.lane];
            (lane.done, lane.has_stored) = (span.last_id, true);
        }

        let proof = &mut self.targets[target.0].deduplication;
        match lane.filter(|_| *proof == Proof::Missing && contents.messages > 0) {
            Some((partition, lane))
                if !self.partitions[partition].must_leave() && Rule::ProveDeduplication.holds() =>
            {
                *proof = Proof::Sought(partition, lane);
                self.close(id);
            }
            _ => {
                self.send_queued(id);
                contents.spans.iter().for_each(|span| self.step(span.partition));
            }
        }
        self.seal_if_waiting(id);
    }

    pub(super) fn fail(&mut self, id: ProducerId, failure: Failure) {
        let Some(producer) = self.producers.get_mut(id) else { return };
        let (target_id, is_lone) = (producer.target, producer.in_flight.len() == 1);
        let target = &mut self.targets[target_id.0];
        target.failures += 1;
        // A refusal can only be about a lone frame, which even `ATMOST_ONCE` may then send again.
        let is_refusal = is_lone && failure != Failure::Closed;
        let refused = is_refusal.then(|| producer.in_flight.pop_front()).flatten();
        match &refused {
            Some((frame, _)) if failure == Failure::TooLarge => {
                let room = frame.size.saturating_sub(1 + producer.identity.name.len());
                target.refused = Some((room.min(target.frame_room()), self.now));
            }
            // A topic that was deleted and made anew numbers its schemas afresh.
            _ => target.versions.clear(),
        }
        let first = producer.unconfirmed().find_map(|it| it.spans.first()).map(|it| it.partition);
        if let Some((frame, Contents { spans, messages, .. })) = refused {
            producer.filling.spans.extend(spans);
            self.uncount_sealed(target_id, Amount { bytes: frame.size, messages });
        } else if let Some(partition) = first.filter(|_| failure != Failure::Closed) {
            self.notify(partition, Notice::StoredPastRefusal);
        }
        self.close(id);
    }

    /// Takes a new generation and commits it at once: until then, a crash would leave the next
    /// owner trusting a last sequence id with a hole below it.
    pub(super) fn distrust_last_ids(&mut self, id: PartitionId, why: Notice) {
        let generation = self.new_generation();
        let partition = &mut self.partitions[id];
        if let Some(position) = &mut partition.position {
            position.generation = generation;
        }
        partition.must_reopen = true;
        self.notify(id, why);
        self.commit_soon();
    }
}
