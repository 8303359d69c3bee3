//! The records that a group has yet to read, and which of them are still to be found in Pulsar.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use crate::config::Connector;
use crate::kafka::{Partition, TopicPartition};
use crate::migration::Result;
use crate::migration::convert::{Converters, SizeLimit};
use crate::migration::kafka::Kafka;
use crate::migration::servers::Servers;
use crate::observe::progress;

/// A bit a record, by offset divided by 64.
type Offsets = BTreeMap<i64, u64>;

pub struct Unread {
    /// The group's offset in each of the target's partitions, and then in each of its others.
    stands: Vec<i64>,
    sought: Vec<Offsets>,
    /// Records that are bad now, or may be too large. Pulsar may hold them, but need not.
    excused: Vec<Offsets>,
    /// Whether Pulsar may hold unread messages that Kafka cannot tell of.
    is_open_ended: bool,
}

impl Unread {
    /// `others` are the rest of what the group reads, which another file may copy to this target.
    pub fn read(
        connector: &Connector,
        kafka: &Kafka,
        servers: &Servers,
        partitions: &[Partition],
        others: &[Partition],
        offsets: &HashMap<TopicPartition, i64>,
    ) -> Result<Self> {
        // An offset past the end is from before the topic was re-created.
        let stand =
            |it: &Partition| offsets.get(&it.at).filter(|at| **at <= it.end).map_or(0, |at| *at);
        let ranges: Vec<_> =
            partitions.iter().map(|it| (it.at.clone(), stand(it).max(it.start)..it.end)).collect();
        let mut unread = Self {
            stands: partitions.iter().chain(others).map(stand).collect(),
            sought: vec![BTreeMap::new(); partitions.len()],
            excused: vec![BTreeMap::new(); partitions.len()],
            is_open_ended: partitions.iter().any(|it| stand(it) < it.start)
                || others.iter().any(|it| stand(it) < it.end),
        };
        let lag = ranges.iter().map(|(_, range)| range.end.abs_diff(range.start)).sum();
        let progress = progress::bar("reading Kafka", Some(lag));
        let mut converters = Converters::new(connector, servers.registry.clone());
        let limit = SizeLimit::of(connector, servers)?;
        kafka.scan(&ranges, |partition, record| {
            let converted = converters.convert(record, |mut messages| {
                let count = messages.len();
                (count > 0, (0..count).any(|index| limit.may_bar(&messages.get(index))))
            })?;
            // What is bad now may have been good when it was copied.
            let (is_sought, is_excused) = converted.unwrap_or((true, true));
            if is_sought {
                insert(&mut unread.sought[partition], record.offset);
            }
            if is_excused {
                insert(&mut unread.excused[partition], record.offset);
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
        let Some(words) = self.sought.get_mut(partition) else { return false };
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

    /// How many of those still sought the error policy accounts for.
    pub fn bad(&self) -> u64 {
        let in_both = |(sought, excused): (&Offsets, &Offsets)| {
            let both = |(index, word): (&i64, &u64)| word & sought.get(index).unwrap_or(&0);
            excused.iter().map(both).map(|word| u64::from(word.count_ones())).sum::<u64>()
        };
        self.sought.iter().zip(&self.excused).map(in_both).sum()
    }

    pub fn all_found(&self) -> bool {
        !self.is_open_ended && self.sought.iter().all(BTreeMap::is_empty)
    }

    /// Those still sought that the bridge has passed, and so will not send.
    pub fn missing<'a>(
        &self,
        partitions: &'a [Partition],
    ) -> impl Iterator<Item = (&'a TopicPartition, i64)> {
        let each = self.sought.iter().zip(&self.excused).zip(partitions);
        each.flat_map(|((words, excused), partition)| {
            let offsets = words.iter().flat_map(move |(index, word)| {
                let word = word & !excused.get(index).unwrap_or(&0);
                (index * 64..(index + 1) * 64).filter(move |offset| word & bit(*offset) != 0)
            });
            offsets
                .take_while(|offset| *offset < partition.resume)
                .map(|offset| (&partition.at, offset))
        })
    }
}

fn insert(offsets: &mut Offsets, offset: i64) {
    *offsets.entry(offset / 64).or_default() |= bit(offset);
}

fn bit(offset: i64) -> u64 {
    1 << (offset % 64)
}
