//! Reads one Pulsar partition, and notes the entries of which a group has read every message.

use std::collections::{BTreeSet, HashSet};

use indicatif::ProgressBar;

use super::unread::Unread;
use crate::commands::Result;
use crate::commands::origin::{Origin, Traced, Tracer, is_native};
use crate::model::TopicName;
use crate::pulsar::reader::{Entry, Placement, Position, ReadOptions, Run, Session};

#[derive(Default)]
pub struct Seen {
    pub messages: u64,
    /// Read records in entries that cannot be acknowledged.
    pub again: u64,
    pub without_origin: u64,
    /// The publish time of the oldest message that did not come from Kafka.
    pub first_native_ms: Option<u64>,
    /// The Kafka topics that messages came from.
    pub topics: BTreeSet<String>,
    /// The first and last of `again` in each entry, as their other lines may be in a neighbour.
    again_at_edges: HashSet<RecordId>,
}

/// A Kafka partition's index, and an offset.
type RecordId = (usize, i64);

impl Seen {
    /// `records` has an item for each read message of one entry.
    fn count_again(&mut self, mut records: Vec<RecordId>) {
        records.dedup();
        for (index, record) in records.iter().enumerate() {
            let is_edge = index == 0 || index + 1 == records.len();
            self.again += u64::from(!is_edge || self.again_at_edges.insert(*record));
        }
    }
}

pub struct Search {
    pub topic: TopicName,
    pub placement: Placement,
    pub seen: Seen,
    has_met_unread: bool,
}

impl Search {
    pub fn run(
        session: &Session,
        topic: TopicName,
        tracer: &Tracer,
        unread: &mut Unread,
        progress: &ProgressBar,
    ) -> Result<Self> {
        let mut reader = session.read(&topic, ReadOptions::default())?;
        progress.inc_length(reader.entries_ahead().unwrap_or_default());
        let (placement, seen) = Default::default();
        let mut search = Self { topic, placement, seen, has_met_unread: false };
        while let Some(entry) = reader.next()? {
            match search.is_read(&entry, tracer, unread) {
                true => search.acknowledge(entry.position),
                false => search.has_met_unread = true,
            }
            progress.inc(1);
        }
        Ok(search)
    }

    /// Only a message's origin can show that the group has read it.
    fn is_read(&mut self, entry: &Entry, tracer: &Tracer, unread: &mut Unread) -> bool {
        let (heads, begins) = (entry.content.heads(), entry.content.begins_its_messages());
        let mut read = Vec::new();
        for head in heads {
            self.seen.messages += u64::from(begins);
            match tracer.trace(&head.properties) {
                Traced::Ours { partition, offset, line } => {
                    if unread.is_read(partition, offset) {
                        read.push((partition, offset));
                    } else if begins && line == 0 {
                        unread.find(partition, offset);
                    }
                }
                // The group has no offsets in its topic.
                Traced::Foreign => {}
                Traced::NoOrigin => self.seen.without_origin += u64::from(begins),
            }
            match Origin::of(&head.properties).topic {
                Some(topic) if !self.seen.topics.contains(topic) => {
                    self.seen.topics.insert(topic.to_owned());
                }
                None if is_native(&head.properties) => {
                    let first = self.seen.first_native_ms.get_or_insert(entry.publish_time_ms);
                    *first = entry.publish_time_ms.min(*first);
                }
                _ => {}
            }
        }
        let is_read = read.len() == heads.len();
        if !is_read {
            self.seen.count_again(read);
        }
        is_read
    }

    fn acknowledge(&mut self, position: Position) {
        let Placement { through, beyond } = &mut self.placement;
        match beyond.last_mut() {
            _ if !self.has_met_unread => *through = Some(position),
            Some(run) if run.last.next() == position => run.last = position,
            _ => beyond.push(Run { first: position, last: position }),
        }
    }
}
