//! Frames from sealing to their receipt or refusal.

use super::producer::{Contents, Producer};
use super::rules::Rule;
use super::{Action, Delivery, Frame, Load, PartitionId, ProducerId, Proof, Report};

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
}

impl<F> Delivery<F> {
    /// Ends the producer's batch, which takes `bytes` until it is [`Self::framed`].
    pub fn seal(&mut self, id: ProducerId, bytes: usize) {
        let Some(producer) = self.producers.get_mut(id) else { return };
        let contents = std::mem::take(&mut producer.filling);
        self.load.bytes += bytes;
        self.load.messages += contents.messages;
        producer.sealed.push_back((bytes, contents));
        if self.commits_first() {
            self.commit_soon();
        }
    }

    /// Queues the producer's oldest sealed batch: one frame, or the chunks of one message.
    pub fn framed(&mut self, id: ProducerId, frames: impl IntoIterator<Item = Frame<F>>) {
        let Some(producer) = self.producers.get_mut(id) else { return };
        let (bytes, mut contents) = producer.sealed.pop_front().expect("a batch was sealed");
        self.load.bytes -= bytes;
        let mut frames = frames.into_iter().peekable();
        while let Some(frame) = frames.next() {
            let is_last = frames.peek().is_none();
            let contents =
                if is_last { std::mem::take(&mut contents) } else { Contents::default() };
            self.load.bytes += frame.size;
            producer.queued.push_back((frame, contents));
        }
        self.send_queued(id);
    }

    pub(super) fn send_queued(&mut self, id: ProducerId) {
        while self.may_send(&self.producers[id]) {
            let producer = &mut self.producers[id];
            let Some((Frame { body, size, lowest_sequence_id, is_chunk }, contents)) =
                producer.queued.pop_front()
            else {
                break;
            };
            let sent = Frame { body: (), size, lowest_sequence_id, is_chunk };
            producer.in_flight.push_back((sent, contents));
            self.actions.push_back(Action::Send(id, body));
        }
    }

    fn may_send(&self, producer: &Producer<F>) -> bool {
        let Some((next, contents)) = producer.queued.front() else { return false };
        // The first receipt closes the producer to look for its mark, and a refusal of a frame
        // behind it would go unheard.
        let is_on_trial = producer.lane.is_some()
            && self.targets[producer.target.0].deduplication != Proof::Found;
        // A probe goes alone too: its receipt is sent at once, and would overtake others.
        let goes_alone = |size: usize, is_chunk: bool, contents: &Contents| {
            contents.is_probe()
                || is_chunk && Rule::ChunkAlone.holds()
                || size > producer.largest_stored && Rule::LargerFrameAlone.holds()
        };
        if let Some((first, first_contents)) = producer.in_flight.front()
            && (is_on_trial
                || self.sends_one_at_a_time(producer)
                || goes_alone(first.size, first.is_chunk, first_contents)
                || goes_alone(next.size, next.is_chunk, contents))
        {
            return false;
        }
        let is_committed =
            |id, offset| self.committed_offset(id).is_some_and(|committed| committed > offset);
        !(self.commits_first() && Rule::CommitBeforeSending.holds())
            || contents.spans.iter().all(|span| is_committed(span.partition, span.last_offset))
    }

    /// The size of the one frame in flight, which a refusal can only be about.
    pub fn lone_frame_size(&self, id: ProducerId) -> Option<usize> {
        let in_flight = &self.producers.get(id)?.in_flight;
        in_flight.front().filter(|_| in_flight.len() == 1).map(|(frame, _)| frame.size)
    }

    /// Returns what was confirmed, or `None` if the receipt was not the one due, in
    /// which case the producer has been closed.
    pub fn receive(&mut self, id: ProducerId, receipt: Receipt) -> Option<Load> {
        let producer = self.producers.get_mut(id)?;
        let (Receipt::Stored(sequence_id) | Receipt::Duplicate(sequence_id)) = receipt;
        let is_duplicate = matches!(receipt, Receipt::Duplicate(_));
        let is_due = |(frame, contents): &mut (Frame<()>, Contents)| {
            frame.lowest_sequence_id == sequence_id
                && (contents.is_probe() == is_duplicate || !Rule::SkipBelowMark.holds())
        };
        if !producer.in_flight.front_mut().is_some_and(is_due) {
            // The broker's mark is not what it said, so it may hide records that it does not have.
            let lane = producer.lane;
            if let Some((partition, _)) = lane {
                self.distrust_marks(partition, Report::StoredPastRefusal);
            }
            self.fail(id, Failure::Closed);
            return None;
        }
        let (frame, contents) = producer.in_flight.pop_front()?;
        // A topic's size limit does not apply to chunks, so they say nothing of it.
        if !is_duplicate && !frame.is_chunk {
            producer.largest_stored = producer.largest_stored.max(frame.size);
        }
        let (target, lane) =
            (producer.target, producer.lane.filter(|_| producer.in_flight.is_empty()));
        self.targets[target.0].failures = 0;
        self.targets[target.0].has_given_receipt = true;
        let confirmed = Load { bytes: frame.size, messages: contents.messages };
        self.load -= confirmed;
        for span in &contents.spans {
            let partition = &mut self.partitions[span.partition];
            partition.outstanding -= 1;
            let lane = &mut partition.lanes[span.lane];
            (lane.done, lane.has_stored) = (span.last_id, true);
        }

        let proof = &mut self.targets[target.0].deduplication;
        match lane.filter(|_| *proof == Proof::Missing && contents.messages > 0) {
            Some((partition, lane))
                if !self.partitions[partition].must_leave && Rule::ProveDeduplication.holds() =>
            {
                *proof = Proof::Sought(partition, lane);
                self.close(id);
            }
            _ => {
                self.send_queued(id);
                contents.spans.iter().for_each(|span| self.step(span.partition));
            }
        }
        Some(confirmed)
    }

    pub fn fail(&mut self, id: ProducerId, failure: Failure) {
        let Some(producer) = self.producers.get_mut(id) else { return };
        self.targets[producer.target.0].failures += 1;
        if failure == Failure::Refused {
            if producer.in_flight.len() == 1
                && let Some((frame, contents)) = producer.in_flight.pop_front()
            {
                // Known not to be stored, so even `ATMOST_ONCE` may send it again.
                self.load -= Load { bytes: frame.size, messages: contents.messages };
                producer.filling.spans.extend(contents.spans);
            } else if let Some(span) = producer.unconfirmed().find_map(|it| it.spans.first()) {
                self.actions.push_back(Action::Report(span.partition, Report::StoredPastRefusal));
            }
        }
        self.close(id);
    }

    /// Takes a new generation and commits it at once: until then, a crash would leave the next
    /// owner trusting a mark with a hole below it.
    pub(super) fn distrust_marks(&mut self, id: PartitionId, why: Report) {
        let generation = self.new_generation();
        let partition = &mut self.partitions[id];
        if let Some(position) = &mut partition.position {
            position.generation = generation;
        }
        partition.must_reopen = true;
        self.actions.push_back(Action::Report(id, why));
        self.commit_soon();
    }
}
