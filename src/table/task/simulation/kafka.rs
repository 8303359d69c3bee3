//! One task's partitions of the state topic and the outbox, with their transactions.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::model::{Committed, Log, Position, TopicPartition};

#[derive(Clone)]
pub struct Entry {
    pub offset: i64,
    pub leader_epoch: i32,
    /// When compaction first went over it.
    cleaned_at: Option<Duration>,
    pub content: Content,
}

#[derive(Clone, PartialEq)]
pub enum Content {
    Record {
        key: Option<Vec<u8>>,
        value: Option<Vec<u8>>,
    },
    /// Decides the records since the marker before it.
    Marker {
        is_commit: bool,
    },
}

#[derive(Default)]
pub struct Partition {
    entries: Vec<Entry>,
    pub start: i64,
    pub end: i64,
    /// Where each leader epoch but the first begins.
    elections: Vec<i64>,
    /// The open transaction has written here.
    is_touched: bool,
}

impl Partition {
    pub fn log(&self) -> Log {
        let last_marker = self.entries.iter().rposition(Entry::is_marker);
        let undecided = self.entries.get(last_marker.map_or(0, |index| index + 1));
        let stable_end = undecided.map_or(self.end, |entry| entry.offset);
        let leader_epoch = Some(self.elections.len() as i32);
        Log { topic_id: 1, start: self.start, stable_end, end: self.end, leader_epoch }
    }

    pub fn append(&mut self, content: Content) -> i64 {
        let (offset, leader_epoch) = (self.end, self.elections.len() as i32);
        self.is_touched = !matches!(content, Content::Marker { .. });
        self.entries.push(Entry { offset, leader_epoch, cleaned_at: None, content });
        self.end += 1;
        offset
    }

    pub fn committed(&self) -> impl Iterator<Item = &Entry> {
        let transactions = self.entries.split_inclusive(Entry::is_marker);
        let commit = Content::Marker { is_commit: true };
        let committed = transactions.filter(move |all| all[all.len() - 1].content == commit);
        committed.flatten().filter(|entry| !entry.is_marker())
    }

    pub fn goes_through(&self, Position { offset, leader_epoch }: Position) -> bool {
        let later = &self.elections[leader_epoch.map_or(self.elections.len(), |it| it as usize)..];
        later.iter().chain([&self.end]).all(|end| offset <= *end)
    }

    pub fn has_marker_at(&self, offset: i64) -> bool {
        self.entries.iter().any(|entry| entry.offset == offset && entry.is_marker())
    }

    /// The new leader has only what lies below `end`.
    pub fn elect(&mut self, end: i64) {
        self.entries.retain(|entry| entry.offset < end);
        self.elections.push(end);
        self.end = end;
    }

    /// Keeps each key's last committed record, unless that is a delete which an earlier compaction
    /// met over `retention` ago.
    pub fn compact(&mut self, now: Duration, retention: Duration) {
        let (mut seen, stable_end) = (HashSet::new(), self.log().stable_end);
        for entry in self.entries.iter_mut().filter(|it| it.offset < stable_end) {
            entry.cleaned_at.get_or_insert(now);
        }
        let newest_first = Vec::from_iter(self.committed()).into_iter().rev();
        let live = newest_first.filter(|entry| match &entry.content {
            Content::Record { key, value } => {
                seen.insert(key.clone())
                    && (value.is_some() || entry.cleaned_at >= Some(now - retention))
            }
            Content::Marker { .. } => false,
        });
        let live: HashSet<_> = live.map(|entry| entry.offset).collect();
        self.entries
            .retain(|it| it.is_marker() || it.offset >= stable_end || live.contains(&it.offset));
    }

    pub fn trim(&mut self, below: i64) {
        self.entries.retain(|entry| entry.offset >= below);
        self.start = self.start.max(below);
    }
}

impl Entry {
    fn is_marker(&self) -> bool {
        matches!(self.content, Content::Marker { .. })
    }
}

#[derive(Default)]
pub struct Kafka {
    /// By [`OwnTopic`](crate::table::OwnTopic).
    pub own: [Partition; 2],
    /// Only the producer that has this epoch may write.
    pub producer_epoch: u32,
    pub group: HashMap<TopicPartition, Committed>,
    pub sent_offsets: Vec<(TopicPartition, Committed)>,
}

impl Kafka {
    pub fn end_transaction(&mut self, is_commit: bool) {
        for partition in self.own.iter_mut().filter(|it| it.is_touched) {
            partition.append(Content::Marker { is_commit });
        }
        self.group.extend(self.sent_offsets.drain(..).filter(|_| is_commit));
    }

    /// A transaction whose marker has been cut off, which nothing will end.
    pub fn is_hanging(&self, topic: usize) -> bool {
        let log = self.own[topic].log();
        log.stable_end < log.end && !self.own[topic].is_touched
    }
}
