//! One input partition of a task: where it stands, and whether its log is still the one it read.

use std::time::{Duration, Instant};

use tracing::warn;

use super::assignment::Assignment;
use super::halt::Halt;
use super::obstacles::check_may_lack;
use crate::kafka::{
    self, Continuity, Fetched, Item, ItemKind, Log, Position, Probe, TopicPartition, WakingQueue,
};

/// How long a record may wait, with nothing read of its partition, before that is reported.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);

/// How far a partition has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cursor {
    pub next_offset: i64,
    /// Just past the last record, with its leader epoch. Markers and aborted records may lie
    /// between this and `next_offset`, and can be of a later epoch, so only this can be checked.
    pub last_record: Option<Position>,
}

impl From<i64> for Cursor {
    fn from(next_offset: i64) -> Self {
        Self { next_offset, last_record: None }
    }
}

impl Cursor {
    /// Where to read on from.
    pub fn position(self) -> Position {
        self.last_record.unwrap_or(self.next_offset.into())
    }
}

pub(super) struct Lane {
    pub feed: usize,
    pub at: TopicPartition,
    /// This task speaks for the partition: it mirrors its offset, and counts its records.
    pub is_own: bool,
    pub cursor: Cursor,
    /// The offset that this task last gave the group.
    pub mirrored: Option<i64>,
    /// It holds back no other lane.
    pub is_at_end: bool,
    fetched: Fetched,
    queue: WakingQueue,
    continuity: Continuity,
    /// The high watermark when the task started.
    goal: i64,
    /// Kafka has shown that the log still goes through the cursor.
    is_verified: bool,
    /// The offset at which it has had nothing to read though Kafka has more, and since when.
    starved: Option<(i64, Instant)>,
    /// Since the last record or end.
    fetch_error: Option<kafka::Error>,
}

impl Lane {
    pub fn new(
        task: &Assignment,
        feed: usize,
        at: TopicPartition,
        cursor: Cursor,
        log: &Log,
        queue: WakingQueue,
    ) -> Self {
        Self {
            is_own: task.speaks_for(feed, &at),
            feed,
            at,
            cursor,
            mirrored: None,
            is_at_end: false,
            fetched: Fetched::default(),
            queue,
            continuity: Continuity::default(),
            goal: log.end,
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
    pub fn refill(&mut self, task: &Assignment, probe: &Probe) -> Result<Option<i64>, Halt> {
        loop {
            if self.fetched.front().is_none() {
                probe.take(&self.queue, &mut self.fetched);
            }
            let Some(item) = self.fetched.front() else { return Ok(None) };
            let (offset, kind, next) = (item.offset(), item.kind(), self.cursor.next_offset);
            if let ItemKind::Error(code, why) = kind {
                let error =
                    task.plan.cannot(&format!("read {} at offset {next}", self.at), code, why);
                if !error.is_retriable() {
                    return Err(error.into());
                }
                // librdkafka fetches again by itself.
                self.fetch_error = Some(error);
                self.fetched.advance();
                continue;
            }
            if !self.continuity.vouches_for(item, next) {
                self.fetched.retain(|_| false);
                self.is_at_end = false;
                probe.seek(&self.at, self.cursor.position())?;
                continue;
            }
            let timestamp = item.record("", &[]).timestamp.map_or(-1, |time| time.unix_ms);
            if offset != next {
                self.jump(offset, task, probe)?;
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
    fn jump(&mut self, offset: i64, task: &Assignment, probe: &Probe) -> Result<(), Halt> {
        let (at, next) = (&self.at, self.cursor.next_offset);
        if offset < self.cursor.position().offset {
            let change = format!(
                "{at} was re-created or cut back from offset {next}, as by an unclean leader election"
            );
            if task.plan.settings.keeps_rows() {
                return Err(Halt::unfollowable(change));
            }
            warn!("{change}, so it is read again from offset {offset}");
            self.cursor.last_record = None;
        }
        let start = probe.log_start(at).unwrap_or(0);
        if let Ok(lost @ 1..) = u64::try_from(start.min(offset) - next) {
            let loss = removed_unread(at, next, lost);
            check_may_lack(task.plan, probe, &at.topic, &loss)?;
            if self.is_own {
                warn!("{loss}");
                task.monitor.lost_to_retention(lost);
            }
            task.loss.get_or_init(|| loss);
            self.cursor.last_record = None;
        }
        self.cursor.next_offset = offset;
        Ok(())
    }

    /// Moves past the record that `refill` found.
    pub fn advance(&mut self) {
        let offset = self.cursor.next_offset + 1;
        let leader_epoch = self.fetched.front().and_then(Item::leader_epoch);
        let last_record = leader_epoch.map(|_| Position { offset, leader_epoch });
        self.cursor = Cursor { next_offset: offset, last_record };
        self.fetched.advance();
    }

    pub fn offsets_to_goal(&self) -> i64 {
        (self.goal - self.cursor.next_offset).max(0)
    }

    pub fn has_reached_goal(&self) -> bool {
        self.is_verified && self.offsets_to_goal() == 0
    }

    /// Compares the lane with its log, and says why it stands still, if it does.
    pub fn stall(&mut self, log: &Log) -> Option<String> {
        let (at, next) = (&self.at, self.cursor.next_offset);
        self.goal = self.goal.min(log.end);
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

pub(super) fn removed_unread(at: &TopicPartition, from: i64, lost: u64) -> String {
    format!("Kafka's retention removed {lost} offsets of {at}, from {from}, before they were read")
}
