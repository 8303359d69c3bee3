//! What may be committed, and what a commit's success allows. One commit is under way at a time.

use slotmap::SecondaryMap;

use super::partition::{Partition, Phase};
use super::rules::Rule;
use super::{Action, Checkpoint, Delivery, PartitionId};

#[derive(Debug, Default)]
pub(super) struct Commits {
    is_due: bool,
    /// The next commit has every partition, changed or not.
    is_refresh_due: bool,
    under_way: Option<Vec<Entry>>,
}

#[derive(Debug)]
struct Entry {
    partition: PartitionId,
    checkpoint: Checkpoint,
    /// Whether the partition's producers were all open when this was sent, and still are.
    is_claim: bool,
}

impl Commits {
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

impl<F> Delivery<F> {
    /// Commits whatever has changed, as soon as no other commit is under way.
    pub fn commit_soon(&mut self) {
        self.commits.is_due = true;
    }

    /// Commits every partition, as Kafka may expire an offset that is not committed again.
    pub fn refresh_commits(&mut self) {
        self.commits.is_refresh_due = true;
        self.commit_soon();
    }

    pub fn is_committing(&self) -> bool {
        self.commits.under_way.is_some()
    }

    pub(super) fn start_commit(&mut self) -> Option<Action<F>> {
        if self.is_committing() || !std::mem::take(&mut self.commits.is_due) {
            return None;
        }
        self.end_idle_pipelines();
        let is_refresh = std::mem::take(&mut self.commits.is_refresh_due);
        let unconfirmed = self.first_unconfirmed_offsets();
        let (mut entries, mut finished) = (Vec::new(), Vec::new());
        for (id, partition) in &self.partitions {
            let is_claim = partition.phase == Phase::Claiming;
            match self.committable(partition, unconfirmed.get(id).copied()) {
                Some(checkpoint)
                    if is_claim || is_refresh || Some(checkpoint) != partition.committed =>
                {
                    entries.push(Entry { partition: id, checkpoint, is_claim });
                }
                _ if partition.phase == Phase::Leaving => finished.push(id),
                _ => {}
            }
        }
        finished.into_iter().for_each(|id| self.remove(id));
        if !entries.is_empty() {
            let checkpoints = entries.iter().map(|entry| (entry.partition, entry.checkpoint));
            self.actions.push_back(Action::Commit(checkpoints.collect()));
            self.commits.under_way = Some(entries);
        }
        self.actions.pop_front()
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
        let offset = if self.commits_first() {
            position.offset.max(partition.taken_until)
        } else {
            partition.confirmed_offset(unconfirmed.filter(|_| Rule::CommitAfterReceipt.holds()))?
        };
        // Lets the next owner route over new Pulsar partitions at once, and still keep order.
        let is_last = partition.phase == Phase::Leaving && self.repeats_blindly();
        Some(Checkpoint {
            offset,
            unsent_from: is_last.then(|| partition.unsent_from()),
            ..position
        })
    }

    /// A failed commit is tried again at once, so the caller should wait before it reports one.
    pub fn commit_ended(&mut self, succeeded: bool) {
        for entry in self.commits.under_way.take().into_iter().flatten() {
            let Some(partition) = self.partitions.get_mut(entry.partition) else { continue };
            // A commit that failed may have been stored all the same.
            partition.committed = succeeded.then_some(entry.checkpoint);
            if !succeeded || partition.phase == Phase::Leaving {
                self.commits.is_due = true;
            } else if entry.is_claim {
                self.read(entry.partition, Phase::Flowing);
            }
        }
        // Frames wait for a commit under `ATMOST_ONCE`, and before their lane is pipelined.
        let waiting = self.producers.iter().filter(|(_, producer)| !producer.queued.is_empty());
        for producer in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            self.send_queued(producer);
        }
    }
}
