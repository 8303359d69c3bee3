//! Reads ranges of several partitions together, and never passes part of one off as the whole.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{Error, ErrorCode, Fetched, Item, ItemKind, StandaloneConsumer};
use crate::model::{Continuity, Cursor, Position, Record, TopicPartition};

/// How long Kafka may send nothing of what is awaited.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// A range is done once Kafka has answered at or past its `end`, so an empty one checks `from`.
#[derive(Clone, Debug)]
pub struct OffsetRange {
    pub at: TopicPartition,
    pub from: Position,
    /// `i64::MAX` follows the log for ever.
    pub end: i64,
}

impl OffsetRange {
    pub fn new(at: &TopicPartition, from: impl Into<Position>, end: i64) -> Self {
        Self { at: at.clone(), from: from.into(), end }
    }
}

pub struct Found<'a> {
    /// The index of its range.
    pub range: usize,
    pub record: Record<'a>,
    pub next: Position,
}

pub struct Reader {
    consumer: StandaloneConsumer,
    ranges: Vec<(OffsetRange, Cursor)>,
    /// The indexes of the ranges that are not done.
    open: HashMap<TopicPartition, usize>,
    to_seek: Vec<usize>,
    /// The ranges that cannot be read to their ends.
    pub failures: Vec<(usize, Error)>,
    /// Of the last progress.
    heard_at: Instant,
    /// What may explain a silence.
    cause: Option<String>,
}

impl Reader {
    /// Takes the place of whatever `consumer` read before. Each partition may have one range.
    pub fn open(consumer: &StandaloneConsumer, ranges: &[OffsetRange]) -> Result<Self, Error> {
        // A pause outlasts the assignment.
        consumer.set_paused(ranges.iter().map(|it| &it.at), false);
        consumer.read(&Vec::from_iter(ranges.iter().map(|it| (it.at.clone(), it.from))))?;
        Ok(Self {
            consumer: consumer.clone(),
            ranges: ranges.iter().map(|it| (it.clone(), it.from.into())).collect(),
            open: ranges.iter().map(|it| it.at.clone()).zip(0..).collect(),
            to_seek: Vec::new(),
            failures: Vec::new(),
            heard_at: Instant::now(),
            cause: None,
        })
    }

    /// Shows `visit` every record, and fails with the first range that does. Partitions
    /// interleave. `Break` ends one range early.
    pub fn read_all<E: From<Error>>(
        mut self,
        mut visit: impl FnMut(Found) -> Result<ControlFlow<()>, E>,
    ) -> Result<(), E> {
        while self.wait(&mut visit)? && self.failures.is_empty() {}
        self.failures.pop().map_or(Ok(()), |(_, error)| Err(error.into()))
    }

    /// Like [`Self::poll`], after a short wait if nothing has come. A long silence fails all that
    /// is awaited. Returns whether any range is still open.
    pub fn wait<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(Found) -> Result<ControlFlow<()>, E>,
    ) -> Result<bool, E> {
        if !self.poll(&mut visit)? && !self.open.is_empty() {
            std::thread::park_timeout(Duration::from_millis(100));
        }
        if self.heard_at.elapsed() > SILENCE_TIMEOUT {
            let (awaited, indexes): (Vec<_>, Vec<_>) = self.open.drain().unzip();
            let logs = self.consumer.logs(&awaited)?;
            for ((at, index), log) in awaited.iter().zip(indexes).zip(logs) {
                let why = match log.ok().filter(|log| log.stable_end < log.end) {
                    Some(log) => format!(
                        "a transaction at offset {} does not end. If the topic has lost its end, as \
                         by an unclean leader election, it never will",
                        log.stable_end
                    ),
                    None => self.cause.clone().unwrap_or("it does not answer".into()),
                };
                let (servers, code) = (&self.consumer.client.servers, ErrorCode::RequestTimedOut);
                self.failures
                    .push((index, Error::cannot(&format!("read {at}"), servers, code, why)));
            }
        }
        Ok(!self.open.is_empty())
    }

    /// Shows `visit` the records that have arrived, and says whether anything had.
    pub fn poll<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(Found) -> Result<ControlFlow<()>, E>,
    ) -> Result<bool, E> {
        let Self { consumer, ranges, to_seek, .. } = self;
        consumer.serve()?;
        to_seek.retain(|&it| consumer.seek(&ranges[it].0.at, ranges[it].1.position()).is_err());
        let (mut fetched, mut recent) = (Fetched::default(), None);
        consumer.take(&consumer.client.records, &mut fetched);
        let has_news = fetched.front().is_some();
        while let Some(item) = fetched.front() {
            // Records come in runs of one partition.
            recent = recent.filter(|it: &usize| item.is_of(&self.ranges[*it].0.at));
            recent = recent.or_else(|| self.open.get(&item.topic_partition()).copied());
            if let Some(index) = recent.filter(|index| !self.to_seek.contains(index)) {
                let is_done = self.take(index, item, &mut visit)?.unwrap_or_else(|failure| {
                    self.failures.push((index, failure));
                    true
                });
                if is_done {
                    // Its backlog would take the place of the others in each fetch.
                    self.consumer.set_paused([&self.ranges[index].0.at], true);
                    self.open.remove(&self.ranges[index].0.at);
                    recent = None;
                }
            }
            fetched.advance();
        }
        if has_news && self.cause.is_none() {
            self.heard_at = Instant::now();
        }
        Ok(has_news)
    }

    /// How far the range at `index` has been read.
    pub fn next_offset(&self, index: usize) -> i64 {
        self.ranges[index].1.next_offset
    }

    /// Whether the range is done, or else why it has failed.
    fn take<E>(
        &mut self,
        index: usize,
        item: &Item,
        visit: impl FnOnce(Found) -> Result<ControlFlow<()>, E>,
    ) -> Result<Result<bool, Error>, E> {
        let (OffsetRange { at, end, .. }, cursor) = &mut self.ranges[index];
        let (offset, kind, mut headers) = (item.offset(), item.kind(), SmallVec::new());
        if kind == ItemKind::Error || kind == ItemKind::Record && !item.headers(&mut headers) {
            let error = item.error(&self.consumer.client.servers);
            self.cause = error.is_retriable().then(|| error.to_string());
            return Ok(if error.is_retriable() { Ok(false) } else { Err(error) });
        }
        self.cause = None;
        let truncated = |offset| Ok(Err(Error::Truncated { at: at.clone(), offset }));
        match cursor.check(item.fetch_version(), offset) {
            Continuity::Follows => cursor.next_offset = offset,
            Continuity::Truncated => return truncated(offset),
            Continuity::Doubted => {
                self.to_seek.push(index);
                return Ok(Ok(false));
            }
        }
        if offset >= *end || kind == ItemKind::End {
            // Under `client.rack` this is the end of a follower, which may catch up.
            let is_short = offset < *end && *end < i64::MAX;
            let log = is_short.then(|| self.consumer.log(at));
            return match log.and_then(Result::ok).filter(|log| log.end < *end) {
                Some(log) => truncated(log.end),
                None => Ok(Ok(offset >= *end)),
            };
        }
        cursor.pass(offset, item.leader_epoch());
        let record = item.record(&at.topic, &headers);
        let flow = visit(Found { range: index, record, next: cursor.position() })?;
        Ok(Ok(flow.is_break() || cursor.next_offset == *end))
    }
}
