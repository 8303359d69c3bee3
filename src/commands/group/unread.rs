//! The records that a group has yet to read, and which of them are still to be found in Pulsar.

use std::collections::HashMap;
use std::ops::ControlFlow;

use roaring::RoaringTreemap;

use crate::commands::Result;
use crate::commands::convert::{Converters, SizeLimit};
use crate::commands::kafka::Kafka;
use crate::commands::mirrored::{MessageSet, Native};
use crate::commands::servers::Servers;
use crate::config::Connector;
use crate::kafka::Partition;
use crate::model::{Log, Messages, TopicPartition};
use crate::observe::progress;
use crate::runtime::echo::Echo;

pub struct Unread {
    /// The group's offset in each of the target's partitions, and then in each of its others.
    stands: Vec<i64>,
    sought: Vec<RoaringTreemap>,
    /// Records that are bad now, or may be too large. Pulsar may hold them, but need not.
    excused: Vec<RoaringTreemap>,
    /// Records that `restore --native` wrote, by the publish time of their originals.
    restored: Vec<(u64, usize, i64)>,
    /// The originals of the mirrored records that it has read, and of those that it has not.
    read_originals: MessageSet,
    unread_originals: HashMap<Native, Vec<(usize, i64)>>,
    /// Offsets from an open transaction on. The bridge copies them once it ends.
    pub held_back: u64,
}

impl Unread {
    /// `others` are the rest of what the group reads, which another file may copy to this target.
    pub fn read(
        connector: &Connector,
        kafka: &Kafka,
        servers: &Servers,
        partitions: &[Partition],
        others: &[(TopicPartition, Log)],
        offsets: &HashMap<TopicPartition, i64>,
    ) -> Result<Self> {
        // An offset past the end is from before the topic was re-created.
        let stand = |at: &TopicPartition, end: i64| {
            offsets.get(at).copied().filter(|offset| *offset <= end).unwrap_or(0)
        };
        let next = |it: &Partition| stand(&it.at, it.end).max(it.start);
        let ranges: Vec<_> = partitions
            .iter()
            .map(|it| (it.at.clone(), next(it).min(it.stable_end)..it.stable_end))
            .collect();
        let ours = partitions.iter().map(|it| stand(&it.at, it.end));
        let mut unread = Self {
            stands: ours.chain(others.iter().map(|(at, log)| stand(at, log.end))).collect(),
            sought: vec![RoaringTreemap::new(); partitions.len()],
            excused: vec![RoaringTreemap::new(); partitions.len()],
            restored: Vec::new(),
            read_originals: MessageSet::default(),
            unread_originals: HashMap::new(),
            held_back: partitions
                .iter()
                .map(|it| it.end.abs_diff(next(it).max(it.stable_end)))
                .sum(),
        };
        let lag = ranges.iter().map(|(_, range)| range.end.abs_diff(range.start)).sum();
        let progress = progress::bar("reading Kafka", Some(lag));
        let mut converters = Converters::new(connector, servers.registry.clone());
        let limit = servers.pulsar.max_message_bytes()?;
        kafka.scan(&ranges, |partition, record| {
            let converted = converters.convert(record, |mut messages| {
                let count = messages.len();
                (
                    count > 0,
                    (0..count).any(|index| {
                        SizeLimit::of(connector.settings_of(record.topic), limit)
                            .may_bar(&messages.get(index))
                    }),
                )
            })?;
            // What is bad now may have been good when it was copied.
            let (is_sought, is_excused) = converted.unwrap_or((true, true));
            if is_sought {
                unread.sought[partition].insert(record.offset.cast_unsigned());
            }
            if is_excused {
                unread.excused[partition].insert(record.offset.cast_unsigned());
            }
            match Echo::of(connector, record) {
                Some(Echo::Restored { publish_time_ms }) => {
                    unread.restored.push((publish_time_ms, partition, record.offset))
                }
                Some(Echo::Mirrored(Some(original))) => {
                    unread
                        .unread_originals
                        .entry(original)
                        .or_default()
                        .push((partition, record.offset));
                }
                _ => {}
            }
            progress.inc(1);
            Ok(ControlFlow::Continue(()))
        })?;
        let mirrored = partitions.iter().filter(|it| connector.is_mirrored(&it.at.topic));
        let read = Vec::from_iter(
            mirrored.map(|it| (it.at.clone(), it.start..next(it).min(it.stable_end))),
        );
        kafka.scan(&read, |_, record| {
            unread.read_originals.insert_original(connector, record);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(unread)
    }

    /// For a message that was published to Pulsar directly: whether the group has read the record
    /// that a mirror made of it.
    pub fn find_native(&mut self, message: Native, time_ms: i64) -> bool {
        for (partition, offset) in self.unread_originals.remove(&message).unwrap_or_default() {
            self.find(partition, offset);
        }
        self.read_originals.contains(message, time_ms)
    }

    pub fn is_read(&self, partition: usize, offset: i64) -> bool {
        offset < self.stands[partition]
    }

    pub fn find(&mut self, partition: usize, offset: i64) {
        if let Some(sought) = self.sought.get_mut(partition) {
            sought.remove(offset.cast_unsigned());
        }
    }

    /// The subscription gets a restored record's original, if Pulsar still holds one that old.
    pub fn find_originals(&mut self, first_native_ms: u64) {
        for (published_ms, partition, offset) in std::mem::take(&mut self.restored) {
            if published_ms >= first_native_ms {
                self.find(partition, offset);
            }
        }
    }

    pub fn sought(&self) -> u64 {
        self.sought.iter().map(RoaringTreemap::len).sum()
    }

    /// How many of those still sought the error policy accounts for.
    pub fn bad(&self) -> u64 {
        self.sought
            .iter()
            .zip(&self.excused)
            .map(|(it, excused)| it.intersection_len(excused))
            .sum()
    }

    /// Those still sought that the bridge has passed, and so will not send.
    pub fn missing<'a>(
        &self,
        partitions: &'a [Partition],
    ) -> impl Iterator<Item = (&'a TopicPartition, i64)> {
        let each = self.sought.iter().zip(&self.excused).zip(partitions);
        each.flat_map(|((sought, excused), Partition { at, resume, .. })| {
            let offsets = (sought - excused).into_iter().map(u64::cast_signed);
            offsets.take_while(move |offset| offset < resume).map(move |offset| (at, offset))
        })
    }
}
