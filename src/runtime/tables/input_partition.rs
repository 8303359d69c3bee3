//! One input partition of a task: where it stands, and whether its log is still the one it read.

use std::time::{Duration, Instant};

use tracing::warn;

use super::completeness::{check_may_lack, removed_unread};
use super::member::Table;
use crate::kafka::{self, Fetched, Item, ItemKind, StandaloneConsumer, WakingQueue};
use crate::model::{Continuity, Cursor, Log, TopicPartition};
use crate::table::TaskError;

/// How long a record may wait, with nothing read of its partition, before that is reported.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct InputPartition {
    pub feed: usize,
    pub at: TopicPartition,
    /// This task speaks for the partition: it copies its offset, and counts its records.
    pub is_own: bool,
    pub cursor: Cursor,
    /// It holds back no other input.
    pub is_at_end: bool,
    fetched: Fetched,
    queue: WakingQueue,
    /// The high watermark when the task started.
    catch_up_end: i64,
    /// Kafka has shown that the log still goes through the cursor.
    is_verified: bool,
    /// The offset at which it has had nothing to read though Kafka has more, and since when.
    starved: Option<(i64, Instant)>,
    /// Since the last record or end.
    fetch_error: Option<kafka::Error>,
}

impl InputPartition {
    pub fn new(
        (feed, at, is_own): (usize, TopicPartition, bool),
        cursor: Cursor,
        log: &Log,
        queue: WakingQueue,
    ) -> Self {
        Self {
            is_own,
            feed,
            at,
            cursor,
            is_at_end: false,
            fetched: Fetched::default(),
            queue,
            catch_up_end: log.end,
            is_verified: cursor.last_record.is_none() && cursor.next_offset <= log.end,
            starved: None,
            fetch_error: None,
        }
    }

    /// The record that `refill` found.
    pub fn front(&self) -> Option<&Item> {
        self.fetched.front()
    }

    /// The timestamp of the next record, if one has been fetched.
    pub fn refill(
        &mut self,
        table: &Table,
        consumer: &StandaloneConsumer,
    ) -> Result<Option<i64>, TaskError> {
        loop {
            if self.fetched.front().is_none() {
                consumer.take(&self.queue, &mut self.fetched);
            }
            let Some(item) = self.fetched.front() else { return Ok(None) };
            let (offset, kind, next) = (item.offset(), item.kind(), self.cursor.next_offset);
            if kind == ItemKind::Error {
                let error = item.error(consumer.settings().bootstrap_servers());
                if !error.is_retriable() {
                    return Err(error.into());
                }
                // librdkafka fetches again by itself.
                self.fetch_error = Some(error);
                self.fetched.advance();
                continue;
            }
            let continuity = self.cursor.check(item.fetch_version(), offset);
            if continuity == Continuity::Doubted {
                self.fetched.retain(|_| false);
                self.is_at_end = false;
                consumer.seek(&self.at, self.cursor.position())?;
                continue;
            }
            let timestamp = item.record("", &[]).timestamp.map_or(-1, |time| time.unix_ms);
            if offset != next {
                self.jump(offset, continuity, table, consumer)?;
            }
            (self.is_verified, self.fetch_error) = (true, None);
            self.is_at_end = kind == ItemKind::End;
            if !self.is_at_end {
                return Ok(Some(timestamp));
            }
            self.fetched.advance();
        }
    }

    /// Follows the log to `offset`, unless records were lost that the table cannot do without.
    fn jump(
        &mut self,
        offset: i64,
        continuity: Continuity,
        table: &Table,
        consumer: &StandaloneConsumer,
    ) -> Result<(), TaskError> {
        let (at, next) = (&self.at, self.cursor.next_offset);
        if continuity == Continuity::Truncated {
            let change = format!(
                "{at} was re-created or cut back from offset {next}, as by an unclean leader election"
            );
            if table.plan.settings.keeps_rows() {
                return Err(TaskError::Unfollowable(change));
            }
            warn!("{change}, so it is read again from offset {offset}");
            self.cursor.last_record = None;
        }
        let start = consumer.log_start(at).unwrap_or(0);
        if let Ok(lost @ 1..) = u64::try_from(start.min(offset) - next) {
            let loss = removed_unread(at, next, lost);
            check_may_lack(&table.plan, consumer, &at.topic, &loss)?;
            if self.is_own {
                warn!("{loss}");
                table.monitor.count(&at.topic, |it| it.lost_to_retention += lost);
            }
            table.run.fall_short(format!("{loss}. Raise the topic's retention to outlast a stop"));
            self.cursor.last_record = None;
        }
        self.cursor.next_offset = offset;
        Ok(())
    }

    /// Moves past the record that `refill` found.
    pub fn advance(&mut self) {
        self.fetched
            .front()
            .into_iter()
            .for_each(|it| self.cursor.pass(it.offset(), it.leader_epoch()));
        self.fetched.advance();
    }

    pub fn offsets_to_end(&self) -> i64 {
        (self.catch_up_end - self.cursor.next_offset).max(0)
    }

    pub fn is_caught_up(&self) -> bool {
        self.is_verified && self.offsets_to_end() == 0
    }

    /// Compares the input with its log, and says why it stands still, if it does.
    pub fn stall(&mut self, log: &Log) -> Option<String> {
        let (at, next) = (&self.at, self.cursor.next_offset);
        self.catch_up_end = self.catch_up_end.min(log.end);
        let has_nothing = self.fetched.front().is_none()
            && (self.queue.waiting() == 0 || self.fetch_error.is_some());
        // Past an open transaction, Kafka sends neither records nor an end.
        self.is_at_end |= has_nothing && self.is_verified && next >= log.stable_end;
        let is_starved = has_nothing && (next < log.end || !self.is_verified);
        let earlier = self.starved.filter(|(offset, _)| *offset == next);
        self.starved = is_starved.then(|| earlier.unwrap_or((next, Instant::now())));
        self.starved.filter(|(_, since)| since.elapsed() > STALL_TIMEOUT)?;
        Some(match &self.fetch_error {
            Some(error) => error.with_hint(),
            None if next >= log.stable_end && log.stable_end < log.end => format!(
                "an open transaction at offset {} of {at} holds back the records behind it",
                log.stable_end
            ),
            None => format!("Kafka sends nothing of {at} from offset {next}"),
        })
    }
}
