//! A Kafka partition, its committed offset, and librdkafka's way of reading it.

use crate::bridge::{Checkpoint, Stored};

#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// Unique in a run, and rising within a partition.
    pub number: usize,
    pub key: u32,
    pub lines: usize,
    pub schema: Option<u8>,
    pub is_large: bool,
    pub is_bad: bool,
    /// Only a copy by an instance born since then counts: the group was reset.
    pub due_since: usize,
}

#[derive(Default)]
pub struct Log {
    /// The leader epoch and record at each offset. `None` is a transaction's marker.
    pub entries: Vec<(i32, Option<Record>)>,
    pub start: i64,
    pub epoch: i32,
    pub hides_epochs: bool,
    pub topic_id: u128,
    pub was_truncated: bool,
    pub committed: Option<(i64, Option<Checkpoint>)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub offset: i64,
    pub epoch: Option<i32>,
}

#[derive(Clone, Copy)]
pub enum Item {
    Record { offset: i64, epoch: Option<i32>, record: Record },
    End(i64),
}

impl Log {
    pub fn end(&self) -> i64 {
        self.entries.len() as i64
    }

    pub fn stored(&self) -> Stored {
        Stored {
            committed_offset: self.committed.map(|(offset, _)| offset),
            checkpoint: self.committed.and_then(|(_, checkpoint)| checkpoint),
            topic_id: self.topic_id,
            log_start: self.start,
            log_end: self.end(),
        }
    }

    pub fn is_committed(&self) -> bool {
        let is_current = |it: Checkpoint| it.topic_id == self.topic_id;
        self.committed
            .is_some_and(|(offset, it)| offset == self.end() && it.is_some_and(is_current))
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.entries[self.start as usize..].iter().filter_map(|(_, record)| record.as_ref())
    }

    pub fn fetch(&self, cursor: &mut Cursor) -> Item {
        if let Some(epoch) = cursor.epoch.filter(|_| self.was_truncated) {
            let diverges_at = self.entries.partition_point(|(written_in, _)| *written_in <= epoch);
            cursor.offset = cursor.offset.min(diverges_at as i64);
        }
        if !(self.start..=self.end()).contains(&cursor.offset) {
            *cursor = Cursor { offset: self.start, epoch: None };
        }
        while let Some(&(epoch, record)) = self.entries.get(cursor.offset as usize) {
            let (offset, epoch) = (cursor.offset, (!self.hides_epochs).then_some(epoch));
            *cursor = Cursor { offset: offset + 1, epoch };
            if let Some(record) = record {
                return Item::Record { offset, epoch, record };
            }
        }
        Item::End(cursor.offset)
    }
}
