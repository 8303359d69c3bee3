//! A task's transaction, and the local store that may follow it once it is committed.

use std::time::Instant;

use super::checkpoint::TABLE_METADATA;
use super::replay::StorePosition;
use super::{Inputs, OwnTopic, Result, Task, TaskError, Transactions};
use crate::model::rules::Rule;
use crate::model::{Committed, ErrorClass, Log, Position, TopicPartition};

const LOTS_A_TRANSACTION: usize = 12;

impl Task<'_> {
    /// Ends the task, after a stop or an error. Commits what is done unless the error spoils it, and
    /// leaves a store that `outlasts` the task's thread ready for the next start.
    pub fn close(
        &mut self,
        now: Instant,
        (inputs, kafka): (&mut impl Inputs, &mut impl Transactions),
        ended: Result<()>,
        outlasts: bool,
    ) -> Result<()> {
        let restarts = match ended {
            Ok(()) | Err(TaskError::BadRecord(..) | TaskError::Format(_)) => false,
            Err(TaskError::Outdated(_)) => true,
            Err(_) => return ended,
        };
        if self.uncommitted(inputs).is_some() {
            self.commit(now, inputs, kafka)?;
        }
        match (outlasts || restarts).then(|| self.save_store(now, kafka)) {
            Some(Err(error)) if error.class() != ErrorClass::Retry => Err(error),
            // Without Kafka's word the store stays at its last place, which is still true.
            _ => ended,
        }
    }

    /// Between transactions, compares one of its partitions with what it has written there.
    pub fn see_log(&mut self, topic: OwnTopic, log: Log) -> Result<()> {
        if log.end < self.ends[topic as usize] {
            return Err(cut_back(topic));
        }
        if topic == OwnTopic::State {
            self.state_log = log;
        }
        Ok(())
    }

    pub(super) fn commit(
        &mut self,
        now: Instant,
        inputs: &mut impl Inputs,
        kafka: &mut impl Transactions,
    ) -> Result<()> {
        self.packer.seal();
        self.send_packs(kafka)?;
        self.send_changes(kafka)?;
        if !Rule::PositionsWithOutputs.holds() {
            self.flush(kafka).and_then(|()| kafka.commit())?;
        }
        kafka.send_offsets(&self.note_positions(inputs))?;
        self.flush(kafka)?;
        self.streaks.save(&mut self.pipeline.store);
        // Logged last, so the state topic's end is the store's place.
        self.checkpoint.save(&mut self.pipeline.store);
        self.send_changes(kafka)?;
        self.flush(kafka)?;
        kafka.commit()?;
        let outbox_end = self.checkpoint.outbox_end;
        self.has_marker =
            [true, outbox_end > 0 && outbox_end == self.ends[OwnTopic::Outbox as usize]];
        self.renewed.get_or_insert(now);
        self.committed.extend(self.open.take().map(|open| open.counts));
        Ok(())
    }

    /// Writes the positions into the checkpoint, and gives the offsets that the group lacks.
    fn note_positions(&mut self, inputs: &mut impl Inputs) -> Vec<(TopicPartition, Committed)> {
        inputs.take_moved();
        let mut offsets = Vec::new();
        for (feed, partition, cursor) in inputs.cursors() {
            let (progress, offset) = (&mut self.checkpoint.feeds[feed], cursor.next_offset);
            let before = progress.cursors.insert(partition, cursor).map(|it| it.next_offset);
            let is_news = before != Some(offset) || self.renewed.is_none();
            if is_news && self.setup.plan.speaks_for(self.setup.number, feed, partition) {
                let at = TopicPartition { topic: progress.topic.name.clone(), partition };
                offsets.push((at, Committed { offset, metadata: TABLE_METADATA.into() }));
            }
        }
        offsets
    }

    /// Lets Kafka store most of a large transaction while it is still being filled. Changes wait
    /// until there are many, so that a busy key is sent seldom.
    pub(super) fn send_ahead(&mut self, kafka: &mut impl Transactions) -> Result<()> {
        let changed_bytes = self.pipeline.store.unlogged_bytes();
        if changed_bytes > self.setup.budget.transaction / LOTS_A_TRANSACTION {
            self.open.get_or_insert_default().sent_bytes += changed_bytes;
            self.send_changes(kafka)?;
        }
        self.send_packs(kafka)
    }

    fn send_packs(&mut self, kafka: &mut impl Transactions) -> Result<()> {
        for pack in self.packer.take_sealed() {
            self.open.get_or_insert_default().sent_bytes += pack.len();
            kafka.send(OwnTopic::Outbox, None, Some(&pack))?;
        }
        Ok(())
    }

    fn send_changes(&mut self, kafka: &mut impl Transactions) -> Result<()> {
        self.pipeline.store.log_changes(|key, value| kafka.send(OwnTopic::State, Some(key), value))
    }

    fn flush(&mut self, kafka: &mut impl Transactions) -> Result<()> {
        for (topic, offset) in kafka.flush()? {
            let end = std::mem::replace(&mut self.ends[topic as usize], offset + 1);
            let marker = i64::from(std::mem::take(&mut self.has_marker[topic as usize]));
            if offset < end + marker && Rule::ReceiptsOnlyGoOn.holds() {
                return Err(cut_back(topic));
            }
            if topic == OwnTopic::Outbox {
                self.checkpoint.outbox_end = offset + 1;
            }
        }
        Ok(())
    }

    /// A receipt names no leader epoch, so the place takes that of a later look at the log.
    pub(super) fn save_store(&mut self, now: Instant, kafka: &mut impl Transactions) -> Result<()> {
        let offset = self.ends[OwnTopic::State as usize];
        if self.state_log.end < offset {
            self.see_log(OwnTopic::State, kafka.log(OwnTopic::State)?)?;
        }
        let leader_epoch = self.state_log.leader_epoch.filter(|_| Rule::StoreKeepsEpoch.holds());
        let place = StorePosition {
            topic_id: self.setup.topics.state.id,
            position: Position { offset, leader_epoch },
            complete_at: self.started.1 + (now - self.started.0),
        };
        Ok(place.save(&mut self.pipeline.store)?)
    }
}

fn cut_back(topic: OwnTopic) -> TaskError {
    match topic {
        OwnTopic::State => TaskError::truncated_state(),
        OwnTopic::Outbox => TaskError::OutboxInDoubt,
    }
}
