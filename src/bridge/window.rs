//! How many frames a lane has in flight under `EFFECTIVELY_ONCE`.
//!
//! The broker stores the frames that follow one it refused, and its last sequence id then hides the
//! hole. With one frame in flight that cannot happen, so that is the rule, and frames grow instead.
//! Frames that cannot grow, such as those of one key, are pipelined. A commit says so first, and
//! whoever opens the lane next reads back what the broker has, in place of trusting the id.

use std::ops::RangeInclusive;

use super::producer::Producer;
use super::{Bridge, Checkpoint, PartitionId, ProducerId};
use crate::model::rules::Rule;

/// The sequence ids of the frames that were read back from Pulsar.
#[derive(Clone, Debug, Default)]
pub struct ReadBack(Vec<RangeInclusive<u64>>);

impl ReadBack {
    #[inline]
    pub(super) fn holds(&self, id: u64) -> bool {
        let first_reaching = self.0.partition_point(|frame| *frame.end() < id);
        self.0.get(first_reaching).is_some_and(|frame| frame.contains(&id))
    }

    pub(super) fn highest_id(&self) -> u64 {
        self.0.last().map_or(0, |frame| *frame.end())
    }

    pub(super) fn merge(&mut self, other: Self) {
        *self = self.0.drain(..).chain(other.0).collect();
    }
}

impl FromIterator<RangeInclusive<u64>> for ReadBack {
    fn from_iter<T: IntoIterator<Item = RangeInclusive<u64>>>(frames: T) -> Self {
        let mut frames: Vec<_> = frames.into_iter().collect();
        frames.sort_unstable_by_key(|frame| *frame.start());
        frames.dedup_by(|next, run| {
            let is_joined = *next.start() <= run.end().saturating_add(1);
            if is_joined {
                *run = *run.start()..=*run.end().max(next.end());
            }
            is_joined
        });
        Self(frames)
    }
}

impl Bridge {
    /// How many frames must get their receipts before the producer's unsealed batch could be sent.
    #[inline]
    pub(super) fn frames_ahead(&self, id: ProducerId) -> usize {
        let producer = self.producers.get(id).filter(|it| self.sends_one_at_a_time(it));
        producer.map_or(0, |it| it.sealed.len() + it.queued.len() + it.in_flight.len())
    }

    #[inline]
    pub(super) fn is_pipelined(&self, id: PartitionId) -> bool {
        self.partitions[id].position.as_ref().is_some_and(|position| position.is_pipelined)
    }

    /// Lets the partition's lanes have many frames in flight, from the next commit on.
    pub(super) fn pipeline(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id];
        partition.wants_pipeline = true;
        if let Some(position) = partition.position.as_mut().filter(|it| !it.is_pipelined) {
            position.is_pipelined = true;
            self.commit_soon();
        }
    }

    pub(super) fn sends_one_at_a_time(&self, producer: &Producer) -> bool {
        let Some((id, lane)) = producer.lane else { return false };
        let partition = &self.partitions[id];
        let says_so = |it: Option<Checkpoint>| it.is_some_and(|it| it.is_pipelined);
        let is_pipelined = says_so(partition.position)
            && (says_so(partition.committed) || !Rule::CommitBeforePipelining.holds());
        (!is_pipelined || partition.is_dead_letter_lane(lane)) && Rule::OneFrameInFlight.holds()
    }

    /// Goes back to one frame in flight where nothing has asked for more since the last commit, and
    /// no frame lies past the offset that the next one will have.
    pub(super) fn end_idle_pipelines(&mut self) {
        for id in self.partition_ids() {
            let partition = &self.partitions[id];
            let Some(position) = partition.position.filter(|it| it.is_pipelined) else { continue };
            let is_idle = partition.is_flowing()
                && partition.outstanding == 0
                && partition.sequence_id(position.offset, 0) > partition.highest_id();
            let partition = &mut self.partitions[id];
            if !std::mem::take(&mut partition.wants_pipeline) && is_idle {
                partition.position = Some(Checkpoint { is_pipelined: false, ..position });
            }
        }
    }

    /// The id above which a producer of this lane must have its frames read back as it opens.
    pub(super) fn read_back_above(&self, id: PartitionId, lane: usize) -> Option<u64> {
        let partition = &self.partitions[id];
        let position = partition.position.filter(|it| it.is_pipelined)?;
        let confirmed =
            partition.lanes[lane].done.max(partition.sequence_id(position.offset, 0) - 1);
        (!partition.is_dead_letter_lane(lane) && Rule::ReadBackPipelined.holds())
            .then_some(confirmed)
    }
}
