//! A Kafka partition from its assignment to its release.

use std::time::{Duration, Instant};

use super::target::Proof;
use super::{
    Bridge, Checkpoint, Command, Notice, Output, PartitionId, ProducerId, ReadBack, Settings,
    TargetId, TargetTraits,
};
use crate::model::rules::Rule;
use crate::model::{Guarantee, is_recreated};

#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    pub kafka_partition: i32,
    pub target: TargetId,
    pub dead_letters: Option<TargetId>,
    pub fingerprint: u64,
    /// Producers open only once a record has shown which schema they need.
    pub peeks: bool,
}

impl Assignment {
    pub fn target_of(&self, output: Output) -> TargetId {
        self.dead_letters.filter(|_| output == Output::DeadLetters).unwrap_or(self.target)
    }
}

/// What Kafka holds about a partition.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub committed_offset: Option<i64>,
    /// The commit's metadata, if it is ours.
    pub checkpoint: Option<Checkpoint>,
    pub topic_id: u128,
    pub log_start: i64,
    pub log_end: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Waits for [`Stored`], and for its targets' partition counts.
    Loading,
    /// Is read with no producers, until a record shows that they are needed, and their schema.
    Peeking,
    Opening,
    /// Waits for a commit that was asked for after every producer had opened.
    Claiming,
    Flowing,
    /// Is paused, and waits until nothing of it is in flight.
    Settling,
    /// Waits for its last commit.
    Leaving,
}

/// The way from one Kafka partition to one Pulsar partition.
#[derive(Clone, Debug, Default)]
pub(super) struct Lane {
    pub producer: Option<ProducerId>,
    /// Ids up to this need no sending, whatever is read again. Ids start at 1.
    pub done: u64,
    /// Ids up to this are at the broker, as far as the open producer was told.
    pub last_sequence_id: u64,
    /// Whether the broker has stored a frame under the present name, and so owes a last sequence id.
    pub has_stored: bool,
    /// How often in a row a producer was told less than [`Self::done`].
    pub stale_openings: u8,
    /// Ids that need no sending, because they were seen in the target.
    pub read_back: ReadBack,
    /// The last sequence id may hide a hole, so only [`Self::read_back`] counts.
    pub may_hide_hole: bool,
}

#[derive(Debug)]
pub(super) struct Partition {
    pub assignment: Assignment,
    /// Those of its target.
    pub settings: Settings,
    pub phase: Phase,
    /// An answer to [`Command::Load`] that is not applied yet.
    pub stored: Option<Stored>,
    /// Its offset is that of the next record to take. `None` until first loaded.
    pub position: Option<Checkpoint>,
    pub committed: Option<Checkpoint>,
    /// One a Pulsar partition, then one for dead letters if there are any.
    pub lanes: Vec<Lane>,
    /// How many of its spans, sealed or not, have no receipt.
    pub outstanding: usize,
    pub output: Output,
    /// The first offset of any frame that was given up.
    pub rewind: Option<i64>,
    /// Past all that this owner may have sent. Under `ATMOST_ONCE`, the offset to commit.
    pub taken_until: i64,
    /// Past all that former owners may have sent, where no last sequence ids can tell.
    pub inherited_until: i64,
    /// Nothing has been read since the last [`Command::Read`].
    pub just_sought: bool,
    /// Counts those commands.
    pub reads: u64,
    /// How many messages of the next record are in batches already.
    pub messages_taken: usize,
    pub peeks: bool,
    /// Its last commit failed, and it is left out of those before this time.
    pub commit_after: Option<Instant>,
    /// [`Bridge::pipeline`] was called since the last commit.
    pub wants_pipeline: bool,
    pub has_recounted: bool,
    pub must_reload: bool,
    /// Its generation changed, so its producers have the wrong names.
    pub must_reopen: bool,
    /// Once it is being released: until when it waits for receipts, and for its last commit.
    pub leave_by: Option<[Instant; 2]>,
}

impl Partition {
    #[inline]
    pub fn deduplicates(&self) -> bool {
        self.settings.guarantee == Guarantee::EffectivelyOnce
    }

    pub fn repeats_blindly(&self) -> bool {
        self.settings.guarantee == Guarantee::AtLeastOnce
    }

