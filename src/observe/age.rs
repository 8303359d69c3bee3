//! How long the oldest record of a partition has waited, and how long Kafka will still keep it.
//!
//! Looks at the high watermark show when a record came, at no cost. Only one that has waited a
//! while, or was there before the first look, is fetched for its timestamp.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use crate::model::Log;

const WORTH_DATING: Duration = Duration::from_secs(10);
/// After a longer time without a look, another member may have held the partition.
const LONGEST_GAP: Duration = Duration::from_secs(60);
const MOST_LOOKS: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Age {
    /// What waits and can be read.
    readable: Range<i64>,
    /// Each high watermark past the oldest record, and when it was first seen.
    ends: VecDeque<(i64, SystemTime)>,
    /// The records below this offset came while nobody looked.
    unseen_until: i64,
    looked_at: Option<SystemTime>,
    dated: Option<Dated>,
}

#[derive(Clone, Copy, Debug)]
pub struct Dated {
    /// From where it was read.
    pub offset: i64,
    pub timestamp: SystemTime,
    /// The topic's `retention.ms`. `None` is for ever, or not known.
    pub retention: Option<Duration>,
    pub at: SystemTime,
}

fn since(time: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(time).unwrap_or_default()
}

impl Age {
    pub fn see(&mut self, offset: i64, log: &Log, now: SystemTime) {
        let is_unwatched =
            self.looked_at.replace(now).is_none_or(|it| since(it, now) > LONGEST_GAP);
        if is_unwatched || offset < self.readable.start {
            (self.unseen_until, self.dated) = (log.end, None);
            self.ends.clear();
        }
        self.readable = offset..log.stable_end;
        if self.ends.back().is_none_or(|(end, _)| *end < log.end) {
            self.ends.push_back((log.end, now));
        }
        self.ends.retain(|(end, _)| *end > offset);
        if self.ends.len() > MOST_LOOKS {
            self.ends = self.ends.iter().copied().step_by(2).collect();
        }
        if self.ends.is_empty() || !self.needs_date(now) {
            self.dated = None;
        }
    }

    fn needs_date(&self, now: SystemTime) -> bool {
        let has_waited =
            self.ends.front().is_some_and(|(_, seen)| since(*seen, now) > WORTH_DATING);
        has_waited || self.readable.start < self.unseen_until
    }

    /// What to read for a timestamp, and when that was last done.
    pub fn undated(&self, now: SystemTime) -> Option<(Option<SystemTime>, Range<i64>)> {
        let is_due = self.dated.is_none_or(|it| {
            it.offset != self.readable.start || since(it.at, now) > 5 * LONGEST_GAP
        });
        (is_due && !self.readable.is_empty() && self.needs_date(now))
            .then(|| (self.dated.map(|it| it.at), self.readable.clone()))
    }

    pub fn date(&mut self, dated: Dated) {
        self.dated = Some(dated).filter(|_| !self.ends.is_empty());
    }

    pub fn waited(&self, now: SystemTime) -> Duration {
        let times =
            self.ends.front().map(|it| it.1).into_iter().chain(self.dated.map(|it| it.timestamp));
        times.min().map_or(Duration::ZERO, |time| since(time, now))
    }

    pub fn retention_left(&self, now: SystemTime) -> Option<Duration> {
        let Dated { timestamp, retention, .. } = self.dated?;
        Some(retention?.saturating_sub(since(timestamp, now)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn log(end: i64) -> Log {
        Log { topic_id: 1, start: 0, stable_end: end, end, leader_epoch: None }
    }

    #[test]
    fn a_record_waits_from_the_look_that_first_showed_it() {
        let mut age = Age::default();
        for (offset, end, time) in [(5, 5, 100), (5, 8, 103), (5, 9, 106)] {
            age.see(offset, &log(end), at(time));
        }
        assert_eq!((age.waited(at(107)).as_secs(), age.undated(at(107))), (4, None));
        assert_eq!(age.undated(at(120)), Some((None, 5..9)));
        age.see(8, &log(9), at(109));
        assert_eq!(age.waited(at(109)).as_secs(), 3);
        age.see(9, &log(9), at(112));
        assert_eq!(age.waited(at(999)), Duration::ZERO);
    }

    #[test]
    fn a_backlog_is_as_old_as_its_first_record() {
        let mut age = Age::default();
        age.see(5, &log(9), at(1000));
        assert_eq!(age.undated(at(1000)), Some((None, 5..9)));
        let retention = Some(Duration::from_secs(1000));
        age.date(Dated { offset: 5, timestamp: at(400), retention, at: at(1001) });
        age.see(5, &log(9), at(1003));
        assert_eq!((age.waited(at(1010)).as_secs(), age.undated(at(1010))), (610, None));
        assert_eq!(age.retention_left(at(1010)), Some(Duration::from_secs(390)));
        age.see(9, &log(10), at(1006));
        assert_eq!((age.waited(at(1007)).as_secs(), age.retention_left(at(1007))), (1, None));
    }
}
