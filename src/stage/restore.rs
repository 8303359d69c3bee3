//! Bringing a task's local store up to its partition of the state topic.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tracing::info;

use super::admin::{OwnTopics, true_ends};
use super::assignment::Assignment;
use super::directory::Directory;
use super::halt::Halt;
use super::plan::committed_only;
use crate::kafka::{Buffers, Fetched, ItemKind, Probe, TopicPartition};
use crate::table::codec::{Encode, Malformed, Reader};
use crate::table::{Disk, StateKey, Store, StoreError};

/// How far into the state topic a local store goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub topic_id: u128,
    pub next_offset: i64,
    /// Since 1970. The store has seen every delete from before this time.
    pub complete_at: Duration,
}

impl Place {
    pub fn now(topic_id: u128, next_offset: i64) -> Self {
        let complete_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { topic_id, next_offset, complete_at }
    }

    /// Writes all of the store's changes to its disk.
    pub fn save(self, store: &mut Store) -> Result<(), StoreError> {
        store.spill(|out| {
            out.extend(self.topic_id.to_be_bytes());
            out.put_signed(self.next_offset);
            out.put_number(self.complete_at.as_secs());
        })
    }

    pub fn load(store: &Store) -> Result<Option<Self>, StoreError> {
        let read = |mut reader: Reader| -> Result<Self, Malformed> {
            Ok(Self {
                topic_id: u128::from_be_bytes(reader.array()?),
                next_offset: reader.signed()?,
                complete_at: Duration::from_secs(reader.number()?),
            })
        };
        Ok(store.get(&StateKey::place())?.map(|entry| read(entry.reader())).transpose()?)
    }

    /// Why reading on from here would not give the state that the topic holds.
    fn flaw(self, topics: &OwnTopics, end: i64) -> Option<&'static str> {
        let age = Self::now(0, 0).complete_at.abs_diff(self.complete_at);
        if self.topic_id != topics.state.id || self.topic_id == 0 {
            Some("it cannot be told to be of this state topic")
        } else if self.next_offset > end {
            Some("it is ahead of the state topic")
        } else if age > topics.delete_retention.mul_f64(0.9) {
            Some("it is older than the state topic's delete.retention.ms")
        } else {
            None
        }
    }
}

/// The task's former owner must have been fenced.
pub(super) fn restore(task: &Assignment, directory: &Directory) -> Result<Store, Halt> {
    let Assignment { plan, topics, .. } = *task;
    let at = TopicPartition { topic: plan.names.state.clone(), partition: task.number };
    let end = true_ends(plan, std::slice::from_ref(&at))?[0];

    let mut store = Store::on(Disk::open(&directory.store(), task.budget.block_cache)?);
    let stored = Place::load(&store).map_err(|error| Halt::Discard(error.to_string()))?;
    if let Some(flaw) = stored.and_then(|place| place.flaw(topics, end)) {
        return Err(Halt::Discard(flaw.into()));
    }
    let mut place = stored.unwrap_or(Place::now(topics.state.id, 0));
    let (first, started) = (place.next_offset, Instant::now());
    if first >= end {
        return Ok(store);
    }

    let probe = Probe::new(
        &committed_only(plan.client()),
        plan.group(),
        Buffers::within(task.budget.kafka),
    )?;
    probe.read(&[(at.clone(), first)])?;
    let mut fetched = Fetched::default();
    let mut last_news = Instant::now();
    while place.next_offset < end {
        task.status.restoring(task.number, end - place.next_offset)?;
        probe.fetch(&mut fetched, Duration::from_millis(100))?;
        if fetched.front().is_some() {
            last_news = Instant::now();
        } else if last_news.elapsed() > Duration::from_secs(30) {
            let servers = plan.client().bootstrap_servers();
            return Err(Halt::Retry(format!("Kafka at {servers} does not serve {at}")));
        }
        while let Some(item) = fetched.front() {
            place.next_offset = match item.kind() {
                ItemKind::Record => {
                    let record = item.record(&at.topic, &[]);
                    store.replay(record.key.unwrap_or_default(), record.value)?;
                    item.offset() + 1
                }
                ItemKind::End => item.offset(),
                ItemKind::Error(code, why) => {
                    return Err(plan.cannot(&format!("read {at}"), code, why).into());
                }
            };
            fetched.advance();
        }
        if store.recent_bytes() > task.budget.recent {
            place.save(&mut store)?;
        }
    }
    let (number, seconds) = (task.number, started.elapsed().as_secs_f64());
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
        let place = Place::now(7, 100);
        assert_eq!(place.flaw(&topics, 100), None);
        assert!(place.flaw(&topics, 99).is_some());
        assert!(Place { topic_id: 8, ..place }.flaw(&topics, 100).is_some());
        assert!(
            Place { complete_at: place.complete_at - day, ..place }.flaw(&topics, 100).is_some()
        );
    }
}
