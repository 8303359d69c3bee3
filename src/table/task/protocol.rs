//! What a task is given, and what it asks of its owner. Each call may block.

use std::collections::HashMap;
use std::time::Duration;

use super::TaskError;
use crate::model::{
    BadPlace, BadRecord, Committed, Cursor, Log, Position, Record, RunError, TopicInfo,
    TopicPartition,
};

pub type Result<T, E = TaskError> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct OwnTopics {
    pub state: TopicInfo,
    pub outbox: TopicInfo,
    /// How long the state topic remembers a delete.
    pub delete_retention: Duration,
}

/// A task has a partition of each, which nobody else writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnTopic {
    State,
    Outbox,
}

/// A task's dealings with its own partitions, and with its group's offsets.
pub trait Transactions {
    /// Shuts out the task's former owner, and ends any transaction that it left open.
    fn fence(&mut self) -> Result<()>;
    fn log(&mut self, topic: OwnTopic) -> Result<Log>;
    /// Shows the committed records below `end`, each with the position after it. Returns whether
    /// the log still goes through `from` and `end`.
    fn read(
        &mut self,
        topic: OwnTopic,
        from_and_end: (Position, i64),
        each: impl FnMut(&Record, Position) -> Result<()>,
    ) -> Result<bool>;
    fn offsets(&mut self, of: &[TopicPartition]) -> Result<HashMap<TopicPartition, Committed>>;
    /// Adds a record to the transaction, which begins if none is open.
    fn send(&mut self, to: OwnTopic, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()>;
    fn send_offsets(&mut self, offsets: &[(TopicPartition, Committed)]) -> Result<()>;
    /// Waits until Kafka has answered for all that was sent, and gives the offsets that it got.
    fn flush(&mut self) -> Result<Vec<(OwnTopic, i64)>>;
    /// After an error, the transaction may have been committed all the same.
    fn commit(&mut self) -> Result<()>;
}

/// The partitions that a task reads.
pub trait Inputs {
    /// Shows `take` the next record, its feed and what of it cannot be read. Moves past it if it was
    /// taken.
    fn next(
        &mut self,
        take: impl FnOnce(usize, &Record, Option<BadRecord>) -> Result<Step>,
    ) -> Result<Step>;
    /// Each partition's feed, number and cursor.
    fn cursors(&self) -> impl Iterator<Item = (usize, i32, Cursor)>;
    /// Whether a cursor has moved since the last call.
    fn take_moved(&mut self) -> bool;
    /// Whether nothing more is known to be on its way.
    fn is_drained(&self) -> bool;
}

#[derive(Debug)]
pub enum Step {
    Taken,
    /// For records or a schema. There is a cause if the operator should hear of it.
    Waits(Option<RunError>),
}

/// What one committed transaction covered of one feed.
#[derive(Debug, Default)]
pub struct Counts {
    pub received: u64,
    pub skipped: u64,
    pub stale: u64,
    pub rowless: u64,
    pub bad: Vec<BadPlace>,
}

/// A task's share of memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub kafka: usize,
    pub transaction: usize,
    pub recent: usize,
    pub read_cache: usize,
}

impl Budget {
    pub fn of(memory_limit: usize, tasks: u32) -> Self {
        let share = |bytes: usize| bytes / tasks as usize;
        Self {
            kafka: share(memory_limit),
            transaction: (share(memory_limit) / 4).clamp(256 << 10, 16 << 20),
            recent: share(64 << 20).max(2 << 20),
            read_cache: share(32 << 20).max(1 << 20),
        }
    }
}
