//! Whether a record's key has a later record, which a late copy of it would undo.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::commands::kafka::{Kafka, retrying};
use crate::commands::{RecordId, Result};
use crate::model::{Log, TopicPartition};

/// A hash stands for a key, so that memory does not follow the keys' sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(u128);

impl KeyId {
    pub fn of(key: impl AsRef<[u8]>) -> Self {
        Self(xxh3_128(key.as_ref()))
    }
}

/// The furthest that one Kafka partition, or other producers, have come with a key.
#[derive(Clone, Copy)]
struct Furthest {
    partition: Option<u64>,
    offset: i64,
    timestamp: u64,
}

fn partition_hash(topic: &str, partition: i32) -> u64 {
    xxh3_64_with_seed(topic.as_bytes(), partition.unsigned_abs().into())
}

/// Follows some keys. Offsets give the order within a partition, and timestamps elsewhere.
#[derive(Default)]
pub struct Latest(HashMap<KeyId, SmallVec<[Furthest; 1]>>);

impl Latest {
    pub fn watch(&mut self, key: KeyId) {
        self.0.entry(key).or_default();
    }

    /// `origin` is a topic, a partition and an offset.
    pub fn see(&mut self, key: KeyId, origin: Option<(&str, i32, i64)>, timestamp: u64) {
        let Some(all) = self.0.get_mut(&key) else { return };
        let partition = origin.map(|(topic, partition, _)| partition_hash(topic, partition));
        let offset = origin.map_or(0, |(.., offset)| offset);
        match all.iter_mut().find(|it| it.partition == partition) {
            Some(it) => {
                (it.offset, it.timestamp) = (it.offset.max(offset), it.timestamp.max(timestamp))
            }
            None => all.push(Furthest { partition, offset, timestamp }),
        }
    }

    /// `is_same_log`: Kafka still holds the record, so its partition was not made anew. Where the
    /// order is in doubt, the other record counts as later.
    pub fn has_later(&self, record: &RecordId, key: KeyId, is_same_log: bool) -> bool {
        let own = Some(partition_hash(&record.topic, record.partition));
        self.0.get(&key).into_iter().flatten().any(|it| {
            let is_own = it.partition == own;
            is_own && it.offset > record.offset
                || !(is_own && is_same_log) && it.timestamp >= record.timestamp
        })
    }
}

/// What some Kafka topics hold after the records that are watched.
#[derive(Default)]
pub struct Successors {
    latest: Latest,
    oldest_ms: Option<u64>,
    /// The offsets and timestamps of the watched records that the log has not shown.
    unseen: HashMap<TopicPartition, HashSet<(i64, u64)>>,
    read_until: HashMap<TopicPartition, i64>,
    /// Here a record that is gone was replaced, if only by a tombstone that has gone too.
    compacted: HashSet<String>,
}

fn partition_of(record: &RecordId) -> TopicPartition {
    TopicPartition { topic: record.topic.clone(), partition: record.partition }
}

impl Successors {
    pub fn watch(&mut self, record: &RecordId, key: KeyId) {
        self.latest.watch(key);
        self.oldest_ms = self.oldest_ms.into_iter().chain([record.timestamp]).min();
        self.unseen
            .entry(partition_of(record))
            .or_default()
            .insert((record.offset, record.timestamp));
    }

    pub fn is_empty(&self) -> bool {
        self.oldest_ms.is_none()
    }

    pub fn has_read(&self) -> bool {
        !self.read_until.is_empty()
    }

    /// Reads those of `topics` that exist to their ends. A second call reads only what is new.
    pub fn read(&mut self, kafka: &Kafka, topics: Vec<String>) -> Result<()> {
        let Some(oldest_ms) = self.oldest_ms else { return Ok(()) };
        let logs = kafka.logs_of(topics)?;
        let all = Vec::from_iter(logs.iter().map(|(at, _)| at.clone()));
        let by_time = retrying(|| kafka.consumer.offsets_at(&all, oldest_ms.cast_signed()))?;
        let range = |((at, log), by_time): ((TopicPartition, Log), Option<i64>)| {
            let first =
                self.unseen.get(&at).into_iter().flatten().map(|it| it.0).chain(by_time).min();
            let from = self.read_until.get(&at).copied().or(first).unwrap_or(log.stable_end);
            (at, from.max(log.start)..log.stable_end)
        };
        let ranges = Vec::from_iter(logs.into_iter().zip(by_time).map(range));
        kafka.scan(&ranges, |index, record| {
            if let Some(key) = record.key {
                let timestamp = record.timestamp.map_or(0, |it| it.unix_ms.max(0).unsigned_abs());
                let origin = Some((record.topic, record.partition, record.offset));
                self.latest.see(KeyId::of(key), origin, timestamp);
                self.unseen
                    .get_mut(&ranges[index].0)
                    .map(|it| it.remove(&(record.offset, timestamp)));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        for (at, range) in ranges {
            if at.partition == 0
                && kafka.topic_settings(&at.topic)?.is_none_or(|it| it.is_compacted())
            {
                self.compacted.insert(at.topic.clone());
            }
            self.read_until.insert(at, range.end);
        }
        Ok(())
    }

    /// Whether Kafka has been seen to hold this very record.
    pub fn holds(&self, record: &RecordId) -> bool {
        let unseen = self.unseen.get(&partition_of(record));
        unseen.is_some_and(|it| !it.contains(&(record.offset, record.timestamp)))
    }

    pub fn has_later(&self, record: &RecordId, key: KeyId) -> bool {
        let (at, is_held) = (partition_of(record), self.holds(record));
        let is_compacted_away = !is_held
            && self.compacted.contains(&at.topic)
            && self.read_until.get(&at).is_some_and(|end| record.offset < *end);
        is_compacted_away || self.latest.has_later(record, key, is_held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_order_one_partition_and_timestamps_the_rest() {
        let record = RecordId { topic: "t".into(), partition: 0, offset: 5, timestamp: 100 };
        for (origin, timestamp, expected) in [
            (Some(("t", 0, 4)), 99, [false, false]),
            (Some(("t", 0, 4)), 100, [false, true]),
            (Some(("t", 0, 6)), 1, [true, true]),
            (Some(("t", 1, 9)), 99, [false, false]),
            (Some(("u", 0, 0)), 100, [true, true]),
            (None, 101, [true, true]),
        ] {
            let (mut latest, key) = (Latest::default(), KeyId::of("k"));
            latest.watch(key);
            latest.see(KeyId::of("other"), Some(("t", 0, 99)), 999);
            latest.see(key, origin, timestamp);
            let found =
                [true, false].map(|is_same_log| latest.has_later(&record, key, is_same_log));
            assert_eq!(found, expected, "{origin:?}");
        }
    }
}
