//! What may be committed, and what a commit's success allows. One commit is under way at a time.

use std::time::{Duration, Instant};

use slotmap::SecondaryMap;

use super::partition::{Partition, Phase};
use super::{Bridge, Checkpoint, Command, PartitionId};
use crate::model::rules::Rule;

/// Under the consumer protocol, an offset expires from its last commit even while it has an owner.
const REFRESH_INTERVAL: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct Commits {
    is_due: bool,
    began_at: Instant,
    /// When a commit last had every partition, changed or not.
    refreshed_at: Instant,
    under_way: Option<Vec<Committing>>,
}

#[derive(Debug)]
struct Committing {
    partition: PartitionId,
    checkpoint: Checkpoint,
    /// Whether the partition's producers were all open when this was sent, and still are.
    is_claim: bool,
}

impl Commits {
    pub fn new(now: Instant) -> Self {
        Self { is_due: false, began_at: now, refreshed_at: now, under_way: None }
    }

    pub fn void_claim(&mut self, id: PartitionId) {
        for entry in self.under_way.iter_mut().flatten().filter(|entry| entry.partition == id) {
            entry.is_claim = false;
        }
    }
}

impl Partition {
    /// `unconfirmed` is the first of its offsets that a producer holds without a receipt.
    fn confirmed_offset(&self, unconfirmed: Option<i64>) -> Option<i64> {
        Some([unconfirmed, self.rewind].into_iter().flatten().fold(self.position?.offset, i64::min))
    }
}

impl Bridge {
    /// Commits whatever has changed, as soon as no other commit is under way.
    pub fn commit_soon(&mut self) {
        self.commits.is_due = true;
    }

    pub(super) fn commit_if_due(&mut self) {
        let mut retries = self.partitions.values().filter_map(|partition| partition.commit_after);
        let is_time = self.now - self.commits.began_at >= self.limits.commit_interval;
        self.commits.is_due |= is_time || retries.any(|time| time <= self.now);
    }

    pub fn has_failed_commits(&self) -> bool {
        self.partitions.values().any(|partition| partition.commit_after.is_some())
    }

    /// Since when a commit has been under way, if one is.
    pub fn committing_since(&self) -> Option<Instant> {
        self.is_committing().then_some(self.commits.began_at)
    }

    pub fn is_committing(&self) -> bool {
        self.commits.under_way.is_some()
    }

    pub(super) fn start_commit(&mut self) -> Option<Command> {
        if self.is_committing() || !std::mem::take(&mut self.commits.is_due) {
            return None;
        }
        self.end_idle_pipelines();
        let is_refresh = self.now - self.commits.refreshed_at > REFRESH_INTERVAL;
        if is_refresh {
            self.commits.refreshed_at = self.now;
        }
        let unconfirmed = self.first_unconfirmed_offsets();
        let (mut entries, mut finished) = (Vec::new(), Vec::new());
        for (id, partition) in &self.partitions {
            if partition.commit_after > Some(self.now) {
                continue;
            }
            let is_claim = partition.phase == Phase::Claiming;
            match self.committable(partition, unconfirmed.get(id).copied()) {
                Some(checkpoint)
                    if is_claim || is_refresh || Some(checkpoint) != partition.committed =>
                {
                    entries.push(Committing { partition: id, checkpoint, is_claim });
                }
                _ if partition.phase == Phase::Leaving => finished.push(id),
                _ => {}
            }
        }
        finished.into_iter().for_each(|id| self.remove(id));
        if !entries.is_empty() {
            let checkpoints = entries.iter().map(|entry| (entry.partition, entry.checkpoint));
            self.commands.push_back(Command::Commit(checkpoints.collect()));
            (self.commits.under_way, self.commits.began_at) = (Some(entries), self.now);
        }
        self.commands.pop_front()
    }

    /// The first offset that lacks a receipt, which under `ATMOST_ONCE` is behind the commit.
    pub fn confirmed_offset(&self, id: PartitionId) -> Option<i64> {
        let partition = self.partitions.get(id)?;
        let producers =
            partition.lanes.iter().filter_map(|lane| self.producers.get(lane.producer?));
        let spans = producers.flat_map(|it| it.unconfirmed()).flat_map(|contents| &contents.spans);
        let unconfirmed = spans.filter(|span| span.partition == id).map(|span| span.first_offset);
        partition.confirmed_offset(unconfirmed.min())
    }

    fn first_unconfirmed_offsets(&self) -> SecondaryMap<PartitionId, i64> {
        let mut offsets = SecondaryMap::<PartitionId, i64>::new();
        let contents = self.producers.values().flat_map(|producer| producer.unconfirmed());
        for span in contents.flat_map(|contents| &contents.spans) {
            let first = offsets
                .get(span.partition)
                .map_or(span.first_offset, |&it| it.min(span.first_offset));
            offsets.insert(span.partition, first);
        }
        offsets
    }

    fn committable(&self, partition: &Partition, unconfirmed: Option<i64>) -> Option<Checkpoint> {
        let position = partition.position?;
        let offset = if partition.commits_first() {
            position.offset.max(partition.taken_until)
        } else {
            partition.confirmed_offset(unconfirmed.filter(|_| Rule::CommitAfterReceipt.holds()))?
        };
        // Lets the next owner route over new Pulsar partitions at once, and still keep order.
        let is_last = partition.phase == Phase::Leaving && partition.repeats_blindly();
        Some(Checkpoint {
            offset,
            unsent_from: is_last.then(|| partition.unsent_from()),
            ..position
        })
    }

    pub(super) fn commit_ended(&mut self, failed: &[PartitionId]) {
        let failed: SecondaryMap<_, _> = failed.iter().map(|id| (*id, ())).collect();
        let fails_all = !failed.is_empty() && !Rule::CommitFailsAlone.holds();
        for entry in self.commits.under_way.take().into_iter().flatten() {
            let Some(partition) = self.partitions.get_mut(entry.partition) else { continue };
            let has_failed = fails_all || failed.contains_key(entry.partition);
            // A commit that failed may have been stored all the same.
            partition.committed = (!has_failed).then_some(entry.checkpoint);
            partition.commit_after = has_failed.then(|| self.now + RETRY_DELAY);
            if has_failed {
                continue;
            } else if partition.phase == Phase::Leaving {
                self.commits.is_due = true;
            } else if entry.is_claim {
                self.read(entry.partition, Phase::Flowing);
            }
        }
        // Frames wait for a commit under `ATMOST_ONCE`, and before their lane is pipelined.
        let waiting = self.producers.iter().filter(|(_, producer)| !producer.queued.is_empty());
        for producer in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            self.send_queued(producer);
            self.seal_if_waiting(producer);
        }
    }
}
