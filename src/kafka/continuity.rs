//! Tells a gap in the log from records that librdkafka threw away.
//!
//! When librdkafka finds that a log was truncated, it seeks to where the logs diverge. That drops
//! the records that it had queued from before that point, though Kafka still holds them.

use super::Item;

/// One partition's, for as long as it is read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Continuity {
    /// Of the last item. Any seek changes it.
    fetch_version: Option<i32>,
    /// The last gap that followed a seek.
    doubted: Option<(i64, i64)>,
}

impl Continuity {
    /// Whether the log has no record from `next_offset` up to this record or end. If not, seek to
    /// `next_offset`, and drop what was fetched: a gap that comes again is believed.
    #[inline]
    pub fn vouches_for(&mut self, item: &Item, next_offset: i64) -> bool {
        self.see(item.fetch_version(), next_offset, item.offset())
    }

    #[inline]
    fn see(&mut self, fetch_version: i32, next_offset: i64, offset: i64) -> bool {
        let follows_seek = self.fetch_version != Some(fetch_version);
        if follows_seek && offset > next_offset {
            let gap = Some((next_offset, offset));
            if std::mem::replace(&mut self.doubted, gap) != gap {
                return false;
            }
        }
        self.fetch_version = Some(fetch_version);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_after_a_seek_is_believed_only_when_it_comes_again() {
        let mut continuity = Continuity::default();
        assert!(continuity.see(3, 10, 10));
        assert!(continuity.see(3, 11, 20), "compaction, within one run of fetches");
        assert!(!continuity.see(4, 21, 50), "librdkafka sought by itself");
        assert!(!continuity.see(7, 21, 25));
        assert!(continuity.see(10, 21, 25));
        assert!(continuity.see(11, 26, 5), "going back is for the reader to judge");
    }
}