    pub fn commits_first(&self) -> bool {
        self.settings.guarantee == Guarantee::AtMostOnce
    }

    pub fn must_leave(&self) -> bool {
        self.leave_by.is_some()
    }

    pub fn is_read(&self) -> bool {
        matches!(self.phase, Phase::Flowing | Phase::Peeking)
    }

    pub fn is_flowing(&self) -> bool {
        self.phase == Phase::Flowing
    }

    pub fn unsent_from(&self) -> i64 {
        self.taken_until.max(self.inherited_until)
    }

    /// The highest id that any lane is known, or said, to hold.
    pub fn highest_id(&self) -> u64 {
        self.lanes
            .iter()
            .map(|lane| lane.done.max(lane.last_sequence_id).max(lane.read_back.highest_id()))
            .max()
            .unwrap_or(0)
    }

    pub fn is_dead_letter_lane(&self, lane: usize) -> bool {
        self.assignment.dead_letters.is_some() && lane + 1 == self.lanes.len()
    }

    /// Dead letters go to their topic's first partition, so that its count never matters.
    pub fn destination(&self, lane: usize) -> (TargetId, u32) {
        match self.assignment.dead_letters {
            Some(dead_letters) if self.is_dead_letter_lane(lane) => (dead_letters, 0),
            _ => (self.assignment.target, lane as u32),
        }
    }
}

impl Bridge {
    pub fn assign(&mut self, assignment: Assignment) -> PartitionId {
        let target = &mut self.targets[assignment.target.0];
        self.targets_in_use += usize::from(target.sources == 0);
        target.sources += 1;
        let id = self.partitions.insert(Partition {
            assignment,
            settings: target.settings,
            phase: Phase::Loading,
            stored: None,
            position: None,
            committed: None,
            lanes: Vec::new(),
            outstanding: 0,
            output: Output::Target,
            rewind: None,
            taken_until: 0,
            inherited_until: 0,
            just_sought: true,
            reads: 0,
            messages_taken: 0,
            peeks: assignment.peeks,
            commit_after: None,
            wants_pipeline: false,
            has_recounted: false,
            must_reload: false,
            must_reopen: false,
            leave_by: None,
        });
        self.commands.push_back(Command::Load(id));
        id
    }

    pub(super) fn loaded(&mut self, id: PartitionId, stored: Stored) {
        if let Some(partition) = self.partitions.get_mut(id).filter(|it| it.phase == Phase::Loading)
        {
            partition.stored = Some(stored);
            self.step(id);
        }
    }

    pub(super) fn counted(&mut self, target: TargetId, count: u32, traits: TargetTraits) {
        self.targets[target.0].traits = traits;
        let was_awaited = std::mem::take(&mut self.targets[target.0].is_being_recounted);
        let known = self.targets[target.0].partitions.replace(count);
        if known.is_some_and(|known| has_shrunk(known, count)) {
            // The topic was made anew in another shape, so its producers lead nowhere.
            let producers = self.producers.iter().filter(|(_, it)| it.target == target);
            for producer in producers.map(|(id, _)| id).collect::<Vec<_>>() {
                self.close(producer);
            }
        }
        if was_awaited || known.is_none() {
            self.partition_ids().into_iter().for_each(|id| self.step(id));
        }
    }

    pub(super) fn see_topic_id(&mut self, id: PartitionId, topic_id: u128) {
        if let Some(partition) = self.partitions.get_mut(id)
            && partition.position.is_some_and(|position| position.topic_id != topic_id)
            && partition.phase != Phase::Loading
        {
            partition.must_reload = true;
            self.interrupt(id);
        }
    }

