//! The records that a group has yet to read, and which of them are still to be found in Pulsar.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use crate::config::Connector;
use crate::kafka::TopicPartition;
use crate::migration::convert::Converters;
use crate::migration::kafka::{Kafka, Partition};
use crate::migration::servers::Servers;
use crate::migration::{Result, progress};

pub struct Unread {
    /// The group's offset in each partition.
    stands: Vec<i64>,
    /// For each partition a bit a record, by offset divided by 64.
    sought: Vec<BTreeMap<i64, u64>>,
    /// Whether Pulsar may hold unread messages that Kafka cannot tell of.
    is_open_ended: bool,
    pub bad: u64,
}

impl Unread {
    pub fn read(
        connector: &Connector,
        kafka: &Kafka,
        servers: &Servers,
        partitions: &[Partition],
        offsets: &HashMap<TopicPartition, i64>,
    ) -> Result<Self> {
        // An offset past the end is from before the topic was re-created.
        let stand =
            |it: &Partition| offsets.get(&it.at).filter(|at| **at <= it.end).map_or(0, |at| *at);
        let ranges: Vec<_> =
            partitions.iter().map(|it| (it.at.clone(), stand(it).max(it.start)..it.end)).collect();
        let mut unread = Self {
            stands: partitions.iter().map(stand).collect(),
            sought: vec![BTreeMap::new(); partitions.len()],
            is_open_ended: partitions.iter().any(|it| stand(it) < it.start),
            bad: 0,
        };
        let lag = ranges.iter().map(|(_, range)| range.end.abs_diff(range.start)).sum();
        let progress = progress::bar("reading Kafka", Some(lag));
        let mut converters = Converters::new(connector, servers.registry.clone());
        kafka.scan(&ranges, |partition, record| {
            match converters.convert(record, |messages| messages.len())? {
                Ok(0) => {}
                Ok(_) => {
                    *unread.sought[partition].entry(record.offset / 64).or_default() |=
                        bit(record.offset)
                }
                Err(_) => unread.bad += 1,
            }
            progress.inc(1);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(unread)
    }

    pub fn is_read(&self, partition: usize, offset: i64) -> bool {
        offset < self.stands[partition]
    }

    /// Whether it was still sought.
    pub fn find(&mut self, partition: usize, offset: i64) -> bool {
        let words = &mut self.sought[partition];
        let Some(word) = words.get_mut(&(offset / 64)).filter(|word| **word & bit(offset) != 0)
        else {
            return false;
        };
        *word &= !bit(offset);
        if *word == 0 {
            words.remove(&(offset / 64));
        }
        true
    }

    pub fn expect_more(&mut self) {
        self.is_open_ended = true;
    }

    pub fn sought(&self) -> u64 {
        self.sought.iter().flat_map(BTreeMap::values).map(|word| u64::from(word.count_ones())).sum()
    }

    pub fn all_found(&self) -> bool {
        !self.is_open_ended && self.sought.iter().all(BTreeMap::is_empty)
    }

    /// Those still sought that the bridge has passed, and so will not send.
    pub fn missing<'a>(
        &self,
        partitions: &'a [Partition],
    ) -> impl Iterator<Item = (&'a TopicPartition, i64)> {
        self.sought.iter().zip(partitions).flat_map(|(words, partition)| {
            let offsets = words.iter().flat_map(|(index, word)| {
                (index * 64..(index + 1) * 64).filter(move |offset| word & bit(*offset) != 0)
            });
            offsets
                .take_while(|offset| *offset < partition.resume)
                .map(|offset| (&partition.at, offset))
        })
    }
}

fn bit(offset: i64) -> u64 {
    1 << (offset % 64)
}
