//! Reads one Pulsar partition, and notes the messages that a group has read.

use std::collections::{BTreeSet, HashSet};

use indicatif::ProgressBar;

use super::unread::Unread;
use crate::commands::Result;
use crate::commands::origin::{Origin, Traced, Tracer, is_native};
use crate::model::TopicName;
use crate::pulsar::reader::{Entry, PartlyRead, Placement, ReadOptions, Session};

#[derive(Default)]
pub struct Seen {
    pub messages: u64,
    /// Read records in batches that also hold an unread one.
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
        let mut search = Self { topic, placement, seen };
        while let Some(entry) = reader.next()? {
            let is_read = search.which_are_read(&entry, tracer, unread);
            let is_done = !is_read.contains(&false);
            search.placement.push(entry.position, is_done);
            if !is_done && is_read.contains(&true) {
                search.placement.partly_read.push(PartlyRead::new(entry.position, &is_read));
            }
            progress.inc(1);
        }
        Ok(search)
    }

    /// Whether the group has read each message of the entry. Only its origin can show that.
    fn which_are_read(&mut self, entry: &Entry, tracer: &Tracer, unread: &mut Unread) -> Vec<bool> {
        let (heads, begins) = (entry.content.heads(), entry.content.begins_its_messages());
        let number = self.topic.partition_number();
        let (mut read, mut is_read) = (Vec::new(), vec![false; heads.len()]);
        for (head, is_read) in heads.iter().zip(&mut is_read) {
            self.seen.messages += u64::from(begins);
            match tracer.trace(&head.properties) {
                Traced::Ours { partition, offset, line, .. } => {
                    *is_read = unread.is_read(partition, offset);
                    if *is_read {
                        read.push((partition, offset));
                    } else if begins && line == 0 {
                        unread.find(partition, offset);
                    }
                }
                // The group has no offsets in its topic.
                Traced::Foreign => {}
                Traced::NoOrigin => {
                    let (message, time_ms) =
                        ((head.id(entry.position), number), head.time_ms(entry.publish_time_ms));
                    // Only the last chunk is known by its id, so a message in chunks comes again.
                    *is_read = unread.find_native(message, time_ms) && begins;
                    read.extend(is_read.then_some((usize::MAX, self.seen.messages.cast_signed())));
                    self.seen.without_origin += u64::from(begins);
                }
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
        if read.len() < heads.len() {
            self.seen.count_again(read);
        }
        is_read
    }
}