    /// Stops reading, delivers and commits what was read, then releases the partition. It waits
    /// for receipts until the first of `timeouts`, and for its last commit until the second.
    pub fn release(&mut self, id: PartitionId, timeouts: [Duration; 2]) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        let (known, deadlines) = (partition.leave_by, timeouts.map(|timeout| self.now + timeout));
        partition.leave_by = Some(known.map_or(deadlines, |known| known.min(deadlines)));
        if known.is_none() {
            self.interrupt(id);
        }
    }

    /// Gives up what is in flight, so that the partition can commit what was confirmed and go.
    pub(super) fn give_up(&mut self, id: PartitionId) {
        let lanes = self.partitions.get(id).into_iter().flat_map(|partition| &partition.lanes);
        let carries = |producer: &_| self.producers.get(*producer).is_some_and(|it| it.carries(id));
        for producer in lanes.filter_map(|lane| lane.producer).filter(carries).collect::<Vec<_>>() {
            self.close(producer);
        }
    }

    /// Forgets a partition that another member owns already. Nothing more is sent or committed.
    pub fn lose(&mut self, id: PartitionId) {
        if !Rule::DropWhenLost.holds() {
            return self.release(id, [Duration::from_secs(3600); 2]);
        }
        if let Some(partition) = self.partitions.get_mut(id) {
            // In this phase, closing a producer starts nothing new.
            (partition.phase, partition.leave_by) = (Phase::Leaving, Some([self.now; 2]));
            self.give_up(id);
            self.remove(id);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.partitions.is_empty() && !self.is_committing()
    }

    /// Whether the partition is being read, or about to be.
    pub fn is_running(&self, id: PartitionId) -> bool {
        self.partitions.get(id).is_some_and(Partition::is_read)
    }

    /// Tells apart the times that the partition has been read, while it is.
    #[inline]
    pub(super) fn read_number(&self, id: PartitionId) -> Option<u64> {
        self.partitions.get(id).filter(|it| it.is_read()).map(|it| it.reads)
    }

    pub(super) fn last_receipt_for(&self, id: PartitionId) -> Option<Instant> {
        self.targets[self.partitions.get(id)?.assignment.target.0].last_receipt
    }

    /// The offset of the next record to take.
    pub fn position(&self, id: PartitionId) -> Option<i64> {
        Some(self.partitions.get(id)?.position?.offset)
    }

    pub fn committed_offset(&self, id: PartitionId) -> Option<i64> {
        Some(self.partitions.get(id)?.committed?.offset)
    }

    /// Pauses the partition and lets it settle. It then goes through all that precedes reading.
    pub fn interrupt(&mut self, id: PartitionId) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        match partition.phase {
            Phase::Settling | Phase::Leaving => return,
            Phase::Loading if !partition.must_leave() => return,
            Phase::Flowing | Phase::Peeking => self.commands.push_back(Command::Pause(id)),
            Phase::Loading | Phase::Opening | Phase::Claiming => {}
        }
        partition.phase = Phase::Settling;
        self.commits.void_claim(id);
        self.seal_all_of(id);
        self.step(id);
    }

    /// Moves the partition on as far as it can go.
    pub(super) fn step(&mut self, id: PartitionId) {
        let Some(partition) = self.partitions.get(id) else { return };
        match partition.phase {
            Phase::Loading => self.finish_loading(id),
            Phase::Opening if self.are_lanes_open(id) => self.finish_opening(id),
            Phase::Settling if partition.outstanding == 0 => self.finish_settling(id),
            _ => {}
        }
    }

    fn finish_loading(&mut self, id: PartitionId) {
        let Partition { assignment, stored, position, .. } = self.partitions[id];
        let count = |target: TargetId| self.targets[target.0].partitions;
        let (Some(stored), Some(pulsar_partitions)) = (stored, count(assignment.target)) else {
            return;
        };
        if assignment.dead_letters.is_some_and(|target| count(target).is_none()) {
            return;
        }
        let seems_shrunk = |it: Checkpoint| has_shrunk(it.pulsar_partitions, pulsar_partitions);
        if stored.checkpoint.is_some_and(seems_shrunk)
            && Rule::RecountBeforeShrinking.holds()
            && !std::mem::replace(&mut self.partitions[id].has_recounted, true)
        {
            self.targets[assignment.target.0].is_being_recounted = true;
            self.commands.push_back(Command::Count(assignment.target));
        }
        if self.targets[assignment.target.0].is_being_recounted {
            return;
        }
        let fresh = Checkpoint {
            offset: stored.committed_offset.unwrap_or(stored.log_start),
            generation: self.new_generation(),
            topic_id: stored.topic_id,
            leader_epoch: None,
            pulsar_partitions,
            fingerprint: assignment.fingerprint,
            unsent_from: None,
            is_pipelined: false,
        };
        // On a reload, what this process knows is newer than what it has committed.
        let (mut start, notice) = match position {
            Some(known) => {
                resume(Some(known), Checkpoint { offset: known.offset, ..fresh }, &stored)
            }
            None => resume(stored.checkpoint, fresh, &stored),
        };
        self.commands.extend(notice.map(|it| Command::Notify(id, it)));
        if start.offset < stored.log_start {
            let expired = Notice::Expired { from: start.offset, to: stored.log_start };
            self.notify(id, expired);
            start.offset = stored.log_start;
        }

        let partition = &mut self.partitions[id];
        partition.stored = None;
        if position.is_none() {
            partition.committed =
                stored.checkpoint.filter(|it| Some(it.offset) == stored.committed_offset);
            // Lanes cost a producer each, so a partition with nothing to copy opens none yet.
            partition.peeks |= partition.deduplicates() && start.offset == stored.log_end;
        }
        if position.is_some_and(|known| known.generation == start.generation) {
            partition.position = Some(start);
        } else {
            self.start_afresh(id, start);
        }
        let inherited = stored.checkpoint.filter(|it| it.generation == start.generation);
        if let Some(inherited) =
            inherited.filter(|_| position.is_none() && self.partitions[id].repeats_blindly())
        {
            self.partitions[id].inherited_until = inherited.unsent_from.unwrap_or(stored.log_end);
        }
        self.start(id);
    }

    /// Forgets all that is known of the partition's lanes. Nothing may be in flight.
    pub(super) fn start_afresh(&mut self, id: PartitionId, start: Checkpoint) {
        self.close_lanes(id);
        let partition = &mut self.partitions[id];
        let dead_letter_lanes = usize::from(partition.assignment.dead_letters.is_some());
        partition.lanes =
            vec![Lane::default(); start.pulsar_partitions.max(1) as usize + dead_letter_lanes];
        partition.position = Some(start);
        (partition.taken_until, partition.inherited_until) = (start.offset, start.offset);
    }

    /// Takes a new generation at the present offset, routed by the present partition count.
    pub(super) fn renew(&mut self, id: PartitionId, change: impl FnOnce(&mut Checkpoint)) {
        let Some(mut start) = self.partitions[id].position else { return };
        start.generation = self.new_generation();
        change(&mut start);
        self.start_afresh(id, start);
    }

    fn start(&mut self, id: PartitionId) {
        let partition = &self.partitions[id];
        if partition.peeks {
            return self.read(id, Phase::Peeking);
        }
        if let Some((stored, actual)) = self.other_partition_count(id)
            && has_shrunk(stored, actual)
        {
            self.reroute(id, actual);
        }
        self.partitions[id].phase = Phase::Opening;
        self.open_lanes(id);
        self.step(id);
    }

    fn finish_opening(&mut self, id: PartitionId) {
        if let Some(count) = self.due_partition_count(id) {
            self.reroute(id, count);
            return self.start(id);
        }
        if !Rule::ClaimBeforeSending.holds() {
            return self.read(id, Phase::Flowing);
        }
        self.partitions[id].phase = Phase::Claiming;
        self.commit_soon();
    }

    pub(super) fn read(&mut self, id: PartitionId, phase: Phase) {
        let partition = &mut self.partitions[id];
        let Some(Checkpoint { offset, leader_epoch, .. }) = partition.position else { return };
        (partition.phase, partition.just_sought, partition.messages_taken) = (phase, true, 0);
        partition.reads += 1;
        self.commands.push_back(Command::Read { partition: id, offset, leader_epoch });
    }

    fn finish_settling(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id];
        if let Some((position, rewind)) = partition.position.as_mut().zip(partition.rewind.take()) {
            position.offset = position.offset.min(rewind);
        }
        if partition.must_leave() {
            partition.phase = Phase::Leaving;
            if partition.commits_first() {
                self.hand_back_unsent(id);
            }
            return self.commit_soon();
        }
        if std::mem::take(&mut partition.must_reopen) {
            self.close_lanes(id);
        }
        let partition = &mut self.partitions[id];
        if std::mem::take(&mut partition.must_reload) {
            partition.phase = Phase::Loading;
            return self.commands.push_back(Command::Load(id));
        }
        self.start(id);
    }

    /// `ATMOST_ONCE` commits ahead. Its last commit goes back as far as nothing can be repeated.
    fn hand_back_unsent(&mut self, id: PartitionId) {
        let Some(position) = self.position(id) else { return };
        let sent_until =
            self.partitions[id].offset_after(self.partitions[id].highest_id()).max(position);
        self.partitions[id].taken_until = sent_until;
        if sent_until > position {
            let messages = sent_until.abs_diff(position) as usize;
            self.notify(id, Notice::Dropped { messages });
        }
    }

    pub(super) fn remove(&mut self, id: PartitionId) {
        self.close_lanes(id);
        if let Some(partition) = self.partitions.remove(id) {
            let target = &mut self.targets[partition.assignment.target.0];
            target.sources -= 1;
            self.targets_in_use -= usize::from(target.sources == 0);
        }
        self.commands.push_back(Command::Released(id));
    }

    /// The count that the partition routes by and the one that its target has, if they differ.
    #[inline]
    fn other_partition_count(&self, id: PartitionId) -> Option<(u32, u32)> {
        let partition = &self.partitions[id];
        let stored = partition.position?.pulsar_partitions;
        let actual = self.targets[partition.assignment.target.0].partitions?;
        (stored != actual).then_some((stored, actual))
    }

    /// The count to switch to, once no record from here on can be in a lane already.
    #[inline(always)]
    pub(super) fn due_partition_count(&self, id: PartitionId) -> Option<u32> {
        let (stored, actual) = self.other_partition_count(id)?;
        let partition = &self.partitions[id];
        let is_past_lanes = || {
            let next = partition.position.map_or(0, |position| position.offset);
            partition.sequence_id(next, 0) > partition.highest_id()
                && next >= partition.unsent_from()
                || !Rule::KeepCountUntilPastLanes.holds()
        };
        (has_shrunk(stored, actual) || !partition.settings.pins_partition_count && is_past_lanes())
            .then_some(actual)
    }

    fn reroute(&mut self, id: PartitionId, pulsar_partitions: u32) {
        self.renew(id, |start| start.pulsar_partitions = pulsar_partitions);
        self.notify(id, Notice::Rerouted { pulsar_partitions });
    }

    /// Lets go of the partition's producers, of which none may carry its records.
    fn close_lanes(&mut self, id: PartitionId) {
        for lane in &mut self.partitions[id].lanes {
            (lane.last_sequence_id, lane.has_stored) = (0, false);
            if let Some(producer) = lane.producer.take()
                && self.producers.get(producer).is_some_and(|it| it.lane.is_some())
            {
                self.producers.remove(producer);
                self.commands.push_back(Command::Close(producer));
            }
        }
        let Assignment { target, dead_letters, .. } = self.partitions[id].assignment;
        for target in dead_letters.into_iter().chain([target]) {
            let target = &mut self.targets[target.0];
            if matches!(target.deduplication, Proof::Sought(seeker, _) if seeker == id) {
                target.deduplication = Proof::Missing;
            }
        }
    }
}

/// Pulsar can only add partitions, and only to a partitioned topic. Any other change is a new topic.
fn has_shrunk(before: u32, after: u32) -> bool {
    after < before || before == 0 && after > 0
}

/// Where to start: from `known` if all that it was committed under still holds, else from `fresh`.
fn resume(
    known: Option<Checkpoint>,
    fresh: Checkpoint,
    stored: &Stored,
) -> (Checkpoint, Option<Notice>) {
    let Some(known) = known else { return (fresh, None) };
    if known.offset != fresh.offset && Rule::RenewOnOtherOffset.holds() {
        return (fresh, None);
    }
    if is_recreated(known.topic_id, fresh.topic_id) && Rule::RenewOnOtherTopic.holds() {
        return (Checkpoint { offset: stored.log_start, ..fresh }, Some(Notice::TopicRecreated));
    }
    if known.fingerprint != fresh.fingerprint && Rule::RenewOnOtherFingerprint.holds() {
        return (Checkpoint { leader_epoch: known.leader_epoch, ..fresh }, None);
    }
    (
        Checkpoint { offset: fresh.offset, topic_id: fresh.topic_id, unsent_from: None, ..known },
        None,
    )
}
