//! Where a reader stands in one partition, and what each fetched item says of the log. Copies,
//! tables and commands all read through this.
//!
//! When librdkafka finds that a log was truncated, it seeks to where the logs diverge. That drops
//! the records that it had queued from before that point, though Kafka still holds them. So a gap
//! that follows a seek is believed only when it comes again.

use super::Position;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub next_offset: i64,
    /// Just past the last record, with its leader epoch. Markers and aborted records may lie
    /// between this and `next_offset`, and can be of a later epoch, so only this can be checked.
    pub last_record: Option<Position>,
    /// Of the last item. Any seek changes it.
    fetch_version: Option<i32>,
    /// The last gap that followed a seek.
    doubted: Option<(i64, i64)>,
}

/// How a fetched record or end follows from the cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// Kafka holds no record between the two.
    Follows,
    /// Drop what was fetched, and seek to [`Cursor::position`].
    Doubted,
    /// The log no longer goes through the cursor: it was cut back, or made anew.
    Truncated,
}

impl From<Position> for Cursor {
    fn from(position: Position) -> Self {
        let last_record = position.leader_epoch.map(|_| position);
        Self { next_offset: position.offset, last_record, ..Self::default() }
    }
}

impl From<i64> for Cursor {
    fn from(next_offset: i64) -> Self {
        Self { next_offset, ..Self::default() }
    }
}

impl Cursor {
    /// Where to read on from.
    pub fn position(self) -> Position {
        self.last_record.unwrap_or(self.next_offset.into())
    }

    /// `fetch_version` and `offset` are those of a fetched record or end.
    #[inline]
    pub fn check(&mut self, fetch_version: i32, offset: i64) -> Continuity {
        if self.fetch_version != Some(fetch_version) && offset > self.next_offset {
            let gap = Some((self.next_offset, offset));
            if std::mem::replace(&mut self.doubted, gap) != gap {
                return Continuity::Doubted;
            }
        }
        self.fetch_version = Some(fetch_version);
        if offset < self.position().offset { Continuity::Truncated } else { Continuity::Follows }
    }

    /// Moves past a record.
    #[inline]
    pub fn pass(&mut self, offset: i64, leader_epoch: Option<i32>) {
        self.next_offset = offset + 1;
        self.last_record = leader_epoch.map(|_| Position { offset: offset + 1, leader_epoch });
    }
}

#[cfg(test)]
mod tests {
    use super::Continuity::*;
    use super::*;

    #[test]
    fn a_gap_after_a_seek_is_believed_only_when_it_comes_again() {
        let mut cursor = Cursor::default();
        let mut check = |fetch_version, next_offset, offset| {
            cursor.next_offset = next_offset;
            cursor.check(fetch_version, offset)
        };
        assert_eq!(check(3, 10, 10), Follows);
        assert_eq!(check(3, 11, 20), Follows, "compaction, within one run of fetches");
        assert_eq!(check(4, 21, 50), Doubted, "librdkafka sought by itself");
        assert_eq!(check(7, 21, 25), Doubted);
        assert_eq!(check(10, 21, 25), Follows);
        assert_eq!(check(11, 26, 5), Truncated);
    }

    #[test]
    fn only_going_back_past_the_last_record_is_a_truncation() {
        let mut cursor = Cursor::from(Position { offset: 10, leader_epoch: Some(1) });
        cursor.next_offset = 14;
        assert_eq!([12, 9].map(|offset| cursor.check(1, offset)), [Follows, Truncated]);
    }
}
