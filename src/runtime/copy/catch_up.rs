//! `--until-caught-up`: where the source ended at the start, and whether the group has got there.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Worker;
use super::refresh::MetadataRefresh;
use crate::bridge::Checkpoint;
use crate::model::{Log, TopicPartition};
use crate::runtime::waits::{Operation, STALL_TIMEOUT, gave_up};

/// A bridge that has just joined can look like a stranger until its first commit.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(5);
/// A check looks at every partition, so the more there are, the more seldom it is made.
const CHECK_GAP_A_PARTITION: Duration = Duration::from_micros(20);

#[derive(smart_default::SmartDefault)]
pub struct CatchUpTarget {
    /// `None` until the source is complete and has been looked at.
    places: Option<HashMap<TopicPartition, PartitionEnd>>,
    pub lacks_topics: bool,
    /// Something has happened that may have met the catch-up target.
    pub has_news: bool,
    /// When a server last took something, which may have been a repeat.
    #[default(Instant::now())]
    pub served_at: Instant,
    /// When an offset last moved on.
    #[default(Instant::now())]
    pub advanced_at: Instant,
    stranger_since: Option<Instant>,
    #[default(Instant::now())]
    checked_at: Instant,
    #[default(u64::MAX)]
    remaining: u64,
    pub is_met: bool,
}

#[derive(Default)]
struct PartitionEnd {
    /// The high watermark, once its leader has given it.
    end: Option<i64>,
    /// By whichever member, as of the last metadata refresh.
    delivered: i64,
}

impl CatchUpTarget {
    /// Returns a partition that Kafka has deleted or cut before it was copied.
    pub fn see(&mut self, refresh: &MetadataRefresh) -> Option<TopicPartition> {
        if !refresh.is_final || self.places.is_none() && self.lacks_topics {
            return None;
        }
        let places = self.places.get_or_insert_with(|| {
            refresh.logs.keys().map(|at| (at.clone(), PartitionEnd::default())).collect()
        });
        let has_lost = |(at, place): &(&TopicPartition, &PartitionEnd)| {
            let end_now = refresh.logs.get(*at).map_or(Ok(0), |log| log.as_ref().map(|it| it.end));
            place.end.is_some_and(|end| place.delivered < end && end_now.is_ok_and(|it| it < end))
        };
        let lost = places.iter().find(has_lost).map(|(at, _)| at.clone());
        places.retain(|at, _| refresh.logs.contains_key(at));
        for (at, place) in places {
            if let Ok(log) = &refresh.logs[at] {
                let end = Some(place.end.map_or(log.end, |end| end.min(log.end)));
                *place = PartitionEnd { end, delivered: delivered(refresh, at, log) };
            }
        }
        self.has_news = true;
        lost
    }

    pub fn see_progress(&mut self) {
        (self.served_at, self.advanced_at) = (Instant::now(), Instant::now());
    }

    pub fn see_stranger(&mut self, is_there: bool) {
        self.stranger_since = is_there.then(|| self.stranger_since.unwrap_or_else(Instant::now));
    }
}

/// Only a bridge's own commit, made in this very log, says that records are in Pulsar.
fn delivered(refresh: &MetadataRefresh, at: &TopicPartition, log: &Log) -> i64 {
    let own = refresh.commits.get(at).filter(|committed| {
        let checkpoint = Checkpoint::parse(&committed.metadata).ok().flatten();
        checkpoint.is_some_and(|it| (it.offset, it.topic_id) == (committed.offset, log.topic_id))
    });
    own.map_or(log.start, |committed| committed.offset.max(log.start))
}

impl Worker<'_> {
    pub(super) fn watch_catch_up(&mut self) {
        let catch_up = &mut *self.catch_up;
        catch_up.has_news = true;
        if self.allowance.is_binding() {
            catch_up.see_progress();
        }
        if catch_up.places.is_none() && self.run.is_source_complete() {
            self.refresher.hurry();
        } else if catch_up.is_met || !self.run.is_source_complete() {
            catch_up.served_at = Instant::now();
        }
        if self.run.process.until_caught_up
            && self.ending_since.is_none()
            && let Some(cause) = self.reason_to_give_up()
        {
            self.fail(cause);
            self.inputs.ids().for_each(|id| self.bridge.lose(id));
        }
    }

    fn reason_to_give_up(&self) -> Option<String> {
        let catch_up = &*self.catch_up;
        if catch_up.stranger_since.is_some_and(|since| since.elapsed() > STRANGER_TIMEOUT) {
            return self.waits.cause_of(Operation::Group).map(String::from);
        }
        let is_unserved = catch_up.served_at.elapsed() > STALL_TIMEOUT;
        let is_held_up = catch_up.advanced_at.elapsed() > STALL_TIMEOUT
            && self.waits.longer_than(STALL_TIMEOUT).is_some();
        (is_unserved || is_held_up).then(|| {
            let stuck = format!("group {} makes no progress", self.run.source.group_id);
            gave_up(self.waits.latest().unwrap_or(&stuck))
        })
    }

    pub(super) fn check_catch_up(&mut self) {
        let (catch_up, bridge) = (&mut *self.catch_up, &mut self.bridge);
        let Some(places) = &catch_up.places else { return };
        // With nothing in flight, all that is missing may be the commit.
        let is_quiet = bridge.bytes_in_flight() == 0 && self.queue.fetched.front().is_none();
        let is_early = catch_up.checked_at.elapsed() < CHECK_GAP_A_PARTITION * places.len() as u32;
        if catch_up.is_met || is_early || !(std::mem::take(&mut catch_up.has_news) || is_quiet) {
            return;
        }
        catch_up.checked_at = Instant::now();
        let (mut remaining, mut is_own_read, mut is_own_done) = (0, true, true);
        let mut paused = None;
        for (at, place) in places {
            if let Some(cause) = self.run.why_paused(at) {
                paused = Some(cause);
                continue;
            }
            let Some(end) = place.end else {
                remaining += 1;
                continue;
            };
            let mut delivered = place.delivered;
            if let Some(id) = self.inputs.id_of(at) {
                let position = bridge.position(id).unwrap_or(delivered);
                // Only an answer from Kafka shows that a committed offset is still in the log.
                let is_confirmed = bridge.is_running(id) && self.inputs.by_id[id].has_read;
                delivered = position.min(bridge.committed_offset(id).unwrap_or(delivered));
                is_own_read &= is_confirmed && position >= end;
                is_own_done &=
                    is_confirmed && delivered >= end && bridge.confirmed_offset(id) >= Some(end);
            }
            remaining += u64::try_from(end - delivered).unwrap_or(0);
        }
        if remaining < catch_up.remaining {
            (catch_up.served_at, catch_up.advanced_at) = (Instant::now(), Instant::now());
        }
        catch_up.remaining = remaining;
        self.run.set_remaining(remaining);
        if !is_own_done {
            if is_own_read && is_quiet {
                bridge.commit_soon();
                self.run_commands();
            }
        } else if remaining > 0 {
            self.refresher.hurry();
        } else if self.group.has_joined || places.is_empty() {
            catch_up.is_met = true;
            paused.into_iter().for_each(|cause| self.run.fall_short(cause));
            self.run.caught_up();
            if self.run.is_stopping() {
                self.end();
                self.run_commands();
            }
        }
    }
}
