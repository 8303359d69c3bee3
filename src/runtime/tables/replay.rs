//! Bringing a task's local store up to its partition of the state topic.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tracing::info;

use super::context::TaskContext;
use super::directory::Directory;
use super::error::TaskError;
use super::own_topics::OwnTopics;
use super::reader::{PartitionReader, own_reader};
use crate::kafka::Position;
use crate::table::codec::{Encode, Malformed, Reader};
use crate::table::{Disk, StateKey, Store, StoreError};

pub(super) const TRUNCATED: &str = "the state topic has been cut back since it was written";

/// How far into the state topic a local store goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StorePosition {
    pub topic_id: u128,
    pub position: Position,
    /// Since 1970. The store has seen every delete from before this time.
    pub complete_at: Duration,
}

impl StorePosition {
    pub fn now(topic_id: u128, position: Position) -> Self {
        let complete_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { topic_id, position, complete_at }
    }

    /// Writes all of the store's changes to its disk.
    pub fn save(self, store: &mut Store) -> Result<(), StoreError> {
        store.spill(|out| {
            out.extend(self.topic_id.to_be_bytes());
            out.put_signed(self.position.offset);
            out.put_number(self.complete_at.as_secs());
            // Last, where a release that knows nothing of it stops reading.
            if let Some(epoch) = self.position.leader_epoch {
                out.put_signed(epoch.into());
            }
        })
    }

    pub fn load(store: &Store) -> Result<Option<Self>, StoreError> {
        let read = |mut reader: Reader| -> Result<Self, Malformed> {
            let (topic_id, offset) = (u128::from_be_bytes(reader.array()?), reader.signed()?);
            let complete_at = Duration::from_secs(reader.number()?);
            let leader_epoch = reader.signed().ok().and_then(|epoch| epoch.try_into().ok());
            Ok(Self { topic_id, position: Position { offset, leader_epoch }, complete_at })
        };
        Ok(store.get(&StateKey::place())?.map(|entry| read(entry.reader())).transpose()?)
    }

    /// Why reading on from here would not give the state that the topic holds.
    fn flaw(self, topics: &OwnTopics, end: i64) -> Option<&'static str> {
        let age = Self::now(0, self.position).complete_at.abs_diff(self.complete_at);
        if self.topic_id != topics.state.id || self.topic_id == 0 {
            Some("it cannot be told to be of this state topic")
        } else if self.position.offset > end {
            Some(TRUNCATED)
        } else if age > topics.delete_retention.mul_f64(0.9) {
            Some("it is older than the state topic's delete.retention.ms")
        } else {
            None
        }
    }
}

/// `end` is the high watermark, from after the task's former owner was fenced.
pub(super) fn replay_state(
    task: &TaskContext,
    directory: &Directory,
    end: i64,
) -> Result<Store, TaskError> {
    let TaskContext { plan, topics, status, number, .. } = *task;
    let mut store = Store::on(Disk::open(&directory.store(), task.budget.block_cache)?);
    let stored = StorePosition::load(&store).map_err(|error| match error {
        StoreError::Malformed(malformed) => TaskError::Discard(malformed.to_string()),
        other => other.into(),
    })?;
    if let Some(flaw) = stored.and_then(|place| place.flaw(topics, end)) {
        return Err(TaskError::Discard(flaw.into()));
    }
    if end == 0 {
        return Ok(store);
    }

    let place = stored.unwrap_or(StorePosition::now(topics.state.id, 0.into()));
    let (first, started) = (place.position.offset, Instant::now());
    let (consumer, [at, _]) = (own_reader(plan, task.budget.kafka)?, task.own_partitions());
    let mut reader = PartitionReader::open(plan, &consumer, &at, place.position)?;
    while !reader.has_reached(end) {
        status.replaying(number, end - reader.cursor.position().offset)?;
        reader.poll(|item| {
            let record = item.record(&at.topic, &[]);
            Ok(store.replay(record.key.unwrap_or_default(), record.value)?)
        })?;
        if reader.is_truncated {
            return Err(TaskError::Discard(TRUNCATED.into()));
        }
        if store.recent_bytes() > task.budget.recent {
            StorePosition { position: reader.cursor.position(), ..place }.save(&mut store)?;
            status.progressed();
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    info!("task {number} restored its state from offset {first} to {end} in {seconds:.1} s");
    Ok(store)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::TopicInfo;

    #[test]
    fn a_store_is_of_no_use_once_it_may_have_missed_a_change() {
        let topic = TopicInfo { name: "state".into(), id: 7, partitions: 1 };
        let day = Duration::from_secs(86_400);
        let topics = OwnTopics { state: topic.clone(), outbox: topic, delete_retention: day };
        let place = StorePosition::now(7, 100.into());
        assert_eq!(place.flaw(&topics, 100), None);
        assert!(place.flaw(&topics, 99).is_some());
        assert!(StorePosition { topic_id: 8, ..place }.flaw(&topics, 100).is_some());
        assert!(
            StorePosition { complete_at: place.complete_at - day, ..place }
                .flaw(&topics, 100)
                .is_some()
        );
    }
}
