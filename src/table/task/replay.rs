//! Bringing a task's local store up to its partition of the state topic.

use std::time::Duration;

use super::{OwnTopic, OwnTopics, TaskError, TaskSetup, Transactions};
use crate::model::rules::Rule;
use crate::model::{Position, Record};
use crate::table::codec::{Encode, Malformed, Reader};
use crate::table::{StateKey, Store, StoreError};

/// How far into the state topic a local store goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StorePosition {
    pub topic_id: u128,
    pub position: Position,
    /// Since 1970. The store has seen every delete from before this time.
    pub complete_at: Duration,
}

impl StorePosition {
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
    fn flaw(self, topics: &OwnTopics, unix_time: Duration) -> Option<&'static str> {
        let is_old = unix_time.abs_diff(self.complete_at) > topics.delete_retention.mul_f64(0.9);
        if self.topic_id != topics.state.id || self.topic_id == 0 {
            return Some("it cannot be told to be of this state topic");
        }
        (is_old && Rule::StoreExpires.holds())
            .then_some("it is older than the state topic's delete.retention.ms")
    }
}

/// `end` is the high watermark, from after the task's former owner was fenced.
pub(super) fn replay_state(
    &TaskSetup { topics, budget, .. }: &TaskSetup,
    store: &mut Store,
    kafka: &mut impl Transactions,
    end: i64,
    unix_time: Duration,
) -> Result<(), TaskError> {
    let stored = StorePosition::load(store).map_err(|error| match error {
        StoreError::Malformed(malformed) => TaskError::StaleStore(malformed.to_string()),
        other => other.into(),
    })?;
    if let Some(flaw) = stored.and_then(|place| place.flaw(topics, unix_time)) {
        return Err(TaskError::StaleStore(flaw.into()));
    }
    let (topic_id, position) = (topics.state.id, 0.into());
    let place = stored.unwrap_or(StorePosition { topic_id, position, complete_at: unix_time });
    let replay = |record: &Record, position| {
        store.replay(record.key.unwrap_or_default(), record.value)?;
        if store.recent_bytes() > budget.recent {
            StorePosition { position, ..place }.save(store)?;
        }
        Ok(())
    };
    let is_whole = place.position.offset <= end
        && (end == 0 || kafka.read(OwnTopic::State, (place.position, end), replay)?);
    if is_whole { Ok(()) } else { Err(TaskError::truncated_state()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TopicInfo;

    #[test]
    fn a_store_is_of_no_use_once_it_may_have_missed_a_change() {
        let topic = TopicInfo { name: "state".into(), id: 7, partitions: 1 };
        let day = Duration::from_secs(86_400);
        let topics = OwnTopics { state: topic.clone(), outbox: topic, delete_retention: day };
        let place = StorePosition { topic_id: 7, position: 100.into(), complete_at: day };
        assert_eq!(place.flaw(&topics, day), None);
        assert!(StorePosition { topic_id: 8, ..place }.flaw(&topics, day).is_some());
        assert!(place.flaw(&topics, day * 2).is_some());
    }
}
