//! Reading what is committed in one partition of the state topic or the outbox.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::checkpoint::TaskCheckpoint;
use super::error::TaskError;
use super::plan::{Plan, committed_only, fetching_promptly};
use crate::kafka::{
    Buffers, Continuity, Cursor, Fetched, Item, ItemKind, Position, StandaloneConsumer,
    TopicPartition,
};
use crate::table::{StateKey, Store};

const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn own_reader(plan: &Plan, memory: usize) -> Result<StandaloneConsumer, TaskError> {
    let client = fetching_promptly(&committed_only(plan.client()));
    Ok(StandaloneConsumer::new(&client, plan.group(), Buffers::within(memory))?)
}

pub(super) struct PartitionReader<'a> {
    plan: &'a Plan<'a>,
    consumer: &'a StandaloneConsumer,
    at: &'a TopicPartition,
    fetched: Fetched,
    pub cursor: Cursor,
    has_answered: bool,
    /// The log no longer goes through the position that it was read from.
    pub is_truncated: bool,
    last_news: Instant,
}

impl<'a> PartitionReader<'a> {
    pub fn open(
        plan: &'a Plan<'a>,
        consumer: &'a StandaloneConsumer,
        at: &'a TopicPartition,
        position: Position,
    ) -> Result<Self, TaskError> {
        consumer.read(&[(at.clone(), position)])?;
        Ok(Self {
            plan,
            consumer,
            at,
            fetched: Fetched::default(),
            cursor: position.into(),
            has_answered: false,
            is_truncated: false,
            last_news: Instant::now(),
        })
    }

    pub fn has_reached(&self, end: i64) -> bool {
        self.has_answered && self.cursor.next_offset >= end
    }

    /// Hands out the records that have arrived, after a short wait if none has.
    pub fn poll(
        &mut self,
        mut each: impl FnMut(&Item) -> Result<(), TaskError>,
    ) -> Result<(), TaskError> {
        let Self { plan, consumer, at, .. } = *self;
        consumer.fetch(&mut self.fetched, Duration::from_millis(100))?;
        if self.fetched.front().is_some() {
            self.last_news = Instant::now();
        } else if self.last_news.elapsed() > SILENCE_TIMEOUT {
            return Err(self.silence());
        }
        while let Some(item) = self.fetched.front() {
            let (kind, offset) = (item.kind(), item.offset());
            if let ItemKind::Error(code, why) = kind {
                return Err(plan.cannot(&format!("read {at}"), code, why).into());
            }
            match self.cursor.check(item) {
                Continuity::Follows => {
                    (self.cursor.next_offset, self.has_answered) = (offset, true)
                }
                Continuity::Doubted => {
                    self.fetched.retain(|_| false);
                    return Ok(consumer.seek(at, self.cursor.position())?);
                }
                Continuity::Truncated => {
                    self.is_truncated = true;
                    return Ok(());
                }
            }
            if kind == ItemKind::Record {
                each(item)?;
                self.cursor.pass(item);
            }
            self.fetched.advance();
        }
        Ok(())
    }

    fn silence(&self) -> TaskError {
        let at = self.at;
        let log = self.consumer.all_logs(std::slice::from_ref(at)).ok().map(|logs| logs[0]);
        TaskError::Retry(match log.filter(|log| log.stable_end < log.end) {
            Some(log) => format!(
                "a transaction at offset {} of {at} does not end. If the topic has lost its end, as \
                 by an unclean leader election, it never will",
                log.stable_end
            ),
            None => {
                format!("Kafka at {} does not serve {at}", self.plan.client().bootstrap_servers())
            }
        })
    }
}

/// Hands out the records from `from` to at least `end`, until `each` breaks with a value.
pub(super) fn scan<T>(
    plan: &Plan,
    consumer: &StandaloneConsumer,
    at: &TopicPartition,
    (from, end): (i64, i64),
    mut each: impl FnMut(&Item) -> ControlFlow<T>,
) -> Result<Option<T>, TaskError> {
    if from >= end {
        return Ok(None);
    }
    let (mut reader, mut found) = (PartitionReader::open(plan, consumer, at, from.into())?, None);
    while found.is_none() && !reader.has_reached(end) {
        reader.poll(|item| {
            found = found.take().or_else(|| each(item).break_value());
            Ok(())
        })?;
        if reader.is_truncated {
            return Err(TaskError::Retry(format!("{at} was cut back while it was read")));
        }
    }
    Ok(found)
}

/// Each task's last checkpoint, if it has one. None at all if the state topic does not exist.
pub(super) fn last_checkpoints(
    plan: &Plan,
    consumer: &StandaloneConsumer,
) -> Result<Vec<Option<TaskCheckpoint>>, TaskError> {
    let state = consumer.describe(&[&plan.names.state])?;
    let partitions: Vec<_> = state.iter().flat_map(|topic| topic.each_partition()).collect();
    let (key, mut checkpoints) = (StateKey::checkpoint(), Vec::new());
    for (at, log) in partitions.iter().zip(consumer.all_logs(&partitions)?) {
        // It ends each transaction, so only aborted ones lie behind it.
        let (mut last, mut from, mut window) = (None, log.stable_end, 16);
        while last.is_none() && from > log.start {
            from = (log.stable_end - window).max(log.start);
            window = window.saturating_mul(64);
            scan(plan, consumer, at, (from, log.stable_end), |item| {
                let record = item.record("", &[]);
                if record.key == Some(&*key) {
                    last = record.value.map(<[u8]>::to_vec);
                }
                ControlFlow::<()>::Continue(())
            })?;
        }
        let mut store = Store::default();
        store.replay(&key, last.as_deref())?;
        checkpoints.push(TaskCheckpoint::load(&store)?);
    }
    Ok(checkpoints)
}
